"""Running a module of this package in a child process, which keeps a heavy library out of the gateway."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache

from hermes_gateway.tools.program import Program

#: Python may need these to find the installed packages.
_INHERITED = ("HOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


def worker_program(
    module: str,
    arguments: Sequence[str] = (),
    *,
    stdin: bytes = b"",
    pass_fds: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
    max_bytes: int = 1 << 20,
) -> Program:
    """Return the program that runs `module`. It sees the installed packages, and no secret."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    argv = (sys.executable, "-P", "-X", "utf8", "-m", module, *arguments)
    env = {**inherited, **(env or {})}
    return Program(argv, env=env, cwd="/", stdin=stdin, max_bytes=max_bytes, pass_fds=pass_fds)


def worker_slots(kind: str, count: int) -> asyncio.Semaphore:
    """Return the semaphore to hold while a worker of this kind runs. Each takes tens of megabytes."""
    return _slots(asyncio.get_running_loop(), kind, count)


@lru_cache(maxsize=8)
def _slots(loop: asyncio.AbstractEventLoop, kind: str, count: int) -> asyncio.Semaphore:
    # A semaphore works on only one loop.
    return asyncio.Semaphore(count)
