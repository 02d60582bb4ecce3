"""Telling the model, at its next turn, that files were rolled back."""

from hermes_gateway.agent.turn import Turn
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import sessions, state
from hermes_gateway.store.database import Database

_KEY = "rollback_note"
_MAX_LISTED = 3


def leave(session_id: str, what: str, uow: UnitOfWork, database: Database) -> None:
    """Keep a phrase on what was restored, until the session's next turn or its deletion."""
    if sessions.by_id(database.reader, session_id):
        earlier = state.get(database.reader, f"session:{session_id}", _KEY) or []
        uow.stage(state.put(f"session:{session_id}", _KEY, [*earlier, what][-_MAX_LISTED:]))


def deliver(turn: Turn, database: Database) -> None:
    """Add the note, if there is one, to the message that begins this turn."""
    if restored := state.get(database.reader, owner := f"session:{turn.session.id}", _KEY):
        what = "; then ".join(restored)
        turn.notes += (f"[Files were rolled back with /rollback: {what}. Read them again before you go on.]",)
        turn.uow.stage(state.put(owner, _KEY, None))
