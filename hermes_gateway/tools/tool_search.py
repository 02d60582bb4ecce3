"""The `load_tools` tool, which loads tools that a request only names.

What is loaded is read from the history that the model is shown. So it survives a restart, needs no storage,
and ends once the part of the conversation that used the tool has been summarised.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from hermes_gateway.models.base import Message
from hermes_gateway.tools.base import Arguments, Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.tool_index import summary_of
from hermes_gateway.tools.word_search import best_matches

#: The usual name, `tool_search`, is one that xAI reserves and refuses.
NAME = "load_tools"
#: How many tools a search by words loads, and how many more it names.
LOADED_BY_WORDS, NAMED_BY_WORDS = 4, 12
#: Past this, the tools that were used longest ago are unloaded.
MAX_LOADED = 40
#: Models write these around the names, and a search for them would load unrelated tools.
_FILLERS = frozenset(("a", "and", "functions", "load", "select", "the", "tool", "tools"))


class Call(Struct):
    query: Annotated[str, Meta(max_length=2000, description="Tool names, or words for what you need to do")]


class _Found(Struct):
    loaded: list[str]


def search_tool(tools: Mapping[str, Tool]) -> Tool:
    """Return the tool that searches among `tools`."""

    async def run(call: Call, _context: ToolContext) -> str:
        names = {name.lower(): name for name in tools}
        words = dict.fromkeys(names.get(word.lower(), word) for word in re.findall(r"[\w-]+", call.query))
        # A name such as `process` or `memory` may also be just one of the words.
        loaded, others = [word for word in words if word in tools][:MAX_LOADED], list[str]()
        rest = [word for word in words if word not in loaded]
        if rest and not (loaded and _FILLERS.issuperset(map(str.lower, rest))):
            descriptions = {name: _searched_text(tool) for name, tool in tools.items() if name not in loaded}
            matches = await asyncio.to_thread(best_matches, " ".join(rest), descriptions)
            loaded += matches[:LOADED_BY_WORDS]
            others = matches[LOADED_BY_WORDS:][:NAMED_BY_WORDS]
        if not loaded:
            toolsets = ", ".join(dict.fromkeys(tool.toolset for tool in tools.values()))
            raise ToolError(f"No tool matches. Try other words, or the name of a toolset: {toolsets}.")
        more = {"other_matches": {name: summary_of(tools[name]) for name in others}} if others else {}
        return result(loaded=loaded, note="You can call the loaded tools now.", **more)

    description = "Load more tools, so that you can call them."
    return define_tool(NAME, description, toolset=NAME, arguments=Call, run=run, normalize=_as_one_query)


def _as_one_query(given: Arguments) -> Arguments:
    """Other agents' search tools take lists, under names such as `queries`, and models follow the habit."""
    values = [given["query"]] if given.get("query") else given.values()
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    query = " ".join(item for item in items if isinstance(item, str))
    return {"query": query} if query else given


def loaded_in(messages: Iterable[Message], held_back: Mapping[str, Tool], room: int) -> list[str]:
    """Return the held-back tools that this history has called or searched for, in the order of loading.

    Their schemas take at most `room` bytes.
    """
    last_use: dict[str, int] = {}
    for position, name in enumerate(_mentioned(messages)):
        if name in held_back:
            last_use |= dict.fromkeys(_family(held_back[name], held_back), position)
    kept = set()
    for name in sorted(last_use, key=last_use.__getitem__, reverse=True)[:MAX_LOADED]:
        if (size := len(msgspec.json.encode(held_back[name].schema))) <= room:
            kept.add(name)
            room -= size
    return [name for name in last_use if name in kept]


def _mentioned(messages: Iterable[Message]) -> Iterator[str]:
    searches: set[str] = set()
    for message in messages:
        if message.tool_calls:
            searches.clear()
            for call in message.tool_calls:
                if call.function.name == NAME:
                    searches.add(call.id)
                yield call.function.name
        elif message.tool_call_id in searches:
            # A search that failed, or whose result a hook replaced, has loaded nothing.
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                yield from msgspec.json.decode(message.content or "", type=_Found).loaded


def _family(tool: Tool, held_back: Mapping[str, Tool]) -> list[str]:
    """Return the tools that load together with this one: `browser_click` is no use without the others."""
    prefix = f"{tool.toolset}_"
    if tool.is_foreign or not tool.schema.name.startswith(prefix):
        return [tool.schema.name]
    return [name for name, each in held_back.items() if name.startswith(prefix) and not each.is_foreign]


def _searched_text(tool: Tool) -> str:
    return f"{tool.toolset} {tool.summary} {tool.schema.description}"
