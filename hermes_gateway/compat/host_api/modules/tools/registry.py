"""Listing, running and registering tools, and writing their results."""

from types import SimpleNamespace
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.compat.host_api.registries import context_of_caller
from hermes_gateway.extensions.signatures import as_text


def tool_error(message: object, **extra: Any) -> str:
    return as_text({"error": str(message)} | extra)


def tool_result(data: Any = None, **fields: Any) -> str:
    return outside_json.encode(fields if data is None else data, enc_hook=str).decode()


class ToolRegistry:
    """The gateway's tools. Only a plugin can register one."""

    def dispatch(self, name: str, args: dict[str, Any], **_: Any) -> str:
        return host().agent_calls().call_tool(name, args)

    def register(self, *details: Any, **more: Any) -> None:
        context_of_caller().register_tool(*details, **more)

    def get_all_tool_names(self) -> list[str]:
        return sorted(host().tools.all())

    def get_entry(self, name: str) -> Any:
        if (tool := host().tools.all().get(name)) is None:
            return None
        return SimpleNamespace(
            name=name,
            toolset=tool.toolset,
            description=tool.schema.description,
            schema=msgspec.to_builtins(tool.schema),
            handler=lambda args, **_: self.dispatch(name, args),
            is_async=False,
        )


registry = ToolRegistry()
