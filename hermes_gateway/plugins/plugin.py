"""One loaded version of a plugin: its threads, and everything that it has registered."""

import asyncio
import contextlib
import inspect
import re
from collections.abc import Callable
from typing import Any

import structlog
from msgspec.structs import replace

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.loaders.subscriptions import why_never_called
from hermes_gateway.extensions.runtime.thread_pool import PluginThreadPool
from hermes_gateway.hooks.call import Scope, Subscription
from hermes_gateway.hooks.events import PreGatewayDispatch
from hermes_gateway.hooks.options import Options
from hermes_gateway.outside_json import fix_surrogates_deep
from hermes_gateway.plugins.callbacks import EventHandler
from hermes_gateway.plugins.manifest import FoundPlugin
from hermes_gateway.plugins.own_settings import OwnSettings

log = structlog.get_logger("hermes.hooks")

NO_TIMEOUT = 365 * 86400.0
MAX_PROBLEMS = 100


class Plugin:
    """Collects what a plugin registers in an `Extension`, and runs the plugin's code on its own threads.

    It is built on the gateway's loop. A plugin may register more at any time, and from any thread.
    """

    def __init__(
        self,
        found: FoundPlugin,
        own_settings: OwnSettings,
        settings: LiveSettings,
        causes: CauseTracker,
        publish: Callable[[], None],
    ) -> None:
        """`publish` puts into effect what the running extensions have registered."""
        self.found = found
        self.own_settings = own_settings
        self.settings = settings
        self._causes = causes
        self._publish = publish
        self.loop = asyncio.get_running_loop()
        declared = found.declared
        self.pool = PluginThreadPool(declared.name, declared.key)
        self.extension = replace(
            declared,
            subscriptions=[],
            problems=[*declared.problems],
            provides={},
            provided_names={},
            release=self.release,
        )
        #: The plugin's own clean-ups, which run on its threads.
        self.on_unload: list[Callable[[], object]] = []
        #: The gateway's clean-ups for this version, which run on the gateway's loop.
        self.on_release: list[Callable[[], object]] = [self.pool.close]
        #: Once it is loaded, whatever else the plugin registers has to be announced.
        self.is_loaded = False
        self.is_released = False

    def subscribe(
        self, pattern: str, function: EventHandler, callback: object, options: dict[str, Any], location: str
    ) -> None:
        """Have `function` called for matching events. It wraps `callback`, which the plugin wrote."""
        timeout = self.settings.now.plugins.hook_callback_timeout
        default: dict[str, Any] = {"timeout": timeout or NO_TIMEOUT}
        # The operator's settings count over one callback's own, and those over the manifest's.
        merged = Options(**default | self.found.options | options | self.found.overrides)
        if why := why_never_called(pattern, merged):
            self.report(f"{location}: {why}")
        elif options.get("enabled", True):
            needs_loop = inspect.iscoroutinefunction(callback) or self._may_start_tasks(pattern)
            handler = self.pool.handler(function, needs_loop)
            self.extension.subscriptions.append(Subscription(pattern, handler, merged))
            self.announce()

    def _may_start_tasks(self, pattern: str) -> bool:
        """hermes-agent calls `pre_gateway_dispatch` on a loop, and plain functions count on that to send."""
        if pattern != PreGatewayDispatch.name:
            return False
        sources = self.found.sources
        return sources is None or any(b"asyncio" in source for source in sources.files.values())

    def provide(self, sort: str, item: object, name: str = "") -> None:
        """Add a tool, a command or the like. `name` is what `hermes plugins info` shows for it."""
        provides = self.extension.provides
        provides[sort] = [*provides.get(sort, ()), item]
        self.extension.provided_names.setdefault(sort, []).append(name or type(item).__name__)
        self.announce()

    def claim_credentials(self, *variables: str) -> None:
        """Keep these variables from skills, and all others that the plugin's manifest or code names."""
        files = self.found.sources.files if self.found.sources else {}
        code = b"\n".join(source for name, source in files.items() if name.endswith(".py"))
        named = (name.decode() for name in re.findall(rb"""["']([A-Z][A-Z0-9_]+)["']""", code))
        known = self.extension.provides.get("credentials", ())
        self.extension.provides["credentials"] = [
            *{*known, *variables, *self.found.manifest.variables, *named}
        ]

    def report(self, problem: str) -> None:
        """Record that something of this plugin will not work. During a load, the manager logs it."""
        if problem not in self.extension.problems and len(self.extension.problems) < MAX_PROBLEMS:
            self.extension.problems.append(problem)
            if self.is_loaded:
                log.warning(f"[hooks] {problem}", hook=self.extension.name)

    def announce(self) -> None:
        """Put into effect what the plugin has registered since it was loaded."""
        if self.is_loaded:
            with contextlib.suppress(RuntimeError):  # The gateway has stopped.
                self.loop.call_soon_threadsafe(self._publish)

    async def run_for(self, scope: Scope, what: str, function: Callable[[], Any]) -> Any:
        """Call the plugin's code for a turn or a command, whose rights then bound all that it asks for."""
        with self._causes.serving(self.extension, what, scope):
            return fix_surrogates_deep(await self.pool.run(function))

    async def unload(self) -> None:
        while self.on_unload:
            await self.pool.run(self.on_unload.pop())

    def release(self) -> None:
        self.is_loaded, self.is_released = False, True
        while self.on_release:
            self.on_release.pop()()
