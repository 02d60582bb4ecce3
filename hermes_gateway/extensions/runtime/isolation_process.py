"""The gateway's side of one process of an isolated hook, from its start to its end.

Requests go to the child as pickles. The child is not trusted, so it answers in lines of JSON.
"""

import asyncio
import contextlib
import contextvars
import logging
import os
import pickle
import signal
import socket
import sys
from typing import Any

import msgspec
import structlog

from hermes_gateway.extensions.runtime.isolation_wire import (
    MAX_REPORT,
    OUT_OF_MEMORY,
    Done,
    LogLine,
    MessengerRequest,
    Report,
)
from hermes_gateway.extensions.sender import Sender
from hermes_gateway.hooks.call import Unavailable
from hermes_gateway.system.child_process import Child
from hermes_gateway.system.pipes import pipe_for_loop
from hermes_gateway.system.tasks import TaskSet, start_task
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = structlog.get_logger("hermes.hooks")

#: A child that prints or logs faster is made to wait.
LINES_A_SECOND = 2000
_decode = msgspec.json.Decoder(Report).decode


class ProcessSetup(msgspec.Struct, frozen=True):
    #: Python code that ends by calling `isolation_child.serve`.
    program: str
    memory_mb: int
    #: Sends the messages that the hook asks to send.
    messenger: Sender


class HookProcess:
    """Starts the child, makes one request of it at a time, and passes on what it logs, prints and sends."""

    def __init__(self, name: str, setup: ProcessSetup) -> None:
        self.ended = False
        self._name = name
        self._setup = setup
        self._writer: asyncio.Future[asyncio.StreamWriter] = asyncio.Future()
        self._answer: asyncio.Future[Done] = asyncio.Future()
        #: The context of the current request, which is taken to be the cause of what the child sends.
        self._context = contextvars.Context()
        self._messenger_tasks = TaskSet()
        self._lines = 0
        ours, theirs = socket.socketpair()
        printed, printing = os.pipe()
        try:
            ends = (theirs.fileno(), printing)
            arguments = (*map(str, ends), str(setup.memory_mb), name)
            child = Child(
                (sys.executable, "-P", "-u", "-c", setup.program, *arguments), env=os.environ, pass_fds=ends
            )
        except BaseException:
            ours.close()
            os.close(printed)
            raise
        finally:
            theirs.close()
            os.close(printing)
        self._kill_requested = asyncio.Event()
        #: Done when the child has ended. Its result says how.
        self.ending = start_task(self._watch(child, ours, printed), context=contextvars.Context(), hook=name)

    def kill(self) -> None:
        self.ended = True
        self._kill_requested.set()

    async def request(self, *request: object) -> Done:
        """Send a method's name and arguments, and return the answer. Raises `Unavailable` if the child dies.

        Cancelling this kills the child, which is the only way to stop its code.
        """
        self._answer, self._context = asyncio.Future(), contextvars.copy_context()
        try:
            (await asyncio.shield(self._writer)).write(pickle.dumps(request))
            waiting: list[asyncio.Future[Any]] = [self._answer, self.ending]
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            self.kill()
            raise
        if not self._answer.done():
            raise Unavailable(self.ending.result())
        return self._answer.result()

    async def _watch(self, child: Child, channel: socket.socket, printed: int) -> str:
        exited = start_task(child.wait(None))
        reports, writer = await asyncio.open_unix_connection(sock=channel, limit=MAX_REPORT)
        self._writer.set_result(writer)
        prints = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(prints), pipe_for_loop(printed, "r")
        )
        readers = [start_task(self._read_reports(reports, writer)), start_task(self._log_printed(prints))]
        killed = start_task(self._kill_requested.wait())
        try:
            await asyncio.wait([exited, killed], return_when=asyncio.FIRST_COMPLETED)
            self.ended = True
            why = self._explain(exited.result().code, child) if exited.done() else "its process was killed"
            exited.cancel()
            # Its last output may be the stack at a segfault. What it forked may keep the pipes open.
            await asyncio.wait([exited, *readers], timeout=0.5)
            return why
        finally:
            for task in (exited, killed, *readers):
                task.cancel()
            writer.transport.abort()
            pipe.close()

    def _explain(self, code: int, child: Child) -> str:
        if code == OUT_OF_MEMORY:
            return f"its process needed more than its {self._setup.memory_mb} MB (`memory_mb` in HOOK.yaml)"
        if code - 128 in tuple(signal.Signals):
            return f"its process died of {signal.Signals(code - 128).name}"
        return f"its process exited with {code} {child.stderr.text()[-400:]}".strip()

    async def _read_reports(self, reports: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while (line := await reports.readline()).endswith(b"\n"):
                report = _decode(line)
                if isinstance(report, LogLine):
                    logging.getLogger(report.logger).log(report.level, "%s", report.text)
                    await self._throttle(1 + len(line) // 200)
                elif isinstance(report, MessengerRequest):
                    self._messenger_tasks.start(self._serve(report, writer), context=self._context.copy())
                elif not self._answer.done():
                    self._answer.set_result(report)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            log.error(f"[hooks] Cannot read what the process of '{self._name}' sent: {error}")
            self.kill()
        except ConnectionError:
            return  # It has died, which `_watch` reports.

    async def _log_printed(self, prints: asyncio.StreamReader) -> None:
        rest = b""
        while chunk := await prints.read(4096):
            *lines, rest = (rest + chunk).split(b"\n")
            if len(rest) > 1 << 15:
                lines, rest = [*lines, rest], b""
            for line in filter(bytes.strip, lines):
                logging.getLogger("print").info("%s", line.decode(errors="replace").rstrip())
                await self._throttle(1 + len(line) // 200)
        if rest:
            logging.getLogger("print").info("%s", rest.decode(errors="replace"))

    async def _throttle(self, lines: int) -> None:
        self._lines += lines
        if self._lines >= 50:
            pause, self._lines = self._lines / LINES_A_SECOND, 0
            await asyncio.sleep(pause)

    async def _serve(self, request: MessengerRequest, writer: asyncio.StreamWriter) -> None:
        messenger = self._setup.messenger
        answer: object
        try:
            answer = await (messenger.targets() if request.send is None else messenger.send(*request.send))
        except Exception as error:
            # The hook is waiting, and it is the one to be told.
            answer = Undeliverable(str(error))
        with contextlib.suppress(ConnectionError, RuntimeError):  # It has died meanwhile.
            writer.write(pickle.dumps(("answer", request.id, answer)))
