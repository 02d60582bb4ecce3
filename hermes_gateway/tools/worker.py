"""Running a module of this package in a child process, which keeps a heavy library out of the gateway."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache

from hermes_gateway.tools.program import Program

#: Each worker takes tens of megabytes, so further ones wait.
MAX_WORKERS = 3
#: Python may need these to find the installed packages.
_INHERITED = ("HOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


def worker_program(
    module: str,
    arguments: Sequence[str] = (),
    *,
    stdin: bytes,
    env: Mapping[str, str] | None = None,
    max_bytes: int = 1 << 20,
) -> Program:
    """Return the program that runs `module`. It sees the installed packages, and no secret."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    argv = (sys.executable, "-P", "-X", "utf8", "-m", module, *arguments)
    return Program(argv, env={**inherited, **(env or {})}, cwd="/", stdin=stdin, max_bytes=max_bytes)


def worker_slots(kind: str) -> asyncio.Semaphore:
    """Return the semaphore to hold while a worker of this kind runs."""
    return _slots(asyncio.get_running_loop(), kind)


@lru_cache(maxsize=8)
def _slots(loop: asyncio.AbstractEventLoop, kind: str) -> asyncio.Semaphore:
    # A semaphore works on only one loop.
    return asyncio.Semaphore(MAX_WORKERS)
