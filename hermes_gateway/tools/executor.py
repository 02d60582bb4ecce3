"""The one way in which a tool starts a process.

Tools reach it as `context.executor`, so that whatever decides where and how their processes run has a
single place to do so. What the operator set up, such as hooks and MCP servers, does not pass here.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from hermes_gateway.system.child_process import BARE_PYTHON, Child, Finished, Output


class Program(Struct, frozen=True):
    """What to run, and with which input."""

    argv: Sequence[str]
    #: The whole environment. Nothing is inherited from the gateway.
    env: Mapping[str, str] = {}
    cwd: str | None = None
    stdin: bytes | None = None
    #: Standard error goes into standard output.
    merge_stderr: bool = False
    #: How much of each stream is kept.
    max_bytes: int = 1 << 20


class Process(Protocol):
    """A started process. Its `wait` must be awaited."""

    pid: int
    #: What it has printed so far.
    stdout: Output

    async def wait(self, timeout: float | None) -> Finished:
        """Wait for its end. The timeout, or a cancellation, kills it and all that it has started."""


class Executor(Protocol):
    """Starts the processes of tools."""

    def start(self, program: Program) -> Process:
        """Raises `OSError` if the program cannot be started."""


class LocalExecutor:
    """Runs programs on this machine, unconfined and as the gateway's user."""

    def start(self, program: Program) -> Process:
        return Child(
            program.argv,
            env=program.env,
            cwd=program.cwd,
            stdin=program.stdin,
            merge_stderr=program.merge_stderr,
            max_bytes=program.max_bytes,
        )


def python_argv(*arguments: str) -> tuple[str, ...]:
    """Return the command line for a worker in this Python, which sees only the standard library."""
    return (*BARE_PYTHON, *arguments)
