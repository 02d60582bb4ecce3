"""Bringing memory into a turn.

The system prompt holds the notes as they were when the session began, so that it stays cacheable. What has
changed since, and what the provider recalls, goes with the user's message.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import structlog

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.memory import notes, provider_name
from hermes_gateway.memory.archive import Archive, built_in
from hermes_gateway.memory.providers.connection import ProviderDown
from hermes_gateway.memory.scopes import OWNER, MemoryScopes
from hermes_gateway.store import recall
from hermes_gateway.store.search.fulltext import QUERY_LENGTH

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core
    from hermes_gateway.hooks.extension import Extension
    from hermes_gateway.memory.providers.conversation_plugin import ConversationPluginProvider
    from hermes_gateway.models.base import Message

log = structlog.get_logger("hermes.memory")

#: Characters of one file, or of one provider's answer, that a request may hold.
SHOWN = 20_000
#: Characters of an entry that is recalled unasked.
RECALLED = 1000
_HEADINGS = {"memory": "Your saved notes:", "user": "What you have saved about the user:"}
_NO_OWNER = (
    "Nobody on a chat platform gets the owner's memory, since the allow-lists do not say who that is. "
    "Name your accounts in config.yaml, like `memory: {owner: [telegram:12345, discord:67890]}`."
)


class _Snapshot(msgspec.Struct):
    prompt: str = ""
    entries: list[str] = []


class MemoryService:
    def __init__(self, core: Core, scopes: MemoryScopes) -> None:
        self.core = core
        self.scopes = scopes
        self.archive: Archive | None = None
        self.follower: ConversationPluginProvider | None = None
        self._built_from: object = None
        self._closing: set[asyncio.Task[None]] = set()
        core.contexts.before_compression = self._before_compression

    def configure(self) -> None:
        core, now = self.core, self.core.settings.now
        name = provider_name(now)
        offers = [
            (extension, provider)
            for extension in (entry.slot.extension for entry in core.extensions.entries.values())
            for provider in extension.provides.get("memory_providers", ())
            if name in (extension.name.lower(), extension.id.lower().rpartition("/")[2], _folder(extension))
        ]
        wanted = (
            name,
            now.memory.sqlite,
            now.memory.redis,
            now.memory.chromadb,
            [extension for extension, _ in offers],
        )
        if wanted != self._built_from:
            self._built_from = wanted
            self._retire()
            provider = None
            if offers:
                from hermes_gateway.extensions.runtime.hosted import HostedObject
                from hermes_gateway.memory.providers import conversation_plugin, store_plugin

                hosted = HostedObject(*offers[0])
                if store_plugin.has_three_methods(hosted.original):
                    provider = store_plugin.StorePluginProvider(hosted)
                else:
                    self.follower, name = (
                        conversation_plugin.ConversationPluginProvider(hosted, core, self.scopes),
                        "sqlite",
                    )
            self.archive = None if name == "none" else Archive(name, provider or built_in(name, core), core)
        self._check_owner()

    def archive_for(self, scope: str) -> Archive | None:
        archive = self.archive
        return archive if archive and (archive.provider.separates_users or scope == OWNER) else None

    async def prepare(self, turn: Turn, scope: str) -> None:
        files = self.read_notes(scope)
        entries = [entry for each in files.values() for entry in each]
        begun = await self._snapshot(turn, scope, files)
        turn.session.attached["memory"] = begun.prompt
        added = [entry for entry in entries if entry not in begun.entries]
        removed = [entry for entry in begun.entries if entry not in entries]
        if added:
            own = _written_in(turn.session.messages)
            added = [entry for entry in added if not any(_as_json(entry) in text for text in own)]
        parts = [
            _listed("Saved since this conversation began:", added),
            _listed("No longer saved:", removed),
            _listed("Recalled from the archive:", await self._recall(turn, scope, entries)),
            (await self.follower.recall(turn))[:SHOWN] if self.follower else "",
        ]
        if text := "\n".join(filter(None, parts)).replace("</memory-context>", ""):
            framed = f"<memory-context>\nFrom your memory, not from the user.\n{text}\n</memory-context>"
            # Notes stay in the history, so saying the same again would only lengthen every later request.
            if (note := self.core.settings.shown(framed)) != _last_note(turn.session.messages):
                turn.notes = (note, *turn.notes)

    def read_notes(self, scope: str) -> dict[str, list[str]]:
        now, files = self.core.settings.now, {}
        for target, limit in notes.limits(now).items():
            path = notes.path_of(now, scope, target)
            part, problem = f"memory:{path}", ""
            try:
                files[target] = entries = notes.read(path)
                if notes.size(entries) > (most := max(limit, SHOWN)):
                    files[target] = notes.split(notes.SEPARATOR.join(entries)[:most])
                    problem = f"{path}: only the first {most} characters are used. Shorten the file."
            except ConfigError as error:
                problem = str(error)
            self._report(part, problem)
        return files

    async def mirror(self, scope: str, entries: Sequence[str]) -> None:
        if archive := self.archive_for(scope):
            with contextlib.suppress(ProviderDown):  # The next turn tries again.
                await archive.mirror(scope, entries)

    async def close(self, patience: float) -> None:
        """Writes get half of `patience`, and the provider's own ending the rest. A late write is kept."""
        deadline = time.monotonic() + patience
        links = [each.link for each in (self.archive, self.follower) if each and each.link.pending]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience / 2):
                await asyncio.gather(*(link.settle() for link in links))
        self._retire()
        if self._closing:
            _, late = await asyncio.wait(self._closing, timeout=deadline - time.monotonic())
            if late:
                log.warning("Gave up waiting for the memory provider to end")

    async def _snapshot(self, turn: Turn, scope: str, files: dict[str, list[str]]) -> _Snapshot:
        if stored := recall.memory_of(self.core.database.reader, turn.session.id, scope):
            return msgspec.json.decode(stored, type=_Snapshot)
        if turn.first_seq:
            return _Snapshot()
        parts = [_listed(_HEADINGS[target], entries) for target, entries in files.items()]
        parts.append((await self.follower.prompt(turn))[:SHOWN] if self.follower else "")
        prompt = self.core.settings.shown("\n\n".join(filter(None, parts)))
        snapshot = _Snapshot(prompt, [entry for entries in files.values() for entry in entries])
        if prompt:
            turn.uow.stage(recall.set_memory(turn.session.id, scope, msgspec.json.encode(snapshot)))
        return snapshot

    async def _recall(self, turn: Turn, scope: str, known: list[str]) -> list[str]:
        await self.mirror(scope, known)
        limit = self.core.settings.now.memory.recall_limit
        with contextlib.suppress(ProviderDown):  # The status shows it.
            if limit and turn.text.strip() and (archive := self.archive_for(scope)):
                found = await archive.search(scope, turn.text[:QUERY_LENGTH], limit + min(len(known), 20))
                return [entry.text[:RECALLED] for entry in found if entry.text not in known][:limit]
        return []

    async def _before_compression(self, turn: Turn, messages: Sequence[Message]) -> str:
        if self.follower is None or turn.bare:
            return ""
        return (await self.follower.before_compression(turn, messages))[:SHOWN]

    def _check_owner(self) -> None:
        now = self.core.settings.now
        has_notes = any(self.read_notes(OWNER).values())
        is_private = now.memory.sharing == "none" and not self.scopes.owner_accounts
        has_chats = bool(now.platforms.keys() - {"fake", "webhook"})
        is_lost = (
            has_notes
            or (self.follower and not now.memory.plugin_separates_users)
            or (self.archive and not self.archive.provider.separates_users)
        )
        self._report("memory:owner", _NO_OWNER if is_private and has_chats and is_lost else "")

    def _report(self, part: str, problem: str) -> None:
        faults = self.core.faults
        if not problem:
            return faults.clear(part)
        if part not in faults.current:
            log.warning(problem)
        return faults.report(part, problem)

    def _retire(self) -> None:
        closing = []
        if self.archive:
            self.archive.link.close()
            closing.append(self.archive.provider.close())
        if self.follower:
            self.follower.detach()
            closing.append(self.follower.close())
        self.archive = self.follower = None
        for task in map(asyncio.create_task, closing):
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)


def _folder(extension: Extension) -> str:
    return os.path.basename(extension.path or "").lower()


def _listed(heading: str, entries: Sequence[str]) -> str:
    return "\n- ".join((heading, *entries)) if entries else ""


def _as_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _last_note(messages: Sequence[Message]) -> str:
    """What memory last added to a message that the model can still see."""
    added = (note for each in reversed(messages) if each.extras for note in each.extras.notes)
    return next((note for note in added if note.startswith("<memory-context>")), "")


def _written_in(messages: Sequence[Message]) -> list[bytes]:
    """The arguments of those calls of the tool that the model can still see, escaped in one way."""
    found = []
    for call in (call for each in messages for call in each.tool_calls if call.function.name == "memory"):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            found.append(msgspec.json.encode(msgspec.json.decode(call.function.arguments)))
    return found
