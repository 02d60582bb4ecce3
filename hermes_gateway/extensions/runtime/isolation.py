"""Run a hook folder in a child process, which is killed at a timeout and started again.

The child gets one call at a time, so its death costs only the call that caused it.
"""

import asyncio
import contextvars
import logging
import time
from collections import deque

import msgspec
import structlog

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.entry import is_startup_hook
from hermes_gateway.extensions.loaders.sources import Sources
from hermes_gateway.extensions.loaders.subscriptions import with_handler
from hermes_gateway.extensions.runtime.isolation_process import HookProcess, ProcessSetup
from hermes_gateway.extensions.runtime.isolation_wire import Done
from hermes_gateway.hooks.call import Call, TimedOut, Unavailable, on_gateway_loop
from hermes_gateway.hooks.events import GatewayStartup
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT, Extension, ExtensionLoadError
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.hooks")

#: A child that lives this long, or handles an event, starts its back-off afresh.
HEALTHY_AFTER = 60.0


class Supervisor:
    """Feeds calls to the process of one version of an isolated hook, and restarts the process if it dies."""

    def __init__(
        self,
        declared: Extension,
        sources: Sources,
        settings: LiveSettings,
        setup: ProcessSetup,
        timeout: float,
    ) -> None:
        self._declared = declared
        self._sources = sources
        self._settings = settings
        self._setup = setup
        self._timeout = timeout
        self._has_unload = False
        #: Calls that have not started. At a reload the slot takes them back, for the next version.
        self._waiting: deque[Call] = deque()
        self._idle = asyncio.Event()
        self._idle.set()
        self._is_closed = False
        self._failures = 0
        self._restart_at = 0.0
        #: What `gateway:startup` set up dies with the child, so the next one gets the event too.
        self._startup_payload: bytes | None = None

    async def start(self) -> Extension:
        """Start the process, load the hook in it, and return the loaded version."""
        self._process = await self._spawn()
        self._restarter = start_task(
            self._keep_alive(), context=contextvars.Context(), hook=self._declared.name
        )
        # With nothing to undo, the next version starts beside this one, which can then finish its call.
        unload = self._unload if self._has_unload or is_startup_hook(self._declared) else None
        return with_handler(self._declared, self._submit, unload=unload, release=self._close)

    def _submit(self, call: Call) -> None:
        if call.needs_result and self._restart_at > time.monotonic() + 1:
            call.finish(error=TimedOut("its process keeps dying, and is not started again yet"))
            return

        def give_up() -> None:
            if self._take_back(call):
                call.finish(error=asyncio.CancelledError())

        self._waiting.append(call)
        call.take_back, call.cancel = self._take_back, give_up
        self._start_next_call()

    def _take_back(self, call: Call) -> bool:
        if is_waiting := call in self._waiting:
            self._waiting.remove(call)
        return is_waiting

    def _start_next_call(self) -> None:
        if self._waiting and self._idle.is_set() and not (self._is_closed or self._process.ended):
            self._idle.clear()
            on_gateway_loop(self._handle)(self._waiting.popleft())

    async def _handle(self, call: Call) -> object:
        try:
            payload = call.begin()
            # The dispatcher lets `gateway:startup` overrun, but here it would block all other calls.
            async with asyncio.timeout(self._timeout + 0.1):
                done = await self._process.request(
                    "handle", call.name, call.payload, call.needs_result, child_causes.current_chain_text()
                )
        finally:
            self._idle.set()
            self._start_next_call()
        self._failures = 0
        if call.name == GatewayStartup.name and "event_id" not in payload:
            self._startup_payload = msgspec.json.encode(payload | {"reloaded": True})
        return _value_of(done)

    async def _unload(self) -> None:
        self._stop_restarting()
        await self._idle.wait()
        if not self._process.ended:
            _value_of(await self._process.request("unload"))

    def _close(self) -> None:
        self._stop_restarting()
        self._process.kill()

    def _stop_restarting(self) -> None:
        self._is_closed = True
        self._restarter.cancel()

    async def _spawn(self) -> HookProcess:
        process = HookProcess(self._declared.name, self._setup)
        try:
            done = await process.request(
                "load", self._declared, self._sources, self._settings.now, logging.root.level
            )
            if done.error:
                if done.trace:
                    log.error(
                        f"[hooks] '{self._declared.name}' raised while loading", exc_info=done.exception()
                    )
                raise ExtensionLoadError(done.error)
            self._has_unload = bool(done.value)
            if self._startup_payload:
                async with asyncio.timeout(self._timeout):
                    done = await process.request("handle", GatewayStartup.name, self._startup_payload, False)
                if done.error:
                    log.error(
                        f"[hooks] Error in handler for 'gateway:startup': {done.error}",
                        exc_info=done.exception(),
                    )
        except BaseException as error:
            process.kill()
            if isinstance(error, Unavailable):
                raise ExtensionLoadError(f"{error} while it was loading") from None
            raise
        return process

    async def _keep_alive(self) -> None:
        name = self._declared.name
        while True:
            began = time.monotonic()
            why = await asyncio.shield(self._process.ending)
            if time.monotonic() - began > HEALTHY_AFTER:
                self._failures = 0
            while self._process.ended:
                wait = backoff(self._failures, 0.25) if self._failures else 0.0
                self._failures += 1
                self._restart_at = time.monotonic() + wait
                log.warning(f"[hooks] Starting '{name}' again in {wait:.1f} s: {why}")
                # The loaded version shares this list, so `status` shows it.
                self._declared.problems.append(problem := f"it is being started again: {why}")
                try:
                    await asyncio.sleep(wait)
                    async with asyncio.timeout(DEFAULT_TIMEOUT + self._timeout):
                        self._process = await self._spawn()
                    self._start_next_call()
                except (ExtensionLoadError, OSError) as error:
                    why = str(error) or "it took too long to start"
                finally:
                    self._declared.problems.remove(problem)


def _value_of(done: Done) -> object:
    if done.error:
        raise done.exception() or Unavailable(done.error)
    return done.value
