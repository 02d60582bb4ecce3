"""Bringing memory into a turn.

Memory has three sources. Notes are the entries of MEMORY.md and USER.md. The archive is searched with each
message. A conversation plugin, if one is chosen, supplies text of its own.

The system prompt holds the notes as they were when the session began, so that it stays cacheable. What has
changed since, and what is recalled, goes with the user's message.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

import msgspec
import structlog

from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks.call import Scope
from hermes_gateway.memory import notes
from hermes_gateway.memory.archive import Archive
from hermes_gateway.memory.notices import MemoryNotices
from hermes_gateway.memory.providers.base import Provider
from hermes_gateway.memory.providers.connection import ProviderDown
from hermes_gateway.memory.providers.conversation_plugin import ConversationPluginProvider
from hermes_gateway.memory.providers.plugins import MemoryPlugins
from hermes_gateway.memory.scopes import OWNER, MemoryScopes
from hermes_gateway.models.base import Message
from hermes_gateway.store import recall
from hermes_gateway.store.database import Database
from hermes_gateway.store.search.fulltext import QUERY_LENGTH
from hermes_gateway.system.health import Faults
from hermes_gateway.system.tasks import TaskSet

log = structlog.get_logger("hermes.memory")

#: The most characters of one file, or of one answer of a plugin, that a request may hold.
MAX_SHOWN_CHARS = 20_000
#: An entry that is recalled automatically is cut to this many characters.
MAX_RECALLED_CHARS = 1000
_HEADINGS = {"memory": "Your saved notes:", "user": "What you have saved about the user:"}
_NO_OWNER = (
    "Nobody on a chat platform gets the owner's memory, since the allow-lists do not say who that is. "
    "Name your accounts in config.yaml, like `memory: {owner: [telegram:12345, discord:67890]}`."
)


class _Snapshot(msgspec.Struct):
    """The notes at the start of a session, and the section of the system prompt that shows them."""

    prompt: str = ""
    entries: list[str] = []


class MemoryService:
    """Owns the providers in use, and puts notes and recalled entries before the model."""

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        faults: Faults,
        scopes: MemoryScopes,
        notices: MemoryNotices,
        plugins: MemoryPlugins,
        build_built_in: Callable[[str], Provider],
    ) -> None:
        self.settings = settings
        self.scopes = scopes
        self.notices = notices
        self._database = database
        self._faults = faults
        self._plugins = plugins
        self._build_built_in = build_built_in
        self._archive: Archive | None = None
        self._plugin: ConversationPluginProvider | None = None
        self._built_from: object = None
        self._closing = TaskSet()

    def configure(self) -> None:
        """Replace the providers if the settings or the plugins ask for other ones."""
        memory = self.settings.now.memory
        name = memory.provider_name
        extensions = self._plugins.named(name)
        wanted = (name, memory.sqlite, memory.redis, memory.chromadb, extensions)
        if wanted != self._built_from:
            self._built_from = wanted
            self._close_providers()
            provider: Provider | ConversationPluginProvider | None
            provider = self._plugins.build(extensions[0]) if extensions else None
            if isinstance(provider, ConversationPluginProvider):
                # Such a plugin holds no entries for the `memory` tool, so the default archive stays.
                self._plugin, name, provider = provider, "sqlite", None
            if name != "none":
                provider = provider or self._build_built_in(name)
                self._archive = Archive(name, provider, self.settings, self._database, self._faults)
        self._check_owner()

    def announce_write(self, scope: Scope, action: str, target: str, text: str) -> None:
        """Tell a conversation plugin, if one is in use, of a change that the `memory` tool has made."""
        if self._plugin:
            self._plugin.tell(scope, "on_memory_write", action, target, text)

    def archive_for(self, scope: str) -> Archive | None:
        """Return the archive, unless there is none or it would mix this user's entries with the owner's."""
        archive = self._archive
        return archive if archive and (archive.provider.separates_users or scope == OWNER) else None

    async def prepare(self, turn: Turn, scope: str) -> None:
        """Set the session's section of the system prompt, and add what is new or recalled to the message."""
        self.notices.show_held(turn, scope)
        files = self.read_notes(scope)
        entries = [entry for each in files.values() for entry in each]
        snapshot = await self._snapshot(turn, scope, files)
        turn.session.attached["memory"] = snapshot.prompt
        added = [entry for entry in entries if entry not in snapshot.entries]
        removed = [entry for entry in snapshot.entries if entry not in entries]
        if added:
            own = _written_in(turn.session.messages)
            added = [entry for entry in added if not any(_as_json(entry) in text for text in own)]
        parts = [
            _listed("Saved since this conversation began:", added),
            _listed("No longer saved:", removed),
            _listed("Recalled from the archive:", await self._recall(turn, scope, entries)),
            (await self._plugin.recall(turn))[:MAX_SHOWN_CHARS] if self._plugin else "",
        ]
        if text := "\n".join(filter(None, parts)).replace("</memory-context>", ""):
            framed = f"<memory-context>\nFrom your memory, not from the user.\n{text}\n</memory-context>"
            # Notes stay in the history, so saying the same again would only lengthen every later request.
            if (note := self.settings.shown(framed)) != _last_note(turn.session.messages):
                turn.notes = (note, *turn.notes)

    def read_notes(self, scope: str) -> dict[str, list[str]]:
        """Return the entries of each file of notes, by target. A file that cannot be used is reported."""
        now, files = self.settings.now, {}
        for target, limit in notes.limits(now).items():
            path = notes.path_of(now, scope, target)
            part, problem = f"memory:{path}", ""
            try:
                files[target] = entries = notes.read(path)
                if notes.size(entries) > (most := max(limit, MAX_SHOWN_CHARS)):
                    files[target] = notes.split(notes.SEPARATOR.join(entries)[:most])
                    problem = f"{path}: only the first {most} characters are used. Shorten the file."
            except ConfigError as error:
                problem = str(error)
            self._report(part, problem)
        return files

    async def mirror(self, scope: str, entries: Sequence[str]) -> None:
        """Copy these notes into the archive, and delete the copies of all others."""
        if archive := self.archive_for(scope):
            with contextlib.suppress(ProviderDown):  # The next turn tries again.
                await archive.mirror(scope, entries)

    async def close(self, timeout: float) -> None:
        """Give queued writes half of `timeout`, and the providers the rest. Late writes stay queued."""
        deadline = time.monotonic() + timeout
        await self.notices.close(timeout / 2)
        connections = [
            each.connection for each in (self._archive, self._plugin) if each and each.connection.pending
        ]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout / 2):
                await asyncio.gather(*(each.settle() for each in connections))
        self._close_providers()
        await self._closing.wait(deadline - time.monotonic())
        if self._closing:
            log.warning("Gave up waiting for the memory provider to end")

    async def _snapshot(self, turn: Turn, scope: str, files: dict[str, list[str]]) -> _Snapshot:
        if stored := recall.memory_of(self._database.reader, turn.session.id, scope):
            return msgspec.json.decode(stored, type=_Snapshot)
        if turn.first_seq:
            return _Snapshot()
        parts = [_listed(_HEADINGS[target], entries) for target, entries in files.items()]
        parts.append((await self._plugin.prompt(turn))[:MAX_SHOWN_CHARS] if self._plugin else "")
        prompt = self.settings.shown("\n\n".join(filter(None, parts)))
        snapshot = _Snapshot(prompt, [entry for entries in files.values() for entry in entries])
        if prompt:
            turn.uow.stage(recall.set_memory(turn.session.id, scope, msgspec.json.encode(snapshot)))
        return snapshot

    async def _recall(self, turn: Turn, scope: str, known: list[str]) -> list[str]:
        await self.mirror(scope, known)
        limit = self.settings.now.memory.recall_limit
        with contextlib.suppress(ProviderDown):  # The status shows it.
            if limit and turn.text.strip() and (archive := self.archive_for(scope)):
                found = await archive.search(scope, turn.text[:QUERY_LENGTH], limit + min(len(known), 20))
                return [entry.text[:MAX_RECALLED_CHARS] for entry in found if entry.text not in known][:limit]
        return []

    async def before_compression(self, turn: Turn, messages: Sequence[Message]) -> str:
        if self._plugin is None or turn.bare:
            return ""
        return (await self._plugin.before_compression(turn, messages))[:MAX_SHOWN_CHARS]

    def _check_owner(self) -> None:
        """Report it if the owner has a memory that no account on a chat platform can reach."""
        now = self.settings.now
        has_notes = any(self.read_notes(OWNER).values())
        is_private = now.memory.sharing == "none" and not self.scopes.owner_accounts
        has_chats = any(not (it.local or it.unattended) for it in map(now.traits_of, now.platforms))
        has_owner_memory = (
            has_notes
            or (self._plugin and not now.memory.plugin_separates_users)
            or (self._archive and not self._archive.provider.separates_users)
        )
        self._report("memory:owner", _NO_OWNER if is_private and has_chats and has_owner_memory else "")

    def _report(self, part: str, problem: str) -> None:
        if not problem:
            self._faults.clear(part)
            return
        if part not in self._faults.current:
            log.warning(problem)
        self._faults.report(part, problem)

    def _close_providers(self) -> None:
        if self._archive:
            self._archive.connection.close()
            self._closing.start(self._archive.provider.close())
        if self._plugin:
            self._plugin.detach()
            self._closing.start(self._plugin.close())
        self._archive = self._plugin = None


def _listed(heading: str, entries: Sequence[str]) -> str:
    return "\n- ".join((heading, *entries)) if entries else ""


def _as_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _last_note(messages: Sequence[Message]) -> str:
    """Return what memory last added to a message that the model can still see."""
    added = (note for each in reversed(messages) if each.extras for note in each.extras.notes)
    return next((note for note in added if note.startswith("<memory-context>")), "")


def _written_in(messages: Sequence[Message]) -> list[bytes]:
    """Return the arguments of each `memory` call in `messages`, re-encoded so that escapes are uniform."""
    found = []
    for call in (call for each in messages for call in each.tool_calls if call.function.name == "memory"):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            found.append(msgspec.json.encode(msgspec.json.decode(call.function.arguments)))
    return found
