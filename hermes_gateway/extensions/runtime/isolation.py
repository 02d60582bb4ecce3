"""Running a hook folder in a child process, which is killed at a timeout and started again.

The child gets one call at a time, so its death costs only the call that caused it.
"""

import asyncio
import contextvars
import logging
import time
from collections import deque

import msgspec
import structlog

from hermes_gateway.compat.host_api import host
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.entry import is_startup_hook
from hermes_gateway.extensions.loaders.sources import Sources
from hermes_gateway.extensions.loaders.subscriptions import with_handler
from hermes_gateway.extensions.runtime.isolation_process import Process
from hermes_gateway.extensions.runtime.isolation_wire import Done
from hermes_gateway.hooks.call import Call, TimedOut, Unavailable, on_gateway_loop
from hermes_gateway.hooks.events import GatewayStartup
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT, Extension, ExtensionLoadError
from hermes_gateway.system.backoff import backoff

log = structlog.get_logger("hermes.hooks")

#: A child that lives this long, or handles an event, starts its back-off afresh.
HEALTHY_AFTER = 60.0


async def load_isolated(
    declared: Extension, sources: Sources, memory_mb: int, timeout: float | None
) -> Extension:
    supervisor = _Supervisor(declared, sources, memory_mb, timeout or DEFAULT_TIMEOUT)
    await supervisor.start()
    # With nothing to undo, the new version starts beside the old, which can then finish its call in peace.
    unload = supervisor.unload if supervisor.has_unload or is_startup_hook(declared) else None
    return with_handler(declared, supervisor.submit, unload=unload, release=supervisor.close)


class _Supervisor:
    def __init__(self, declared: Extension, sources: Sources, memory_mb: int, timeout: float) -> None:
        self._declared = declared
        self._sources = sources
        self._memory_mb = memory_mb
        self._timeout = timeout
        self.has_unload = False
        #: Those still here at a reload are taken back by the slot, for the next version.
        self._waiting: deque[Call] = deque()
        self._idle = asyncio.Event()
        self._idle.set()
        self._is_closed = False
        self._failures = 0
        self._resting_until = 0.0
        #: What `gateway:startup` set up dies with the child, so the next one gets the event too.
        self._startup: bytes | None = None

    async def start(self) -> None:
        self._process = await self._spawn()
        self._keeper = asyncio.create_task(self._keep_alive(), context=contextvars.Context())

    def submit(self, call: Call) -> None:
        if call.wanted and self._resting_until > time.monotonic() + 1:
            call.finish(error=TimedOut("its process keeps dying, and is not started again yet"))
            return

        def give_up() -> None:
            if self._take_back(call):
                call.finish(error=asyncio.CancelledError())

        self._waiting.append(call)
        call.take_back, call.cancel = self._take_back, give_up
        self._advance()

    def _take_back(self, call: Call) -> bool:
        if is_waiting := call in self._waiting:
            self._waiting.remove(call)
        return is_waiting

    def _advance(self) -> None:
        if self._waiting and self._idle.is_set() and not (self._is_closed or self._process.ended):
            self._idle.clear()
            on_gateway_loop(self._handle)(self._waiting.popleft())

    async def _handle(self, call: Call) -> object:
        try:
            payload = call.begin()
            # The dispatcher lets `gateway:startup` overrun, but here it would block all other calls.
            async with asyncio.timeout(self._timeout + 0.1):
                done = await self._process.request(
                    "handle", call.name, call.payload, call.wanted, child_causes.written()
                )
        finally:
            self._idle.set()
            self._advance()
        self._failures = 0
        if call.name == GatewayStartup.name and "event_id" not in payload:
            self._startup = msgspec.json.encode(payload | {"reloaded": True})
        return _outcome(done)

    async def unload(self) -> None:
        self._stop_restarting()
        await self._idle.wait()
        if not self._process.ended:
            _outcome(await self._process.request("unload"))

    def close(self) -> None:
        self._stop_restarting()
        self._process.kill()

    def _stop_restarting(self) -> None:
        self._is_closed = True
        self._keeper.cancel()

    async def _spawn(self) -> Process:
        process = Process(self._declared.name, self._memory_mb)
        try:
            done = await process.request(
                "load", self._declared, self._sources, host().core.settings.now, logging.root.level
            )
            if done.error:
                if done.trace:
                    log.error(f"[hooks] '{self._declared.name}' raised while loading", exc_info=done.cause())
                raise ExtensionLoadError(done.error)
            self.has_unload = bool(done.value)
            if self._startup:
                async with asyncio.timeout(self._timeout):
                    done = await process.request("handle", GatewayStartup.name, self._startup, False)
                if done.error:
                    log.error(
                        f"[hooks] Error in handler for 'gateway:startup': {done.error}", exc_info=done.cause()
                    )
        except BaseException as error:
            process.kill()
            if isinstance(error, Unavailable):
                raise ExtensionLoadError(f"{error} while it was loading") from None
            raise
        return process

    async def _keep_alive(self) -> None:
        name = self._declared.name
        structlog.contextvars.bind_contextvars(hook=name)
        while True:
            began = time.monotonic()
            why = await asyncio.shield(self._process.life)
            if time.monotonic() - began > HEALTHY_AFTER:
                self._failures = 0
            while self._process.ended:
                wait = backoff(self._failures, 0.25) if self._failures else 0.0
                self._failures += 1
                self._resting_until = time.monotonic() + wait
                log.warning(f"[hooks] Starting '{name}' again in {wait:.1f} s: {why}")
                # The loaded version shares this list, so `status` shows it.
                self._declared.problems.append(problem := f"it is being started again: {why}")
                try:
                    await asyncio.sleep(wait)
                    async with asyncio.timeout(DEFAULT_TIMEOUT + self._timeout):
                        self._process = await self._spawn()
                    self._advance()
                except (ExtensionLoadError, OSError) as error:
                    why = str(error) or "it took too long to start"
                finally:
                    self._declared.problems.remove(problem)


def _outcome(done: Done) -> object:
    if done.error:
        raise done.cause() or Unavailable(done.error)
    return done.value
