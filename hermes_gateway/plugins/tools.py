"""A plugin's tool, as the agent's registry takes it."""

import asyncio
import contextvars
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import structlog

from hermes_gateway.extensions.runtime.hosted import scope_of
from hermes_gateway.extensions.signatures import accepted_by, as_text, keywords_of
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.plugins.plugin import Plugin
from hermes_gateway.tools.base import Arguments, Tool, ToolContext

log = structlog.get_logger("hermes.hooks")

CHECK_EVERY = 30.0


class PluginTool:
    def __init__(
        self, plugin: Plugin, schema: ToolSchema, toolset: str, handler: Callable[..., Any], override: bool
    ) -> None:
        self.tool = Tool(schema, toolset, self._run)
        self.may_override = override and plugin.found.entry.get("allow_tool_override") is True
        self.is_available = True
        self._plugin = plugin
        self._handler = handler
        self._accepted = accepted_by(handler)
        self._first = next(iter(keywords_of(handler)[0]), "")

    def refuse(self) -> None:
        self._plugin.report(
            f"there is already a tool called {self.tool.schema.name}. Rename this one, or pass override=True "
            f"and set plugins.entries.{self._plugin.found.entry_key}.allow_tool_override to true."
        )

    def offer_while(self, check: Callable[[], object] | None, variables: Sequence[str]) -> None:
        """On the plugin's thread. The answer is kept, since a turn must not wait for a check."""
        plugin, name = self._plugin, self.tool.schema.name

        def ask() -> None:
            try:
                missing = [variable for variable in variables if not os.environ.get(variable)]
                why = ("" if check() else "its check_fn says no") if check else ""
                why = why if check or not missing else f"it needs {', '.join(missing)}"
            except Exception as error:
                why = f"its check_fn raised {error!r}"
            if self.is_available == bool(why):
                self.is_available = not why
                log.info(f"[hooks] The tool {name} is {f'hidden: {why}' if why else 'offered'}")
                plugin.extension.provides["tool_checks"] = [object()]
                plugin.announce()

        async def keep_asking() -> None:
            while not plugin.is_released:
                await asyncio.sleep(CHECK_EVERY)
                await plugin.pool.run(ask)

        ask()
        asking = contextvars.Context().run(asyncio.run_coroutine_threadsafe, keep_asking(), plugin.core.loop)
        plugin.on_release.append(asking.cancel)

    async def _run(self, arguments: Arguments, context: ToolContext) -> str:
        about = {"task_id": context.session_id, "session_id": context.session_id, "user_task": None}
        about.pop(self._first, None)
        own_copy = msgspec.json.decode(msgspec.json.encode(arguments))
        call = partial(self._handler, own_copy, **self._accepted(about))
        return as_text(await self._plugin.run_for(scope_of(context), f"tool {self.tool.schema.name}", call))
