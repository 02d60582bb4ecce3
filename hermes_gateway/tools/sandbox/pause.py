"""Keeps confined commands from changing the paths on which a command outside the sandbox relies.

Otherwise one of them could swap a link, or plant a Git hook, between the check of that command and its run.
A running command that can write there is stopped. A new one waits a moment, and then gets them read-only.
"""

import asyncio
import contextlib
import os
import re
import signal
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, field

from hermes_gateway.system.process_tree import read_proc, send_signal, tree_members
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools.policy.path_rule import within

#: New commands wait for an outside one only while it is younger than this. Most have ended by then.
MAX_SECONDS_TO_WAIT = 3.0
#: A command that a background one has kept stopped for this long is killed, so that its turn can go on.
MAX_SECONDS_STOPPED = 30.0
_MAX_SECONDS_TO_STOP = 5
_ACTIVITY = re.compile(rb"^(?:State|\w+_ctxt_switches):\s+(\w+)", re.MULTILINE)
#: A timer with SIGCONT would end the pause. So would one with SIGKILL, since a death can signal others.
_WAKING_TIMER = re.compile(rb"^signal: (%d|%d)/" % (signal.SIGCONT, signal.SIGKILL), re.MULTILINE)
_WOULD_NOT_PAUSE = "The command was killed, because it would not pause while another ran outside the sandbox."
_STOPPED_TOO_LONG = (
    "The command was killed part-way, because a long one outside the sandbox uses a folder that it could "
    "write. It can be started again at once."
)


@dataclass(eq=False)
class _Hold:
    """The paths on which one outside command relies, written as in `Steady`."""

    paths: Collection[str]
    background: bool
    began: float = field(default_factory=time.monotonic)
    is_over: asyncio.Event = field(default_factory=asyncio.Event)

    def concerns(self, writable: Sequence[str]) -> bool:
        return any(
            within(os.path.dirname(path), folder) or (path.endswith("/") and within(folder, path))
            for path in self.paths
            for folder in writable
        )


@dataclass(eq=False)
class Pausable:
    """A running confined command."""

    #: The process id of its bwrap.
    pid: int
    writable: Sequence[str]
    #: It is told here why it was killed.
    notes: list[str]
    holds: set[_Hold] = field(default_factory=set)
    _stopped: list[int] = field(default_factory=list)
    _since: float | None = None
    _seconds: float = 0.0

    @property
    def seconds_stopped(self) -> float:
        return self._seconds + (time.monotonic() - self._since if self._since else 0)

    def stop(self) -> None:
        """Stop all of its processes, or else kill them. It blocks."""
        # One process can wake another. So they are stopped until two looks in a row show that none has run.
        self._since = time.monotonic()
        seen: set[int] = set()
        before, in_order_until = None, self._since + _MAX_SECONDS_TO_STOP / 2
        while time.monotonic() < self._since + _MAX_SECONDS_TO_STOP:
            now = {pid: _activity(pid) for pid in sorted(tree_members(self.pid), key=_birth)}
            if now == before and not any(b"R" in activity for activity in now.values()):
                if not any(map(_has_waking_timer, now)):
                    return
                break
            for pid, activity in now.items():
                # A process that the command has stopped itself stays stopped afterwards.
                if pid not in seen and b"T" not in activity:
                    seen.add(pid)
                    self._stopped.append(pid)
                send_signal(pid, signal.SIGSTOP)
                # A shell that is still running when its job stops takes the terminal away from that job.
                while _has_terminal(pid) and b"R" in _activity(pid) and time.monotonic() < in_order_until:
                    time.sleep(0.0005)
            before = now
        self.kill(_WOULD_NOT_PAUSE)

    def resume(self) -> None:
        self._seconds, self._since = self.seconds_stopped, None
        # Children go first, so that a shell does not find its job stopped.
        while self._stopped:
            send_signal(self._stopped.pop(), signal.SIGCONT)

    def kill(self, note: str) -> None:
        self.notes.append(note)
        self._stopped.clear()
        for pid in tree_members(self.pid):
            send_signal(pid, signal.SIGKILL)


class Pause:
    """Knows the running confined commands, and what the commands outside rely on."""

    def __init__(self) -> None:
        self.running: set[Pausable] = set()
        self._holds: set[_Hold] = set()
        self._lock = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def admitting(self, writable: Sequence[str]) -> AsyncIterator[list[str]]:
        """Start a confined command in this block. It gives the paths that the command must not change."""
        for hold in [hold for hold in self._holds if hold.concerns(writable)]:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(hold.began + MAX_SECONDS_TO_WAIT - time.monotonic()):
                    await hold.is_over.wait()
        async with self._lock:
            yield [path for hold in self._holds for path in hold.paths]

    @contextlib.asynccontextmanager
    async def holding(self, paths: Collection[str], background: bool) -> AsyncIterator[Callable[[], None]]:
        """Keep the paths steady during this block, or until the function that it gives is called."""
        hold = _Hold(paths, background)
        loop = asyncio.get_running_loop()
        limit = loop.call_later(MAX_SECONDS_STOPPED, self._kill_stopped, hold)
        try:
            async with self._lock if paths else contextlib.nullcontext():
                self._holds.add(hold)
                for command in [each for each in self.running if hold.concerns(each.writable)]:
                    command.holds.add(hold)
                    if len(command.holds) == 1:
                        await end_of(stopping := loop.run_in_executor(None, command.stop))
                        stopping.result()
            yield lambda: self._release(hold)
        finally:
            limit.cancel()
            self._release(hold)

    def _release(self, hold: _Hold) -> None:
        self._holds.discard(hold)
        hold.is_over.set()
        for command in self.running:
            if command.holds == {hold}:
                command.resume()
            command.holds.discard(hold)

    def _kill_stopped(self, hold: _Hold) -> None:
        # A foreground command outside has a timeout, so the others can wait for its end.
        for command in self.running if hold.background else ():
            if hold in command.holds:
                command.kill(_STOPPED_TOO_LONG)


def _activity(pid: int) -> list[bytes]:
    """Return the state of each of a process's threads, and how often it has been on a CPU."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
        return [word for each in threads for word in _ACTIVITY.findall(read_proc(pid, f"task/{each}/status"))]
    except OSError:
        return [b"R"]


def _stat_field(pid: int, number: int) -> int:
    """Return a field of /proc/PID/stat by its number in proc(5), or 0 if the process is gone."""
    try:
        return int(read_proc(pid, "stat").rpartition(b")")[2].split()[number - 3])
    except (OSError, IndexError):
        return 0


def _birth(pid: int) -> tuple[int, int]:
    """Sorts parents before their children, also once process ids have wrapped around."""
    return _stat_field(pid, 22), pid


def _has_terminal(pid: int) -> bool:
    return bool(_stat_field(pid, 7))


def _has_waking_timer(pid: int) -> bool:
    try:
        return bool(_WAKING_TIMER.search(read_proc(pid, "timers")))
    except OSError:
        return False
