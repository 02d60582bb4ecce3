"""The child's side of an isolated hook. The hook runs on a `LoopThread`, as it would in the gateway."""

import asyncio
import concurrent.futures
import contextlib
import faulthandler
import functools
import itertools
import logging
import os
import pickle
import resource
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.loaders import load_errors
from hermes_gateway.extensions.loaders.folders import handle_of, package_of
from hermes_gateway.extensions.loaders.sources import Sources
from hermes_gateway.extensions.runtime.isolation_wire import (
    MAX_REPORT,
    OUT_OF_MEMORY,
    Done,
    LogLine,
    MessengerRequest,
    Report,
)
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.hooks.extension import Extension, ExtensionLoadError

#: Of a log record, an error or a traceback, only this many characters at the end are passed on.
MAX_TEXT = 100_000


class GatewayChannel(logging.Handler):
    """Carries log records, results and messages to the gateway. Any thread may use it."""

    def __init__(self, channel: socket.socket) -> None:
        super().__init__()
        self._channel = channel
        self._sending = threading.Lock()
        self._ids = itertools.count()
        self.pending: dict[int, concurrent.futures.Future[Any]] = {}

    def report(self, report: Report) -> None:
        line = outside_json.encode(report) + b"\n"
        if len(line) > MAX_REPORT:
            raise ValueError(f"it is over {MAX_REPORT >> 20} MB")
        with self._sending:
            self._channel.sendall(line)

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and isinstance(record.exc_info[1], MemoryError):
            os._exit(OUT_OF_MEMORY)
        try:
            self.report(LogLine(record.levelno, record.name, self.format(record)[-MAX_TEXT:]))
        except Exception:
            self.handleError(record)

    async def send(self, target: str, text: str, origin: str) -> Any:
        return await self._ask((target, text, origin))

    async def targets(self) -> Any:
        return await self._ask(None)

    async def _ask(self, send: tuple[str, str, str] | None) -> Any:
        request = MessengerRequest(next(self._ids), send)
        answer = self.pending[request.id] = concurrent.futures.Future[Any]()
        answer.set_running_or_notify_cancel()
        self.report(request)
        if isinstance(value := await asyncio.wrap_future(answer), Exception):
            raise value
        return value


#: Makes the host imports available, given the settings and the means to send messages.
InstallHost = Callable[[LiveSettings, GatewayChannel], None]


class _Hook:
    """The loaded hook. Each public method is a request that the gateway can make."""

    def __init__(self, name: str, gateway: GatewayChannel, install_host: InstallHost) -> None:
        self._install_host = install_host
        self._loop_thread = LoopThread(name)
        self._gateway = gateway
        self._globals: dict[str, Any] = {}

    async def load(self, declared: Extension, sources: Sources, settings: Settings, level: int) -> None:
        logging.basicConfig(level=level, format="%(message)s", handlers=[self._gateway])
        structlog.configure(processors=[_as_record], logger_factory=structlog.stdlib.LoggerFactory())
        self._install_host(LiveSettings(settings), self._gateway)

        def load() -> bool:
            module = package_of(declared, sources).load()
            self._handle, self._globals = handle_of(module), vars(module)
            return callable(self._globals.get("unload"))

        await self._run(load, True, functools.partial(load_errors.explain, declared))

    async def handle(self, event: str, payload: bytes, needs_result: bool, caused_by: str = "") -> None:
        # It has one call at a time, so the whole process can carry that call's causes.
        child_causes.set_process_chain(caused_by)
        await self._run(functools.partial(self._handle, event, msgspec.json.decode(payload)), needs_result)
        child_causes.set_process_chain("")

    async def unload(self) -> None:
        await self._run(self._globals.get("unload", lambda: None), False)

    async def answer(self, request_id: int, value: object) -> None:
        self._gateway.pending.pop(request_id).set_result(value)

    async def _run(
        self, work: Callable[[], Any], needs_result: bool, explain: Callable[[Exception], str] = str
    ) -> None:
        try:
            value = await self._loop_thread.run(work)
        except MemoryError:
            os._exit(OUT_OF_MEMORY)
        except Exception as error:
            trace = (
                ""
                if isinstance(error, ExtensionLoadError)
                else "".join(traceback.format_exception(error)).rstrip()
            )
            text = explain(error) or type(error).__name__
            self._gateway.report(Done(error=text[-MAX_TEXT:], trace=trace[-MAX_TEXT:]))
            return
        try:
            self._gateway.report(Done(value if needs_result else None))
        except (TypeError, ValueError, RecursionError) as error:
            self._gateway.report(Done(error=f"what it returned cannot be passed on as JSON: {error}"))


def _as_record(_logger: object, _method: str, fields: Any) -> Any:
    text, error = fields.pop("event", ""), fields.pop("exc_info", None)
    details = (f"{key}={value}" for key, value in fields.items() if key != "hook")
    return (" ".join([str(text), *details]),), {"exc_info": error}


async def _serve(channel: socket.socket, name: str, install_host: InstallHost) -> None:
    hook, loop = _Hook(name, GatewayChannel(channel), install_host), asyncio.get_running_loop()

    def end_if_failed(request: concurrent.futures.Future[None]) -> None:
        """Exit if no answer is coming, so that the gateway need not wait for the timeout."""
        if error := request.exception():
            if not isinstance(error, MemoryError):
                traceback.print_exception(error)
            os._exit(OUT_OF_MEMORY if isinstance(error, MemoryError) else 1)

    def listen() -> None:
        requests = channel.makefile("rb")
        try:
            while True:
                method, *arguments = pickle.load(requests)
                request = asyncio.run_coroutine_threadsafe(getattr(hook, method)(*arguments), loop)
                request.add_done_callback(end_if_failed)
        except MemoryError:
            os._exit(OUT_OF_MEMORY)
        finally:
            os._exit(1)

    threading.Thread(target=listen, name="requests", daemon=True).start()
    await asyncio.Event().wait()


def serve(install_host: InstallHost) -> None:
    """Serve the gateway's requests until it hangs up. `HookProcess` gives the command line."""
    descriptor, printing, memory_mb = map(int, sys.argv[1:4])
    os.set_inheritable(descriptor, False)
    os.dup2(printing, 1)
    os.dup2(printing, 2)
    os.close(printing)
    faulthandler.enable()
    with contextlib.suppress(ValueError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb << 20, memory_mb << 20))
    # Each thread's stack counts against that limit in full.
    threading.stack_size(2 << 20)
    asyncio.run(_serve(socket.socket(fileno=descriptor), sys.argv[4], install_host))
