"""Whether each route's targets and tools exist, so that a mistake shows before the first delivery."""

import asyncio
import contextlib
from collections.abc import Mapping
from difflib import get_close_matches

import structlog

from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.config.webhooks import Route
from hermes_gateway.envelope import Address
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.registry import ToolRegistry

log = structlog.get_logger("hermes.webhooks")

#: Between checks while a route is at fault. Looking up a `#name` uses the platform's quota.
LONGEST_WAIT = 3600.0


class RouteChecks:
    def __init__(self, routes: Mapping[str, Route], messenger: Messenger, faults: Faults) -> None:
        self._routes = routes
        self._messenger = messenger
        self._faults = faults
        #: Set it when settings or extensions have changed.
        self.due = asyncio.Event()

    async def run(self, tools: ToolRegistry, platforms_built: asyncio.Event) -> None:
        """A route at fault stays open, since a platform or an MCP server may only be down."""
        await platforms_built.wait()
        failures = 0
        while True:
            self.due.clear()
            results = [await self.targets(name) is not None for name in self._routes]
            for arrived in tools.latecomers:
                await arrived()
            results += [self._has_tools(name, tools) for name in self._routes]
            failures = 0 if all(results) else failures + 1
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(backoff(failures, 2, LONGEST_WAIT) if failures else None):
                    await self.due.wait()

    async def targets(self, name: str) -> tuple[Address, ...] | None:
        """None if one of them is wrong, which is then reported."""
        try:
            targets = [await self._messenger.resolve(target) for target in self._routes[name].targets]
            if any(target.platform == "webhook" for target in targets):
                raise Undeliverable("A webhook only receives. Name a chat.")
        except Undeliverable as error:
            self.report(name, f"routes.{name}.deliver: {error}")
            return None
        self._faults.clear(f"webhook:{name}")
        return tuple(dict.fromkeys(targets))

    def report(self, name: str, problem: str, part: str = "") -> None:
        known = self._faults.current.get(key := f"webhook:{name}{part}")
        if known is None or known.text != problem:
            log.error(f"A webhook route does not work: {problem}", route=name)
        self._faults.report(key, problem)

    def _has_tools(self, name: str, tools: ToolRegistry) -> bool:
        known = {word for tool in tools.all().values() for word in (tool.toolset, tool.schema.name)}
        problems = []
        for word in self._routes[name].tools:
            if tools.offered("webhook", (word,)).tools:
                continue
            if word in known or word == "*":
                problems.append(f'"{word}" is withheld by agent.disabled_toolsets or platform_toolsets.')
            elif near := get_close_matches(word.lower(), known, n=1):
                problems.append(f'No tool or toolset is called "{word}". Did you mean "{near[0]}"?')
            else:
                toolsets = ", ".join(sorted({tool.toolset for tool in tools.all().values()}))
                problems.append(f'No tool or toolset is called "{word}". The toolsets are: {toolsets}.')
        if problems:
            self.report(name, f"routes.{name}.tools: {' '.join(problems)}", ":tools")
        else:
            self._faults.clear(f"webhook:{name}:tools")
        return not problems
