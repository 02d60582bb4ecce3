"""Showing people each change to their memory, since a planted note would steer all later conversations.

A change is one line, which goes to the first of these that applies:

- The report of a job or a webhook's route. Such a run has a memory of its own, which no conversation uses,
  so the line is not worth ending its silence.
- The chat, if somebody watches the turn and all who read there may see the note.
- The database, where it is *held* until the next turn that uses this memory and meets those conditions.
"""

import re
from collections.abc import Awaitable, Callable, Sequence

import msgspec
import structlog

from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.ownership import conversation_owner
from hermes_gateway.system.printable import printable
from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import Arguments, ToolContext

log = structlog.get_logger("hermes.memory")

SHOWN_CHARS = 400
#: Of a note that is replaced or removed, enough to recognise it.
SHOWN_OLD_CHARS = 80
MAX_HELD = 50
_HELD = "memory_notices"
_PRIVATE = "Your private memory was changed. I will show you how in our next direct chat."
_TOO_MANY = "There were more changes than can be listed. Ask me what I have saved."
#: The starts of a mention, a tag, an address and a labelled link, for platforms that ignore code marks.
_ACTIVE = re.compile(r"[@<\]]|:(?=//)")
_READING = {"search", "recall", "query", "get", "list", "read", "find", "retrieve", "lookup", "reflect"}
_WRITING = {"add", "save", "store", "write", "set", "create", "update", "remember", "delete", "remove"}

#: A note's text before and after. The first is empty for a new note, and the second for a removed one.
Edit = tuple[str, str]


class MemoryNotices:
    """Words the lines, and sends or holds them. No turn waits for that."""

    def __init__(self, settings: LiveSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._sending = TaskSet()

    def notes_changed(self, context: ToolContext, scope: str, edits: Sequence[Edit]) -> None:
        self._show(context, scope, [self._line(old, new) for old, new in edits if old != new])

    def plugin_called(self, context: ToolContext, scope: str, tool: ToolSchema, arguments: Arguments) -> None:
        """Show a call of a memory plugin's own tool, unless it evidently only reads. None declares that."""
        # A tool that takes no `action` would ignore one, and write whatever it says.
        action = arguments.get("action") if "action" in tool.parameters.get("properties", {}) else ""
        words = set(re.findall("[a-z]+", f"{tool.name} {action}".lower()))
        if arguments and (words & _WRITING or not words & _READING):
            given = self._quoted(msgspec.json.encode(arguments).decode())
            self._show(context, scope, [f"Given to memory with {self._quoted(tool.name)}: {given}"])

    def show_held(self, turn: Turn, scope: str) -> None:
        """Send the lines that are held for this memory, if this turn's chat may see them."""
        if not turn.is_watched or self._is_private(turn.source, turn.session.row.key, scope):
            return
        if held := self._held(scope):
            self._sending.start(self._send_held(turn.watcher.tell, held))

    async def close(self, timeout: float) -> None:
        await self._sending.wait(timeout)
        await self._sending.close()

    def _show(self, context: ToolContext, scope: str, lines: list[str]) -> None:
        if not lines:
            return
        log.info("The model changed a memory", memory=scope, changes=len(lines))
        person, text = context.person, "\n".join(lines)
        if self._settings.now.traits_of(context.source.platform).unattended:
            person.add_to_report(text)
            return
        if not person.is_watching or self._is_private(context.source, context.session_key, scope):
            self._hold(scope, lines)
            text = _PRIVATE
        if person.is_watching:
            self._sending.start(person.tell(text))

    def _is_private(self, source: Source, session_key: SessionKey, scope: str) -> bool:
        """Whether this is a group, and the memory is one that a person has brought into it."""
        traits_of = self._settings.now.traits_of
        return source.chat_type != "dm" and scope != conversation_owner(source, session_key, traits_of)

    def _held(self, scope: str) -> dict[str, str]:
        return state.get_all(self._database.reader, _HELD, f"{scope} ")

    def _hold(self, scope: str, lines: list[str]) -> None:
        room = max(MAX_HELD - len(self._held(scope)), 0)
        held = {f"{scope} {self._database.new_id()}": line for line in lines[:room]}
        if lines[room:]:
            held[f"{scope} more"] = _TOO_MANY
        self._database.commit(*(state.put(_HELD, key, line) for key, line in held.items()))

    async def _send_held(self, tell: Callable[[str], Awaitable[None]], held: dict[str, str]) -> None:
        await tell("\n".join(("Changed outside this chat:", *(held[key] for key in sorted(held)))))
        self._database.commit(*(state.put(_HELD, key, None) for key in held))

    def _line(self, old: str, new: str) -> str:
        if not new:
            return f"Removed from memory: {self._quoted(old, SHOWN_OLD_CHARS)}"
        replaced = f", in place of {self._quoted(old, SHOWN_OLD_CHARS)}" if old else ""
        return f"Saved to memory: {self._quoted(new)}{replaced}"

    def _quoted(self, text: str, limit: int = SHOWN_CHARS) -> str:
        """Return the text's start as one line of code, with invisible characters spelt out."""
        # Secrets are masked first, since the cut could leave half of one.
        words = " ".join(self._settings.shown(text).replace("`", "'").split())
        start = _ACTIVE.sub("\\g<0>\u200b", printable(words[:limit]))
        return f"`{start}…` ({len(words) - limit:,} more characters)" if words[limit:] else f"`{start}`"
