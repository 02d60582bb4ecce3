"""The `todo` tool: a list of steps that is kept with the session."""

import asyncio
from typing import Annotated, Any, Literal, get_args
from weakref import WeakValueDictionary

import msgspec
from msgspec import Meta, Struct

from hermes_gateway.config.convert import plain_key
from hermes_gateway.tools.base import Arguments, SessionState, ToolContext, ToolError
from hermes_gateway.tools.calls import decoded_if_json, result
from hermes_gateway.tools.definition import Advertised, define_tool

Status = Literal["pending", "in_progress", "completed", "cancelled"]

MAX_ITEMS = 100
MAX_ID_CHARS = 64
MAX_CONTENT_CHARS = 500
_STATE_KEY = "todo"
_SYNONYMS = {"done": "completed", "complete": "completed", "canceled": "cancelled", "todo": "pending"}
#: By session. The calls of one round run side by side, and each must see what the one before it stored.
_locks = WeakValueDictionary[str, asyncio.Lock]()


class Item(Struct):
    id: str
    content: str
    status: Status


class Change(Struct):
    """An item as the model writes it. In a merge, what it leaves out stays as it was."""

    id: Annotated[str, Meta(max_length=MAX_ID_CHARS)]
    content: Annotated[str, Meta(max_length=MAX_CONTENT_CHARS), Advertised(required=True)] = ""
    status: Annotated[Status | None, Advertised(required=True)] = None


class Call(Struct):
    todos: Annotated[list[Change] | None, Meta(description="Leave out to read the list.")] = None
    merge: Annotated[bool, Meta(description="Update and add by id, in place of replacing the list.")] = False


def stored_items(state: SessionState) -> list[Item]:
    return msgspec.convert(state.get(_STATE_KEY) or [], list[Item])


def _normalize(arguments: Arguments) -> Arguments:
    """Accept the list as JSON text, ids as numbers, and statuses such as "In progress" or "done"."""
    todos = decoded_if_json(arguments.get("todos"))
    if isinstance(todos, dict):
        todos = [todos]
    if isinstance(todos, list):
        _check_count(len(todos))
        todos = [_tidied(each) if isinstance(each, dict) else each for each in todos]
    return arguments | {"todos": todos}


def _tidied(item: dict[str, Any]) -> dict[str, Any]:
    tidied = {name: value for name, value in item.items() if value not in (None, "")}
    if isinstance(tidied.get("id"), int | float | str):
        tidied["id"] = str(tidied["id"]).strip()
    if isinstance(status := tidied.get("status"), str):
        tidied["status"] = status = _SYNONYMS.get(plain_key(status), plain_key(status))
        if status not in get_args(Status):
            raise ToolError(f'"{status[:40]}" is no status. Use one of: {", ".join(get_args(Status))}.')
    return tidied


def _check_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise ToolError(f"The list holds at most {MAX_ITEMS} items. Replace it with one of the open items.")


def _changed(items: list[Item], changes: list[Change]) -> list[Item]:
    by_id = {item.id: item for item in items}
    seen = set()
    for change in changes:
        if change.id in seen:
            raise ToolError(f'Two items have the id "{change.id}". Give each its own. Nothing was changed.')
        seen.add(change.id)
        old = by_id.get(change.id) or Item(change.id, "", "pending")
        if not (content := change.content.strip() or old.content):
            raise ToolError(
                f'Item "{change.id}" needs a `content`. To change only the status of an item that is in '
                "the list, set `merge` to true. Nothing was changed."
            )
        by_id[change.id] = Item(change.id, content, change.status or old.status)
    _check_count(len(by_id))
    return list(by_id.values())


async def run(call: Call, context: ToolContext) -> str:
    async with _locks.setdefault(context.session_id, asyncio.Lock()):
        items = stored_items(context.state)
        if call.todos is not None:
            items = _changed(items if call.merge else [], call.todos)
            await context.state.put(_STATE_KEY, items or None)
    counts = {status: sum(item.status == status for item in items) for status in get_args(Status)}
    return result(todos=items, summary={"total": len(items), **counts})


TOOL = define_tool(
    "todo",
    "Keep your list of steps for a task of three or more. It lasts for this conversation. "
    "Keep one item in_progress, and mark each completed as soon as it is done. Returns the whole list.",
    toolset="todo",
    arguments=Call,
    run=run,
    normalize=_normalize,
    summary="keep a list of the steps of a long task",
)
