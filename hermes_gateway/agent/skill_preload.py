"""Giving the model, with a message, the skills that its slash commands or its job name."""

import re
from collections.abc import Awaitable, Callable

import msgspec

from hermes_gateway.agent.turn import Turn
from hermes_gateway.models.base import Function, ToolCall

_HEADING = "[The skill {name}, as skill_view returned it. You need not read it again.]"
_HEADING_PATTERN = re.escape(_HEADING).replace(re.escape("{name}"), "(.+)")


def skill_in(note: str) -> str:
    """Return the name of the skill that a message's note holds, or an empty string for any other note."""
    found = re.match(_HEADING_PATTERN, note)
    return found[1] if found else ""


async def preload_skills(turn: Turn, call_tool: Callable[[ToolCall], Awaitable[str]]) -> None:
    """Read the turn's skills, and store them with its message, so that later turns have them too.

    They are read by `skill_view`, so hooks see that, and their URLs and secrets count as when the model reads
    them. A turn that resumes after this step does not repeat it.
    """
    session = turn.session
    if session.row.next_seq - 1 != turn.first_seq:
        return
    extras = session.messages[-1].extras
    notes = extras.notes if extras else ()
    if any(map(skill_in, notes)):
        return
    # A tool can keep values only for a session that is on disk.
    await turn.uow.commit()
    for name in turn.skills:
        # Without an id, a question about the call is not stored, and a restart comes back here.
        call = ToolCall("", Function("skill_view", msgspec.json.encode({"name": name}).decode()))
        notes += (f"{_HEADING.format(name=name)}\n{await call_tool(call)}",)
    session.keep_notes(turn.uow, notes)
