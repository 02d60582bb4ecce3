"""What the executor calls around each command."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.sandbox.git.walker import Walker


class Mount(NamedTuple):
    """An existing, resolved path to bind onto itself."""

    path: str
    writable: bool


class ConfinedWatch:
    """The guard's part in one confined command."""

    def __init__(self, mounts: list[Mount], matches: list[str]) -> None:
        #: To be applied in this order, after the writable folders and before whatever hides a path.
        self.mounts = mounts
        #: The paths in the writable folders that the guard's `wanted` accepted.
        self.matches = matches

    def started(self, pid: int) -> None:
        """Name the process from which all of the command's processes descend."""

    async def finish(self, output: str = "") -> list[str]:
        """Sweep, once the command's processes are gone or failed to start. Returns notes for the model."""
        return []


class OutsideWatch:
    """The guard's part in one command that runs outside the sandbox."""

    async def finish(self) -> list[str]:
        """Call it when the command has ended or failed to start. Returns notes for the model."""
        return []


class GitGuard:
    """Protects the repositories in writable folders, and disarms what confined commands plant there."""

    def __init__(self, wanted: Callable[[str], bool] = lambda path: False) -> None:
        self._walker = Walker(wanted)

    async def before_confined(
        self, folders: Sequence[str], context: ToolContext, *, command: str, cwd: str, background: bool
    ) -> ConfinedWatch:
        """Prepare for a shell command that can write to these resolved folders."""
        trees = await asyncio.to_thread(lambda: [self._walker.scan(folder) for folder in folders])
        mounts = []
        for git_dir in (each for tree in trees for each in tree.git_dirs):
            paths = filter(os.path.exists, (f"{git_dir}/hooks", f"{git_dir}/config"))
            mounts += [Mount(git_dir, True), *(Mount(path, False) for path in paths)]
        return ConfinedWatch(mounts, [path for tree in trees for path in tree.matches])

    async def before_outside(self, context: ToolContext, *, command: str) -> OutsideWatch:
        """Sweep for a shell command that is about to run outside. Raises `ToolError` if it must not."""
        return OutsideWatch()

    async def close(self) -> None:
        """Call it after the commands have ended."""
