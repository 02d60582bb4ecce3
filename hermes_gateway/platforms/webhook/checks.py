"""Checks that each route's targets and tools exist, so that a mistake shows before the first delivery."""

import asyncio
import contextlib
from collections.abc import Mapping
from difflib import get_close_matches

import structlog

from hermes_gateway.envelope import Address
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.platforms.unattended import TurnStarter
from hermes_gateway.platforms.webhook.routes import Route
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.webhooks")

#: The most seconds between checks while a route is at fault. Looking up a `#name` uses the platform's quota.
_LONGEST_WAIT = 3600.0


class RouteChecks:
    """Reports a fault for each route that names a chat or a tool which is not there, until it is."""

    def __init__(
        self, platform: str, routes: Mapping[str, Route], turns: TurnStarter, faults: Faults
    ) -> None:
        self._platform = platform
        self._routes = routes
        self._turns = turns
        self._faults = faults
        self._due = asyncio.Event()

    def check_again(self) -> None:
        self._due.set()

    async def run(self) -> None:
        """Check until cancelled. A faulty route stays open: a platform or MCP server may only be down."""
        failures = 0
        while True:
            self._due.clear()
            results = [await self.targets(name) is not None for name in self._routes]
            toolsets = await self._turns.toolsets()
            results += [self._has_tools(name, toolsets) for name in self._routes]
            failures = 0 if all(results) else failures + 1
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(backoff(failures, 2, _LONGEST_WAIT) if failures else None):
                    await self._due.wait()

    async def targets(self, name: str) -> tuple[Address, ...] | None:
        """Return the chats that a route delivers to. If one is wrong, report that and return None."""
        try:
            targets = [await self._turns.resolve(target) for target in self._routes[name].targets]
            if any(target.platform == self._platform for target in targets):
                raise Refused("A webhook only receives. Name a chat.")
        except Refused as error:
            self.report(name, f"routes.{name}.deliver: {error}")
            return None
        self._faults.clear(f"webhook:{name}")
        return tuple(dict.fromkeys(targets))

    def report(self, name: str, problem: str, part: str = "") -> None:
        """Record a route's fault, and log it unless it is known already."""
        known = self._faults.current.get(key := f"webhook:{name}{part}")
        if known is None or known.text != problem:
            log.error(f"A webhook route does not work: {problem}", route=name)
        self._faults.report(key, problem)

    def _has_tools(self, name: str, toolsets: Mapping[str, str]) -> bool:
        known = {*toolsets, *toolsets.values()}
        problems = []
        for word in self._routes[name].tools:
            if self._turns.offers(self._platform, word):
                continue
            if word in known or word == "*":
                problems.append(f'"{word}" is withheld by agent.disabled_toolsets or platform_toolsets.')
            elif near := get_close_matches(word.lower(), known, n=1):
                problems.append(f'No tool or toolset is called "{word}". Did you mean "{near[0]}"?')
            else:
                listed = ", ".join(sorted(set(toolsets.values())))
                problems.append(f'No tool or toolset is called "{word}". The toolsets are: {listed}.')
        if problems:
            self.report(name, f"routes.{name}.tools: {' '.join(problems)}", ":tools")
        else:
            self._faults.clear(f"webhook:{name}:tools")
        return not problems
