"""The threads on which one plugin's code runs. No plugin that hangs can starve another."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import structlog

from hermes_gateway.extensions.cause_tracker import blocked_extensions
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.hooks.call import Call, Handler

MAX_THREADS = 32
IDLE_SECONDS = 10.0


class _Threads:
    """Threads that start when there is work and end when idle. Unlike an executor's, none delays exit."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._count = self._unfinished = 0

    def submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._unfinished += 1
            is_needed = self._count < min(self._unfinished, MAX_THREADS)
            if is_needed:
                self._count += 1
        self._jobs.put(job)
        if is_needed:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def dismiss_idle(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                job = None
            if job:
                job()
            with self._lock:
                if job:
                    self._unfinished -= 1
                elif self._count > self._unfinished:
                    self._count -= 1
                    return


class PluginThreadPool:
    """Runs a plugin's plain functions on worker threads, and its coroutines on one loop of its own."""

    def __init__(self, name: str, key: str = "") -> None:
        self._name = name
        self._key = key
        # The two are kept apart so that a plugin's long tools do not starve its own guards.
        self._hooks = _Threads(f"plugin:{name}")
        self._others = _Threads(f"plugin:{name}")
        self._loop_thread: LoopThread | None = None
        self._lock = threading.Lock()
        self._running = 0
        self._closed = False

    def handler(self, function: Callable[[str, dict[str, Any]], object], is_async: bool) -> Handler:
        """Return a handler that calls `function` on one of these threads."""

        def blocking(name: str, payload: dict[str, Any]) -> object:
            value = function(name, payload)
            if value is None or not inspect.isawaitable(value):
                return value
            return asyncio.run(self._awaited(value))

        def start(call: Call) -> None:
            if is_async and self._key not in call.context.get(blocked_extensions, ()):
                self._loop().handler(function)(call)
            else:
                self._hooks.submit(partial(call.context.run, call.run, blocking))

        return start

    async def run(self, function: Callable[[], Any]) -> Any:
        """Call a sync or async function, from the gateway's loop. Cancelling does not stop it once begun."""
        result: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def job() -> None:
            if not result.set_running_or_notify_cancel():
                return
            structlog.contextvars.bind_contextvars(hook=self._name)
            try:
                value = function()
                if inspect.isawaitable(value) and self._key in blocked_extensions.get():
                    value = asyncio.run(self._awaited(value))
                result.set_result(value)
            except BaseException as error:
                # Passed on unchanged, SystemExit would end the gateway's loop, and StopIteration be lost.
                is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
                result.set_exception(error if is_plain else RuntimeError(f"it raised {error!r}"))

        self._running += 1
        try:
            self._others.submit(partial(contextvars.copy_context().run, job))
            value = await asyncio.wrap_future(result)
            return await self._awaited(value) if inspect.isawaitable(value) else value
        finally:
            self._running -= 1
            if self._closed:
                self.close()

    def dismiss_idle(self) -> None:
        self._hooks.dismiss_idle()
        self._others.dismiss_idle()

    def close(self) -> None:
        """End the threads once they are idle. A turn that began with this version can still use its tools."""
        self._closed = True
        if not self._running:
            self.dismiss_idle()
            with self._lock:
                loop_thread, self._loop_thread = self._loop_thread, None
            if loop_thread:
                loop_thread.close()

    async def _awaited(self, value: Awaitable[Any]) -> Any:
        """Await `value` on the plugin's loop, or here if that loop is blocked on this very work."""
        return await (value if self._key in blocked_extensions.get() else self._loop().run(lambda: value))

    def _loop(self) -> LoopThread:
        """Return the one loop of all the plugin's coroutines, on which they can share clients and locks."""
        with self._lock:
            self._loop_thread = self._loop_thread or LoopThread(self._name)
            return self._loop_thread
