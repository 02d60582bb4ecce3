"""Which tools a request holds in full, and the lines that stand for the others.

People pay for the tools' schemas with every call to the model. So rarely used tools are only named in the
system prompt, and the model loads those that it needs.
"""

from collections.abc import Callable, Sequence

import msgspec

from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Tool

#: The bytes that the tools of all plugins and MCP servers may take in a request, until some are loaded.
FOREIGN_BYTES = 4096
#: If the tools to hold back take no more than this, the search tool and its index would save too little.
NOT_WORTH_HOLDING_BACK = 2048
SUMMARY_LENGTH = 80
MAX_NAMED_ARGUMENTS = 4

_HEADING = "More tools. To use one, first load it with load_tools:"

#: A way to show the tools of one toolset.
_Form = Callable[[Sequence[Tool]], str]


def hold_back(tools: Sequence[Tool]) -> tuple[dict[str, Tool], str]:
    """Return those of the tools that are not sent in full, and the paragraph that tells of them."""
    held = [tool for tool in tools if tool.summary and not tool.is_foreign]
    lines = [_described(held)] if held else []
    toolsets: dict[str, list[Tool]] = {}
    for tool in tools:
        if tool.is_foreign:
            toolsets.setdefault(tool.toolset, []).append(tool)
    for toolset, form in _richest_forms(toolsets).items():
        if form is not _in_full:
            held += toolsets[toolset]
            lines.append(form(toolsets[toolset]))
    if _size(_in_full(held)) <= NOT_WORTH_HOLDING_BACK:
        return {}, ""
    return {tool.schema.name: tool for tool in held}, "\n".join((_HEADING, *lines))


def summary_of(tool: Tool) -> str:
    """Return the tool's own summary, or else the start of its description."""
    sentence = " ".join(tool.schema.description[: SUMMARY_LENGTH * 2].split()).partition(". ")[0]
    return tool.summary or sentence[:SUMMARY_LENGTH]


def _richest_forms(toolsets: dict[str, list[Tool]]) -> dict[str, _Form]:
    """Give each toolset the richest form that fits. All are named before any is described, and so on."""
    forms: dict[str, _Form] = dict.fromkeys(toolsets, _counted)
    sizes = {toolset: _size(_counted(tools)) for toolset, tools in toolsets.items()}
    for form in (_named, _described, _in_full):
        wanted = {toolset: _size(form(tools)) for toolset, tools in toolsets.items()}
        for toolset in sorted(wanted, key=wanted.__getitem__):
            if sum(sizes.values()) - sizes[toolset] + wanted[toolset] <= FOREIGN_BYTES:
                forms[toolset], sizes[toolset] = form, wanted[toolset]
    return forms


def _counted(tools: Sequence[Tool]) -> str:
    return f"- {len(tools)} tools of {tools[0].toolset}: search for them by words"


def _named(tools: Sequence[Tool]) -> str:
    return f"- {', '.join(tool.schema.name for tool in tools)}"


def _described(tools: Sequence[Tool]) -> str:
    return "\n".join(f"- {_signature(tool.schema)}: {summary_of(tool)}" for tool in tools)


def _signature(schema: ToolSchema) -> str:
    """Small models call a tool without loading it, and would guess the names of its arguments."""
    arguments = schema.parameters.get("required") or schema.parameters.get("properties")
    # A plugin's schema is not checked, and may hold anything there.
    names = list(map(str, arguments))[:MAX_NAMED_ARGUMENTS] if isinstance(arguments, list | dict) else []
    return f"{schema.name}({', '.join(names)})"


def _in_full(tools: Sequence[Tool]) -> str:
    return msgspec.json.encode([tool.schema for tool in tools]).decode()


def _size(text: str) -> int:
    return len(text.encode())
