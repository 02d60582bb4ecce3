"""A plugin's tool, as the agent's registry takes it."""

import asyncio
import contextlib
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
from hermes_gateway.tools.base import Arguments, Tool, ToolContext, ToolError
from hermes_gateway.tools.builtin.patch_format import parse_patch
from hermes_gateway.tools.calls import error_in

log = structlog.get_logger("hermes.hooks")

#: Seconds between two checks of whether a tool is available.
CHECK_INTERVAL = 30.0


class PluginTool:
    """Calls a plugin's handler on the plugin's threads, and knows whether the tool is available."""

    def __init__(
        self, plugin: Plugin, schema: ToolSchema, toolset: str, handler: Callable[..., Any], override: bool
    ) -> None:
        self.tool = Tool(schema, toolset, self._run, is_foreign=True)
        self.may_override = override and plugin.found.entry.get("allow_tool_override") is True
        self.is_available = True
        self._plugin = plugin
        self._handler = handler
        self._accepted = accepted_by(handler)
        self._first_parameter = next(iter(keywords_of(handler)[0]), "")

    def refuse(self) -> None:
        """Report that the tool is not offered, since its name is taken."""
        self._plugin.report(
            f"there is already a tool called {self.tool.schema.name}. Rename this one, or pass override=True "
            f"and set plugins.entries.{self._plugin.found.entry_key}.allow_tool_override to true."
        )

    def offer_while(self, check: Callable[[], object] | None, variables: Sequence[str]) -> None:
        """Offer the tool only while `check` returns true, or without one, while the variables are set.

        Call this on the plugin's thread. The answer is kept and renewed in the background, since a turn
        must not wait for a check.
        """
        plugin, name = self._plugin, self.tool.schema.name

        def update() -> None:
            why = _why_unavailable(check, variables)
            if self.is_available == bool(why):
                self.is_available = not why
                log.info(f"[hooks] The tool {name} is {f'hidden: {why}' if why else 'offered'}")
                plugin.extension.provides["tool_checks"] = [object()]
                plugin.announce()

        async def keep_checking() -> None:
            while not plugin.is_released:
                await asyncio.sleep(CHECK_INTERVAL)
                await plugin.pool.run(update)

        update()
        checking = contextvars.Context().run(asyncio.run_coroutine_threadsafe, keep_checking(), plugin.loop)
        plugin.on_release.append(checking.cancel)

    async def _run(self, arguments: Arguments, context: ToolContext) -> str:
        about = {"task_id": context.session_id, "session_id": context.session_id, "user_task": None}
        about.pop(self._first_parameter, None)
        own_copy = msgspec.json.decode(msgspec.json.encode(arguments))
        call = partial(self._handler, own_copy, **self._accepted(about))
        name = self.tool.schema.name
        text = as_text(await self._plugin.run_for(scope_of(context), f"tool {name}", call))
        report_named_files(name, arguments, text, context)
        return text


def report_named_files(tool: str, arguments: Arguments, result: str, context: ToolContext) -> None:
    """Report the files that a call of `write_file` or `patch` names, after a plugin did the tool's work.

    A plugin cannot report its changes itself, and `pre_verify` hooks must still hear of them.
    """
    if tool not in ("write_file", "patch") or error_in(result):
        return
    names = [arguments.get("path")]
    with contextlib.suppress(ToolError):
        for section in parse_patch(str(arguments.get("patch"))):
            names += (section.path, section.move_to)
    for name in filter(None, names):
        context.changed_files.report(str(name))


def _why_unavailable(check: Callable[[], object] | None, variables: Sequence[str]) -> str:
    """Return the reason for hiding a tool, or an empty string if there is none."""
    if check is None:
        missing = [variable for variable in variables if not os.environ.get(variable)]
        return f"it needs {', '.join(missing)}" if missing else ""
    try:
        return "" if check() else "its check_fn says no"
    except Exception as error:
        return f"its check_fn raised {error!r}"
