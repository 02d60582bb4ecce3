"""One child of an isolated hook, from its start to its end.

Requests go down as pickles. What comes up is one JSON line per report, and is never trusted further.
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

from hermes_gateway.compat.host_api import host
from hermes_gateway.extensions.runtime.isolation_wire import (
    MAX_REPORT,
    OUT_OF_MEMORY,
    Ask,
    Done,
    Record,
    Report,
)
from hermes_gateway.hooks.call import Unavailable
from hermes_gateway.system.child_process import Child
from hermes_gateway.system.pipes import hand_over
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = structlog.get_logger("hermes.hooks")

#: A child that prints or logs faster is made to wait.
LINES_A_SECOND = 2000
_CHILD = (
    "from hermes_gateway.service.logs.lean_imports import import_structlog; import_structlog(); "
    "from hermes_gateway.extensions.runtime.isolation_child import main; main()"
)
_decode = msgspec.json.Decoder(Report).decode


class Process:
    def __init__(self, name: str, memory_mb: int) -> None:
        self.ended = False
        self._name = name
        self._memory_mb = memory_mb
        self._writer: asyncio.Future[asyncio.StreamWriter] = asyncio.Future()
        self._answer: asyncio.Future[Done] = asyncio.Future()
        #: Of the call in hand, so that what the child sends is known to be caused by it.
        self._context = contextvars.Context()
        self._asked: set[asyncio.Task[None]] = set()
        self._lines = 0
        ours, theirs = socket.socketpair()
        printed, printing = os.pipe()
        try:
            ends = (theirs.fileno(), printing)
            argv = (sys.executable, "-P", "-u", "-c", _CHILD)
            child = Child((*argv, *map(str, (*ends, memory_mb)), name), env=os.environ, pass_fds=ends)
        except BaseException:
            ours.close()
            os.close(printed)
            raise
        finally:
            theirs.close()
            os.close(printing)
        self._doomed = asyncio.Event()
        #: Its result says how it ended.
        self.life = asyncio.create_task(self._live(child, ours, printed), context=contextvars.Context())

    def kill(self) -> None:
        self.ended = True
        self._doomed.set()

    async def request(self, *request: object) -> Done:
        """Cancelling it kills the child, which is the only way to stop its code."""
        self._answer, self._context = asyncio.Future(), contextvars.copy_context()
        try:
            (await asyncio.shield(self._writer)).write(pickle.dumps(request))
            waiting: list[asyncio.Future[Any]] = [self._answer, self.life]
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            self.kill()
            raise
        if not self._answer.done():
            raise Unavailable(self.life.result())
        return self._answer.result()

    async def _live(self, child: Child, channel: socket.socket, printed: int) -> str:
        structlog.contextvars.bind_contextvars(hook=self._name)
        exited = asyncio.create_task(child.wait(None))
        reports, writer = await asyncio.open_unix_connection(sock=channel, limit=MAX_REPORT)
        self._writer.set_result(writer)
        prints = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(prints), hand_over(printed, "r")
        )
        readers = [asyncio.create_task(self._read(reports, writer)), asyncio.create_task(self._log(prints))]
        doomed = asyncio.create_task(self._doomed.wait())
        try:
            await asyncio.wait([exited, doomed], return_when=asyncio.FIRST_COMPLETED)
            self.ended = True
            why = self._explain(exited.result().code, child) if exited.done() else "its process was killed"
            exited.cancel()
            # Its last words, such as the stack at a segfault. What it forked may keep the pipes open.
            await asyncio.wait([exited, *readers], timeout=0.5)
            return why
        finally:
            for task in (exited, doomed, *readers):
                task.cancel()
            writer.transport.abort()
            pipe.close()

    def _explain(self, code: int, child: Child) -> str:
        if code == OUT_OF_MEMORY:
            return f"its process needed more than its {self._memory_mb} MB (`memory_mb` in HOOK.yaml)"
        if code - 128 in tuple(signal.Signals):
            return f"its process died of {signal.Signals(code - 128).name}"
        return f"its process exited with {code} {child.stderr.text()[-400:]}".strip()

    async def _read(self, reports: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while (line := await reports.readline()).endswith(b"\n"):
                report = _decode(line)
                if isinstance(report, Record):
                    logging.getLogger(report.logger).log(report.level, "%s", report.text)
                    await self._pace(1 + len(line) // 200)
                elif isinstance(report, Ask):
                    task = asyncio.create_task(_serve(report, writer), context=self._context.copy())
                    self._asked.add(task)
                    task.add_done_callback(self._asked.discard)
                elif not self._answer.done():
                    self._answer.set_result(report)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            log.error(f"[hooks] Cannot read what the process of '{self._name}' sent: {error}")
            self.kill()
        except ConnectionError:
            return  # It has died, which `_live` reports.

    async def _log(self, prints: asyncio.StreamReader) -> None:
        rest = b""
        while chunk := await prints.read(4096):
            *lines, rest = (rest + chunk).split(b"\n")
            if len(rest) > 1 << 15:
                lines, rest = [*lines, rest], b""
            for line in filter(bytes.strip, lines):
                logging.getLogger("print").info("%s", line.decode(errors="replace").rstrip())
                await self._pace(1 + len(line) // 200)
        if rest:
            logging.getLogger("print").info("%s", rest.decode(errors="replace"))

    async def _pace(self, lines: int) -> None:
        self._lines += lines
        if self._lines >= 50:
            pause, self._lines = self._lines / LINES_A_SECOND, 0
            await asyncio.sleep(pause)


async def _serve(ask: Ask, writer: asyncio.StreamWriter) -> None:
    messenger = host().core.messenger
    answer: object
    try:
        answer = await (messenger.targets() if ask.send is None else messenger.send(*ask.send))
    except Exception as error:
        # The hook is waiting, and it is the one to be told.
        answer = Undeliverable(str(error))
    with contextlib.suppress(ConnectionError, RuntimeError):  # It has died meanwhile.
        writer.write(pickle.dumps(("answer", ask.id, answer)))
