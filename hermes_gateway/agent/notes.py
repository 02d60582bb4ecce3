"""Which notes stay in the history. A note is a text that a hook or memory adds to a user's message.

A note that stays is sent again with every later request. One that goes changes the history, so that the
provider cannot use its cache for the last exchange. Small notes are therefore kept, and large ones only
within a limit.
"""

from collections.abc import Sequence

from hermes_gateway.agent.history import last_question
from hermes_gateway.agent.turn import Turn
from hermes_gateway.models.base import Message

#: A message's notes are always kept if they have no more characters than this in all.
ALWAYS_KEPT_CHARS = 300
#: Larger notes are kept until the history has this many characters of notes.
MAX_KEPT_CHARS = 10_000


def keep_notes(turn: Turn) -> None:
    """Store the turn's notes with its message. Those that stay in `turn.notes` go with this turn only."""
    session, source = turn.session, turn.source
    # Where others write too, a note that is private to this speaker would reach their turns.
    is_private = source.chat_type == "dm" or session.row.key.is_personal_to(source)
    if not (turn.notes and is_private):
        return
    extras = session.messages[last_question(session.messages)].extras
    if extras and extras.notes:
        turn.notes = ()  # A resumed turn has stored its notes already.
    elif session.row.next_seq - 1 == turn.first_seq and _is_worth_keeping(turn.notes, session.messages):
        session.keep_notes(turn.uow, turn.notes)
        turn.notes = ()


def _is_worth_keeping(notes: tuple[str, ...], messages: Sequence[Message]) -> bool:
    if (size := sum(map(len, notes))) <= ALWAYS_KEPT_CHARS:
        return True
    kept = [note for each in messages if each.extras for note in each.extras.notes]
    return not set(notes).issubset(kept) and size + sum(map(len, kept)) <= MAX_KEPT_CHARS
