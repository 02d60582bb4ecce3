"""Run a child process within limits of time and memory.

A timeout, a cancellation or the gateway's death, even by SIGKILL, kills the child's whole tree.
What a child leaves behind when it ends by itself, as with `nohup job &`, is not waited for or killed.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from hermes_gateway.system import process_tree
from hermes_gateway.system.uncancellable import end_of

TIMED_OUT = 124
#: A Python that starts quickly, and takes nothing from the environment or from installed packages.
BARE_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8")
#: The most that a pipe can hold, so one read empties it.
_PIPE_BYTES = 1 << 20
_SHORTEST_EXTENSION = 0.01


class Output:
    """Keeps the start and the end of a stream, `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._half = (limit + 1) // 2
        self._kept = bytearray()
        self.size = 0
        self.newlines = 0

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.newlines += chunk.count(b"\n")
        self._kept += chunk
        del self._kept[self._half : -self._half]

    @property
    def truncated(self) -> bool:
        return self.size > len(self._kept)

    def text(self) -> str:
        """Return what was kept, with a line that says how much is missing in between."""
        if not self.truncated:
            return self._kept.decode(errors="replace")
        head, tail = self.ends()
        gap = b"\n[... %d bytes left out ...]\n" % (self.size - len(head) - len(tail))
        return (head + gap + tail).decode(errors="replace")

    def ends(self) -> tuple[bytes, bytes]:
        """Return what was kept before the gap, and after it. Without a gap, the first is all."""
        if not self.truncated:
            return bytes(self._kept), b""
        head, tail = bytes(self._kept[: self._half]), bytes(self._kept[self._half :])
        # Cut between lines where there are any: half of a secret would escape masking.
        return head.rpartition(b"\n")[0] or head, tail.partition(b"\n")[2] or tail


@dataclass(frozen=True, slots=True)
class Finished:
    """How a process ended, and what it printed."""

    #: The exit code as a shell reports it: 124 after a timeout, and 128 + N after signal N.
    code: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool


class _Watchdog:
    """A small shell that keeps the list of running trees, and kills them when our end of its pipe closes."""

    _SCRIPT = """trap '' HUP INT TERM; live=' '
        while read -r sign tree; do case $sign$live in
            +*) live="$live$tree ";;
            -*" $tree "*) live="${live%% $tree *} ${live#* $tree }";;
        esac; done
        [ "$live" = ' ' ] || exec "$@" $live"""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def send(self, line: str) -> None:
        """Add a tree with `+ PID:MARK`, or remove it with `- PID:MARK`. The shell is started if need be."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                killer = (*BARE_PYTHON, process_tree.__file__)
                self._process = subprocess.Popen(
                    ("/bin/sh", "-c", self._SCRIPT, "hermes-warden", *killer),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={},
                    start_new_session=True,
                )
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError):
                os.write(self._process.stdin.fileno(), f"{line}\n".encode())


_watchdog = _Watchdog()


class Child:
    """A started process, whose `wait` must be awaited. Raises OSError when it cannot be started."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | str | None = None,
        stdin: bytes | Future[bytes] | None = None,
        merge_stderr: bool = False,
        max_bytes: int = 1 << 20,
        pass_fds: Sequence[int] = (),
        stdio: tuple[int, int] | None = None,
        excused: Callable[[], float] = lambda: 0,
    ) -> None:
        """A future `stdin` must get a result before `wait`. `stdio` are a server's input and output.

        Whatever a server has started is killed when it ends, even if it ends by itself.
        `excused` is as in `wait`, and the two add up.
        """
        self._excused = excused
        self._is_server = stdio is not None
        source, sink = stdio or (subprocess.DEVNULL if stdin is None else subprocess.PIPE, subprocess.PIPE)
        self.stdout, self.stderr = Output(max_bytes), Output(max_bytes)
        self._mark = os.urandom(8).hex()
        # It runs before its id is known. Until then, the watchdog goes by the mark alone.
        _watchdog.send(f"+ :{self._mark}")
        try:
            # The loop's own subprocesses will not do: uvloop forks the whole gateway for them, and gives
            # them sockets, on which `> /dev/stderr` fails.
            self._process = process = subprocess.Popen(
                argv,
                env={**env, process_tree.MARK: self._mark},
                cwd=cwd,
                stdin=source,
                stdout=sink,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                start_new_session=True,
                pass_fds=pass_fds,
            )
            self.pid = process.pid
            _watchdog.send(f"+ {self.pid}:{self._mark}")
        finally:
            _watchdog.send(f"- :{self._mark}")
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        pipes = ((process.stdout, self.stdout), (process.stderr, self.stderr))
        self._pipes = [(pipe, output) for pipe, output in pipes if pipe]
        for pipe, output in self._pipes:
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._read, pipe.fileno(), output, 1 << 16)
        threading.Thread(target=self._feed_and_reap, args=(stdin,), name="child", daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def wait(self, timeout: float | None, excused: Callable[[], float] = lambda: 0) -> Finished:
        """Wait for the process to end. The timeout, or a cancellation, kills the process's whole tree.

        `excused` returns how many seconds so far do not count towards the timeout.
        """
        try:
            timed_out = not await self._exits_within(timeout, lambda: excused() + self._excused())
        finally:
            try:
                if self._exited.is_set() and not self._is_server:
                    self._release()
                else:
                    await end_of(killing := self._loop.run_in_executor(None, self._kill))
                    killing.result()
            finally:
                self._close_pipes()
        code = TIMED_OUT if timed_out else self._process.returncode
        truncated = self.stdout.truncated or self.stderr.truncated
        return Finished(
            code if code >= 0 else 128 - code, self.stdout.text(), self.stderr.text(), timed_out, truncated
        )

    async def _exits_within(self, timeout: float | None, excused: Callable[[], float]) -> bool:
        counted = 0.0
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    return await self._exited.wait()
            if (timeout := excused() - counted) < _SHORTEST_EXTENSION:
                return False
            counted += timeout

    def _kill(self) -> None:
        process_tree.kill_tree(self.pid, self._mark)
        self._release()

    def _release(self) -> None:
        _watchdog.send(f"- {self.pid}:{self._mark}")

    def _read(self, descriptor: int, output: Output, size: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if chunk := os.read(descriptor, size):
                output.add(chunk)
            else:
                self._loop.remove_reader(descriptor)

    def _close_pipes(self) -> None:
        for pipe, output in self._pipes:
            self._read(pipe.fileno(), output, _PIPE_BYTES)
            self._loop.remove_reader(pipe.fileno())
            pipe.close()

    def _feed_and_reap(self, stdin: bytes | Future[bytes] | None) -> None:
        if pipe := self._process.stdin:
            with contextlib.suppress(BrokenPipeError), pipe:
                pipe.write(stdin.result() if isinstance(stdin, Future) else stdin or b"")
        self._process.wait()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._exited.set)


async def run_child(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float | None,
    cwd: Path | str | None = None,
    stdin: bytes | None = None,
    merge_stderr: bool = False,
    max_bytes: int = 1 << 20,
) -> Finished:
    """Run `argv` to its end. Each stream keeps at most `max_bytes`. Raises OSError if it cannot start."""
    child = Child(argv, env=env, cwd=cwd, stdin=stdin, merge_stderr=merge_stderr, max_bytes=max_bytes)
    return await child.wait(timeout)
