"""What a tool asks its executor to run, and what it gets back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from hermes_gateway.system.child_process import BARE_PYTHON, Finished, Output

#: Tools take `Finished` and `Output` from here, since they may not import the module that starts processes.
__all__ = ["CommandProcess", "Finished", "Output", "Process", "Program", "Steady", "python_argv"]


class Steady(Struct, frozen=True):
    """The paths that no confined command may change, for a command that runs outside the sandbox.

    A path that ends in a slash stands for all that is below it. Any other must only not be replaced.
    """

    lasting: frozenset[str] = frozenset("/")
    #: These matter only until the command has opened its files.
    at_start: frozenset[str] = frozenset()


class Program(Struct, frozen=True):
    """What to run, and with which input."""

    argv: Sequence[str]
    #: The whole environment. Nothing is inherited from the gateway.
    env: Mapping[str, str] = {}
    cwd: str | None = None
    stdin: bytes | None = None
    #: Standard error goes into standard output. In the sandbox it always does.
    merge_stderr: bool = False
    #: How much of each stream is kept.
    max_bytes: int = 1 << 20
    #: Descriptors that it inherits under the same numbers. The caller closes its own.
    pass_fds: Sequence[int] = ()
    #: Returns how many seconds so far do not count towards a command's timeout.
    excused: Callable[[], float] = lambda: 0
    #: It may outlive its turn.
    background: bool = False
    steady: Steady = Steady()
    #: `start_outside` calls this last, when those paths are steady. It may raise `ToolError`.
    check: Callable[[], None] | None = None


class Process(Protocol):
    """A started process. Its `wait` must be awaited."""

    pid: int
    #: What it has printed so far.
    stdout: Output

    async def wait(self, timeout: float | None) -> Finished:
        """Wait for its end. The timeout, or a cancellation, kills it and all that it has started."""


class CommandProcess(Process, Protocol):
    """A started command of the model's."""

    @property
    def notes(self) -> list[str]:
        """Sentences for the model on what the sandbox did, such as refusing a host. Complete after `wait`."""


def python_argv(*arguments: str) -> tuple[str, ...]:
    """Return the command line for a worker in this Python, which sees only the standard library."""
    return (*BARE_PYTHON, *arguments)
