"""How hard the model thinks in a turn, and showing its reasoning to those who asked to see it."""

from hermes_gateway.agent.turn import Turn, is_silent
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import block_quote
from hermes_gateway.models.base import Reasoning, Reply
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import Write

SHOWN_CHARS = 1500
_KEY = "reasoning effort"


def chosen_effort(database: Database, session_id: str) -> str:
    """Return the level that /reasoning has set for the session, or an empty string."""
    return str(state.get(database.reader, f"session:{session_id}", _KEY) or "")


def choose_effort(session_id: str, level: str) -> Write:
    """The session must be loaded anew afterwards, since it keeps the level while it is in memory."""
    return state.put(f"session:{session_id}", _KEY, level or None)


def is_shown_on(platform: str, settings: Settings) -> bool:
    own = settings.display.platforms.get(platform)
    return (
        settings.display.show_reasoning if own is None or own.show_reasoning is None else own.show_reasoning
    )


def reasoning_for(turn: Turn, model_name: str, settings: Settings, database: Database) -> Reasoning:
    """Return what to ask of the model. Unless the settings say otherwise, a child does as its parent."""
    if turn.parent and settings.delegation.reasoning_effort:
        return Reasoning(settings.delegation.reasoning_effort)
    session = turn.root.session
    if _KEY not in session.attached:
        session.attached[_KEY] = chosen_effort(database, session.id)
    chosen: str = session.attached[_KEY]
    # Reasoning may quote the system prompt, so it is only for those who could switch it on.
    is_shown = turn.in_chat and turn.role.may_use_command("reasoning")
    is_shown = is_shown and is_shown_on(turn.source.platform, settings)
    return Reasoning(chosen or settings.agent.effort_for(model_name), is_shown)


async def report_reasoning(turn: Turn, reply: Reply, settings: LiveSettings) -> None:
    """Show the reasoning behind an answer if that is wanted, and say once if a chosen level was refused."""
    attached = turn.session.attached
    chosen = attached.get(_KEY)
    if chosen and reply.effort not in (None, chosen) and attached.get("effort used") != reply.effort:
        attached["effort used"] = reply.effort
        instead = f"`{reply.effort}`" if reply.effort else "its own default"
        await turn.watcher.tell(
            f"The model does not take the reasoning level `{chosen}`, and uses {instead}."
        )
    is_answer = not (reply.message.tool_calls or is_silent(reply.message.content or ""))
    if turn.reasoning.is_shown and is_answer and (text := settings.shown(reply.reasoning).strip()):
        ending = "…" if len(text) > SHOWN_CHARS else ""
        await turn.watcher.tell(f"Reasoning:\n{block_quote(text[:SHOWN_CHARS])}{ending}")
