"""The `memory` tool."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.memory import notes
from hermes_gateway.memory.archive import NOTE, Archive
from hermes_gateway.memory.providers.base import key_of
from hermes_gateway.memory.providers.connection import ProviderDown
from hermes_gateway.tools.base import Arguments, ToolContext, ToolError
from hermes_gateway.tools.calls import parse, result

if TYPE_CHECKING:
    from hermes_gateway.memory.service import MemoryService

LONGEST_ENTRY = 4000
_FOUND = 10


class _Change(Struct):
    action: Literal["add", "replace", "remove", "search"] = "add"
    content: str = ""
    old_text: str = ""


class _Call(_Change):
    target: Literal["memory", "user", "archive"] = "memory"
    operations: Annotated[list[_Change], Meta(max_length=50)] = []


async def remember(service: MemoryService, arguments: Arguments, context: ToolContext) -> str:
    call = parse(arguments, _Call)
    changes = call.operations or [call]
    scope = service.scopes.of(context.source, context.session_key, context.role == "owner")
    if scope is None:
        raise ToolError("There is no memory in a run that belongs to no user.")
    try:
        if call.action == "search":
            archive = _archive(service, scope)
            await archive.link.settle()
            found = await archive.search(scope, call.content or call.old_text, _FOUND)
            return result(success=True, entries=[entry.text[:LONGEST_ENTRY] for entry in found])
        for change in changes:
            _check(change, service)
        if call.target == "archive":
            answer = await _change_archive(_archive(service, scope), scope, changes)
        else:
            answer = await _change_notes(service, scope, call.target, changes)
    except (ProviderDown, ConfigError) as error:
        raise ToolError(str(error)) from None
    if service.follower and context.scope:
        for change in changes:
            target, text = "user" if call.target == "user" else "memory", change.content or change.old_text
            service.follower.tell(context.scope, "on_memory_write", change.action, target, text)
    return answer


def _archive(service: MemoryService, scope: str) -> Archive:
    if archive := service.archive_for(scope):
        return archive
    raise ToolError("There is no archive in this conversation.")


def _check(change: _Change, service: MemoryService) -> None:
    change.content = (
        service.core.settings.shown(change.content).replace("\r\n", "\n").replace("\0", "").strip()
    )
    change.old_text = change.old_text.strip()
    if change.action == "search":
        raise ToolError("search cannot be one of several operations.")
    if change.action != "remove" and notes.split(change.content) != [change.content]:
        raise ToolError("content must be the text of one entry, with no line that is only §.")
    if change.action != "add" and not change.old_text:
        raise ToolError(f"{change.action} needs old_text: a part of the entry.")


def _only_match(entries: Sequence[str], old_text: str) -> str:
    matches = [old_text] if old_text in entries else [entry for entry in entries if old_text in entry]
    if len(matches) != 1:
        listed = " | ".join(entry[:100] for entry in (matches or entries)[:30])
        raise ToolError(f"old_text must match one entry, and matches {len(matches)}. Entries: {listed}")
    return matches[0]


async def _change_notes(service: MemoryService, scope: str, target: str, changes: Sequence[_Change]) -> str:
    settings = service.core.settings.now
    if (limit := notes.limits(settings).get(target)) is None:
        raise ToolError(f"The target {target} is switched off in the settings.")

    def apply(entries: list[str]) -> list[str]:
        before = notes.size(entries)
        for change in changes:
            at = (
                len(entries)
                if change.action == "add"
                else entries.index(_only_match(entries, change.old_text))
            )
            entries[at : at + 1] = [] if change.action == "remove" else [change.content]
        entries = list(dict.fromkeys(entries))
        # A file that is already too long may still be made shorter.
        if (after := notes.size(entries)) > max(limit, before):
            raise ToolError(
                f"That would make {after} characters, and {target} holds {limit}. Nothing was changed. "
                "Shorten or remove entries first, or use the target archive."
            )
        return entries

    entries = await asyncio.to_thread(notes.edit, notes.path_of(settings, scope, target), apply)
    await service.mirror(scope, [entry for each in service.read_notes(scope).values() for entry in each])
    usage = f"{notes.size(entries)}/{limit} characters"
    return result(success=True, target=target, usage=usage, entry_count=len(entries), message="Saved.")


async def _change_archive(archive: Archive, scope: str, changes: Sequence[_Change]) -> str:
    texts: dict[str, str | None] = {}
    for change in changes:
        if len(change.content) > LONGEST_ENTRY:
            raise ToolError(f"An entry holds at most {LONGEST_ENTRY} characters. Split it.")
        if change.action != "add":
            await archive.link.settle()
            found = await archive.search(scope, change.old_text, 50)
            keys = {entry.text: entry.key for entry in found if not entry.key.startswith(f"{NOTE}-")}
            texts[keys[_only_match(list(keys), change.old_text)]] = None
        if change.action != "remove":
            texts[key_of(change.content)] = change.content
    await archive.write(scope, texts)
    message = "Saved." if await archive.link.settle() else "Kept, and saved as soon as the provider answers."
    return result(success=True, target="archive", message=message)
