"""A thread with an event loop of its own, where one extension's code can block without harm."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import io
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import structlog

from hermes_gateway.hooks.call import Call
from hermes_gateway.hooks.extension import Handler

log = structlog.get_logger("hermes.hooks")


class LoopThread:
    def __init__(self, name: str) -> None:
        self._name = name
        self._loop = asyncio.SelectorEventLoop()
        self._loop.set_exception_handler(self._report)
        self._closed = False
        self._jobs: set[asyncio.Task[None]] = set()
        # Waking the loop through a pipe takes a third less time for each call than `call_soon_threadsafe`.
        self._calls: OrderedDict[Call, Callable[[str, dict[str, Any]], object]] = OrderedDict()
        self._rung, bell = os.pipe()
        os.set_blocking(bell, False)
        self._bell = io.FileIO(bell, "w")
        contextvars.Context().run(self._loop.add_reader, self._rung, self._run_calls)
        threading.Thread(target=self._serve, name=f"lane:{name}", daemon=True).start()

    def handler(self, function: Callable[[str, dict[str, Any]], object]) -> Handler:
        def take_back(call: Call) -> object:
            return self._calls.pop(call, None) is not None

        def start(call: Call) -> None:
            self._calls[call], call.take_back = function, take_back
            self._bell.write(b"!")

        return start

    async def run(self, function: Callable[[], Any]) -> Any:
        """Call a sync or async function on the lane, from any loop. Cancelling only stops the waiting."""
        result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        result.set_running_or_notify_cancel()

        async def job() -> None:
            structlog.contextvars.bind_contextvars(hook=self._name)
            try:
                value = function()
                result.set_result(await value if inspect.isawaitable(value) else value)
            except Exception as error:
                result.set_exception(error)
            except BaseException as error:
                # As it is, a SystemExit would end the gateway's loop as well.
                result.set_exception(RuntimeError(f"it raised {error!r}"))

        def start() -> None:
            task = self._loop.create_task(job())
            self._jobs.add(task)
            task.add_done_callback(self._jobs.discard)

        self._loop.call_soon_threadsafe(start)
        return await asyncio.wrap_future(result)

    def close(self) -> None:
        """Its tasks are cancelled and its thread ends, as soon as the code on it lets go."""

        def stop() -> None:
            self._closed = True
            self._loop.stop()

        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(stop, context=contextvars.Context())
        self._bell.close()

    def _run_calls(self) -> None:
        # One call for each byte, and one byte at a time, so that the hook's own tasks get their turn.
        if os.read(self._rung, 1):
            try:
                call, function = self._calls.popitem(last=False)
            except KeyError:  # It was taken back.
                return
            call.context.run(call.run, function)
        else:
            self._loop.remove_reader(self._rung)

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        structlog.contextvars.bind_contextvars(hook=self._name)
        while not self._closed:
            # A hook's `sys.exit()` or `loop.stop()` must not leave it deaf.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=5))
        self._loop.close()
        os.close(self._rung)

    def _report(self, _loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
        error = details.get("exception")
        log.error(
            f"[hooks] Error in a background task: {error or details['message']}",
            hook=self._name,
            exc_info=error,
        )
