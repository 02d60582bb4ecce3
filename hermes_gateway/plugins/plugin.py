"""One loaded version of a plugin: its threads, and everything that it has registered."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import structlog
from msgspec.structs import replace

from hermes_gateway.compat.host_api import host
from hermes_gateway.extensions.loaders.subscriptions import why_useless
from hermes_gateway.extensions.runtime.thread_pool import PluginThreadPool
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.events import PreGatewayDispatch
from hermes_gateway.hooks.extension import Options, Subscription
from hermes_gateway.outside_json import whole_throughout
from hermes_gateway.plugins.callbacks import Function
from hermes_gateway.plugins.manifest import Found
from hermes_gateway.plugins.own_settings import OwnSettings

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core

log = structlog.get_logger("hermes.hooks")

NO_TIMEOUT = 365 * 86400.0


class Plugin:
    def __init__(self, core: Core, found: Found, settings: OwnSettings) -> None:
        self.core = core
        self.loop = core.loop
        self.found = found
        self.settings = settings
        self.pool = PluginThreadPool(found.declared.name, found.declared.key)
        declared = found.declared
        self.extension = replace(
            declared,
            subscriptions=[],
            problems=[*declared.problems],
            provides={},
            provided_names={},
            release=self.release,
        )
        #: Its own clean-ups, which run on its threads.
        self.on_unload: list[Callable[[], object]] = []
        #: Ours, which run on the gateway's loop.
        self.on_release: list[Callable[[], object]] = [self.pool.close]
        #: From then on, what it registers must be announced.
        self.is_loaded = False
        self.is_released = False

    def subscribe(
        self, pattern: str, function: Function, callback: object, options: dict[str, Any], place: str
    ) -> None:
        timeout = self.core.settings.now.plugins.hook_callback_timeout
        default: dict[str, Any] = {"timeout": timeout or NO_TIMEOUT}
        # The operator's settings count over one callback's own, and those over the manifest's.
        settled = Options(**default | self.found.options | options | self.found.overrides)
        if why := why_useless(pattern, settled):
            self.report(f"{place}: {why}")
        elif options.get("enabled", True):
            on_a_loop = inspect.iscoroutinefunction(callback) or self._starts_tasks(pattern)
            handler = self.pool.handler(function, on_a_loop)
            self.extension.subscriptions.append(Subscription(pattern, handler, settled))
            self.announce()

    def _starts_tasks(self, pattern: str) -> bool:
        """hermes-agent calls this one event on a loop, and plain functions count on that to send."""
        sources = self.found.sources
        return pattern == PreGatewayDispatch.name and (
            sources is None or any(b"asyncio" in source for source in sources.files.values())
        )

    def provide(self, sort: str, item: object, name: str = "") -> None:
        provides = self.extension.provides
        provides[sort] = [*provides.get(sort, ()), item]
        self.extension.provided_names.setdefault(sort, []).append(name or type(item).__name__)
        self.announce()

    def report(self, problem: str) -> None:
        if problem not in self.extension.problems and len(self.extension.problems) < 100:
            self.extension.problems.append(problem)
            if self.is_loaded:
                log.warning(f"[hooks] {problem}", hook=self.extension.name)

    def announce(self) -> None:
        if self.is_loaded:
            with contextlib.suppress(RuntimeError):  # The gateway has stopped.
                self.core.loop.call_soon_threadsafe(self.core.extensions.publish)

    async def run_for(self, scope: Scope, what: str, function: Callable[[], Any]) -> Any:
        """Call its code for a turn or a command, whose rights then bound whatever that code asks for."""
        with host().causes.serving(self.extension, what, scope):
            return whole_throughout(await self.pool.run(function))

    async def unload(self) -> None:
        while self.on_unload:
            await self.pool.run(self.on_unload.pop())

    def release(self) -> None:
        self.is_loaded, self.is_released = False, True
        while self.on_release:
            self.on_release.pop()()
