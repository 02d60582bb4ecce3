"""The `memory` tool: change the notes that the model is always shown, or change and search the archive."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.memory import notes
from hermes_gateway.memory.archive import NOTE, Archive
from hermes_gateway.memory.providers.base import key_of
from hermes_gateway.memory.providers.connection import ProviderDown
from hermes_gateway.system.tasks import start_task
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools.base import Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import Advertised, define_tool

if TYPE_CHECKING:
    from hermes_gateway.memory.notices import Edit
    from hermes_gateway.memory.service import MemoryService

LONGEST_ENTRY = 4000
_MOST_FOUND = 10

Action = Literal["add", "replace", "remove", "search"]
T = TypeVar("T")


class _Change(Struct):
    action: Action = "add"
    content: str = ""
    old_text: str = ""


class Call(Struct):
    action: Annotated[Action, Advertised(required=True)] = "add"
    target: Annotated[Literal["user", "memory", "archive"], Advertised(required=True)] = "memory"
    content: str = ""
    old_text: str = ""
    #: Several changes to one target, in place of `action`, `content` and `old_text`.
    operations: Annotated[list[_Change], Meta(max_length=50), Advertised(hidden=True)] = []


def memory_tool(service: Callable[[], MemoryService]) -> Tool:
    """`service` is a function because the memory service is loaded only when it is first needed."""
    return define_tool(
        "memory",
        "Keep lasting facts for later conversations. Targets: user (who they are, preferences) and memory "
        "(your own notes) are small and always shown to you; archive is unlimited and recalled when "
        "relevant. replace and remove find an entry by a unique part, old_text. search looks for content "
        "in the archive.",
        toolset="memory",
        arguments=Call,
        run=lambda call, context: run(service(), call, context),
    )


async def run(service: MemoryService, call: Call, context: ToolContext) -> str:
    changes = call.operations or [_Change(call.action, call.content, call.old_text)]
    scope = service.scopes.of(context.source, context.session_key, context.role == "owner")
    if scope is None:
        raise ToolError("There is no memory in a run that belongs to no user.")
    try:
        if call.action == "search":
            archive = _archive(service, scope)
            await archive.settle()
            found = await archive.search(scope, call.content or call.old_text, _MOST_FOUND)
            return result(success=True, entries=[entry.text[:LONGEST_ENTRY] for entry in found])
        for change in changes:
            _check(change, service)
        show = partial(service.notices.notes_changed, context, scope)
        if call.target == "archive":
            answer = await _change_archive(_archive(service, scope), scope, changes, show)
        else:
            answer = await _change_notes(service, scope, call.target, changes, show)
    except (ProviderDown, ConfigError) as error:
        raise ToolError(str(error)) from None
    if context.scope:
        for change in changes:
            target = "user" if call.target == "user" else "memory"
            text = change.content or change.old_text
            service.announce_write(context.scope, change.action, target, text)
    return answer


def _archive(service: MemoryService, scope: str) -> Archive:
    if archive := service.archive_for(scope):
        return archive
    raise ToolError("There is no archive in this conversation.")


def _check(change: _Change, service: MemoryService) -> None:
    """Tidy the change's texts in place, and raise `ToolError` if it lacks what its action needs."""
    change.content = service.settings.shown(change.content).replace("\r\n", "\n").replace("\0", "").strip()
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


async def _write_and_show(write: Coroutine[Any, Any, T], show: Callable[[], None]) -> T:
    """A write goes on when its turn is stopped, so the stop waits until the change has been shown."""

    async def both() -> T:
        written = await write
        show()
        return written

    await end_of(task := start_task(both()))
    return task.result()


async def _change_notes(
    service: MemoryService,
    scope: str,
    target: str,
    changes: Sequence[_Change],
    show: Callable[[list[Edit]], None],
) -> str:
    settings = service.settings.now
    if (limit := notes.limits(settings).get(target)) is None:
        raise ToolError(f"The target {target} is switched off in the settings.")
    edits: list[Edit] = []

    def apply(entries: list[str]) -> list[str]:
        before = notes.size(entries)
        for change in changes:
            if change.action == "add":
                if change.content not in entries:
                    entries.append(change.content)
                    edits.append(("", change.content))
            elif change.action == "remove":
                entries.remove(old := _only_match(entries, change.old_text))
                edits.append((old, ""))
            else:
                entries[entries.index(old := _only_match(entries, change.old_text))] = change.content
                edits.append((old, change.content))
        entries = list(dict.fromkeys(entries))
        # A file that is already too long may still be made shorter.
        if (after := notes.size(entries)) > max(limit, before):
            raise ToolError(
                f"That would make {after} characters, and {target} holds {limit}. Nothing was changed. "
                "Shorten or remove entries first, or use the target archive."
            )
        return entries

    write = asyncio.to_thread(notes.edit, notes.path_of(settings, scope, target), apply)
    entries = await _write_and_show(write, partial(show, edits))
    await service.mirror(scope, [entry for each in service.read_notes(scope).values() for entry in each])
    usage = f"{notes.size(entries)}/{limit} characters"
    return result(success=True, target=target, usage=usage, entry_count=len(entries), message="Saved.")


async def _change_archive(
    archive: Archive, scope: str, changes: Sequence[_Change], show: Callable[[list[Edit]], None]
) -> str:
    texts: dict[str, str | None] = {}
    edits: list[Edit] = []
    for change in changes:
        if len(change.content) > LONGEST_ENTRY:
            raise ToolError(f"An entry holds at most {LONGEST_ENTRY} characters. Split it.")
        old = new = ""
        if change.action != "add":
            await archive.settle()
            found = await archive.search(scope, change.old_text, 50)
            keys = {entry.text: entry.key for entry in found if not entry.key.startswith(f"{NOTE}-")}
            texts[keys[old := _only_match(list(keys), change.old_text)]] = None
        if change.action != "remove":
            texts[key_of(change.content)] = new = change.content
        edits.append((old, new))
    await _write_and_show(archive.write(scope, texts), partial(show, edits))
    message = "Saved." if await archive.settle() else "Kept, and saved as soon as the provider answers."
    return result(success=True, target="archive", message=message)
