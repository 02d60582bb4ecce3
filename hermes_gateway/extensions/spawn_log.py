"""Let a `hermes` command find out which extensions caused it to be run, so that their loops can be cut.

A shell hook or an isolated hook has the chain of causes in its environment. A hook or plugin inside the
gateway starts processes by itself, with any environment, so the gateway cannot hand the chain down.
Instead, it keeps a *spawn log*: an audit hook, which only observes, notes the time and the current chain
whenever any code starts a process. The log is a file in memory, which descendants open through /proc.

A command looks for the nearest of its ancestors that keeps a log, and takes the chain that was noted when
its branch of the process tree started. A command that descends from no such process has no causes.

`hermes send` imports this module, so it must stay light.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hermes_gateway.hooks import CAUSE_VARIABLE
from hermes_gateway.system.process_tree import MARK

#: Holds the id of the process that keeps the log, for a descendant whose parent has exited.
KEEPER_VARIABLE = "HERMES_SPAWN_LOG_PID"
#: A log that grows beyond this starts afresh, which lets a loop run for a round or two more.
MAX_BYTES = 1 << 20
#: A process is taken to start at most this long after its start was noted.
MAX_DELAY_SECONDS = 2.0

#: Read before `announce_keeper` overwrites it.
_INHERITED_KEEPER = os.environ.get(KEEPER_VARIABLE)
_FILE_NAME = "hermes-spawn-log"
#: Python's audit events for starting a process. asyncio and `os.popen` go through the first.
_SPAWN_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty"})


class _Spawn(NamedTuple):
    #: In seconds since the machine started, as /proc gives the start of a process.
    at: float
    #: The gateway gives each process that it starts itself a unique mark, which descendants inherit.
    mark: str
    causes: str


def announce_keeper() -> None:
    """Name this process in the environment, as the one whose log its descendants should read.

    Call it before the settings are loaded. They include the environment, so a reload would see a change.
    """
    os.environ[KEEPER_VARIABLE] = str(os.getpid())


def start(current_causes: Callable[[], str]) -> None:
    """Note `current_causes()` whenever this process starts another. Does nothing outside Linux."""
    try:
        log = os.memfd_create(_FILE_NAME)
        # Opened again in order to append, so that threads need no lock.
        appender = os.open(f"/proc/self/fd/{log}", os.O_WRONLY | os.O_APPEND)
    except (AttributeError, OSError):
        return
    os.close(log)

    def note_spawn(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _SPAWN_EVENTS:
            return
        # An exception in an audit hook would stop the caller from starting its process.
        with contextlib.suppress(Exception):
            given = arguments[3] if event == "subprocess.Popen" else None
            environment = given if isinstance(given, Mapping) else os.environ
            spawn = _Spawn(
                time.clock_gettime(time.CLOCK_BOOTTIME), environment.get(MARK, ""), current_causes()
            )
            if os.fstat(appender).st_size > MAX_BYTES:
                os.ftruncate(appender, 0)
            os.write(appender, json.dumps(spawn).encode() + b"\n")

    sys.addaudithook(note_spawn)


def inherited_causes() -> str:
    """Return the chain of extensions that led to this process, or ""."""
    # Where both are known, the variable may come from further up, and then holds only the chain's start.
    return max(os.environ.get(CAUSE_VARIABLE, ""), _logged_causes(), key=len)


def _logged_causes() -> str:
    # This holds when this process started, then when its parent did, and so on.
    start_times: list[float] = []
    pid = os.getpid()
    with contextlib.suppress(OSError):
        while pid:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            start_times.append(int(fields[19]) / os.sysconf("SC_CLK_TCK"))
            pid = int(fields[1])
            if (spawns := _read_log(pid)) is not None:
                return _causes_of(start_times[-1], spawns)
    # `command &` cuts the line of parents, but leaves the environment and the process group as they were.
    for keeper in (_INHERITED_KEEPER, os.getpgrp()):
        if keeper and (spawns := _read_log(keeper)):
            since_first_spawn = [at for at in start_times if at + _tick() >= spawns[0].at]
            return _causes_of(since_first_spawn[-1], spawns) if since_first_spawn else ""
    return ""


def _causes_of(started_at: float, spawns: list[_Spawn]) -> str:
    """Return the causes that were noted last before a process started."""
    mark = os.environ.get(MARK)
    earlier = [
        spawn
        for spawn in spawns
        if started_at - MAX_DELAY_SECONDS <= spawn.at <= started_at + _tick() and mark in (None, spawn.mark)
    ]
    latest = max((spawn.at for spawn in earlier), default=0.0)
    # Starts this close together cannot be told apart. Too short a chain lets a loop run one more round,
    # whereas too long a chain could cut off a message that is part of no loop.
    return min((spawn.causes for spawn in earlier if spawn.at >= latest - 2 * _tick()), key=len, default="")


def _read_log(pid: int | str) -> list[_Spawn] | None:
    """Return the log of a process, or None if it keeps none that this process may read."""
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(FileNotFoundError):  # It was closed meanwhile.
                if os.readlink(descriptor).startswith(f"/memfd:{_FILE_NAME}"):
                    with open(descriptor, "rb") as file:
                        return [_Spawn(*json.loads(line)) for line in file.read().split(b"\n")[:-1]]
    return None


def _tick() -> float:
    """Return the step, in seconds, to which /proc rounds start times down."""
    return 1 / os.sysconf("SC_CLK_TCK")
