"""Keeps one sandbox set up for the next command, since bwrap takes a quarter of a millisecond a mount.

Every command still gets a mount table of its own. The waiting sandbox is used only if it was made from an
equal table, in the same network, and none of the files in that table has been replaced since.
"""

import asyncio
import contextlib
import contextvars
import os
import stat
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from hermes_gateway.system.child_process import Child
from hermes_gateway.system.process_tree import read_proc
from hermes_gateway.system.tasks import TaskSet, start_task
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools.policy.path_rule import identity
from hermes_gateway.tools.program import Program
from hermes_gateway.tools.sandbox.bubblewrap import Bubblewrap, script_for
from hermes_gateway.tools.sandbox.mount_table import MountTable

#: It is made while the model reads the last result, and not while other commands keep starting.
DELAY_SECONDS = 0.05
KEPT_SECONDS = 30
#: Each takes one of the gateway's descriptors meanwhile.
_MAX_FOLDERS = 128


class _Setup(NamedTuple):
    """All that a sandbox is made from."""

    table: MountTable
    enter_network: Sequence[str]
    max_bytes: int

    def start(self, script: bytes | Future[bytes], pass_fds: Sequence[int] = ()) -> Child:
        with Bubblewrap() as bubblewrap:
            self.table.apply(bubblewrap)
            bubblewrap.hand_on(pass_fds)
            return bubblewrap.start_script(script, self.enter_network, self.max_bytes)

    def state(self) -> object:
        """Return what its paths stand for now. Replacing a file takes every mount off it."""
        namespaces = [identity(option.partition("=")[2]) for option in self.enter_network]
        # A disk that is mounted later would be writable in the sandbox.
        return read_proc("self", "mountinfo"), namespaces, list(map(_version, self.table.paths()))


class Standby:
    """Starts the sandboxes of all confined commands."""

    def __init__(self) -> None:
        self._last: tuple[_Setup, object] | None = None
        #: A sandbox like the last one, and where its script goes.
        self._waiting: tuple[Child, Future[bytes]] | None = None
        self._tasks = TaskSet()

    def start(self, table: MountTable, program: Program, enter_network: Sequence[str]) -> Child:
        """Start the program in the waiting sandbox if that fits, or else in a new one. Raises `OSError`."""
        script, setup = script_for(program), _Setup(table, enter_network, program.max_bytes)
        if program.pass_fds:
            # A sandbox that is running already cannot inherit them.
            return setup.start(script, program.pass_fds)
        before, self._last = self._last, (setup, setup.state())
        waiting, self._waiting = self._waiting, None
        self._tasks.cancel()
        if waiting and before == self._last and waiting[0].is_running:
            waiting[1].set_result(script)
            return waiting[0]
        return setup.start(script)

    def prepare(self) -> None:
        """Call it when a command has ended, since another is likely to follow."""
        if self._last and not self._waiting:
            self._tasks.cancel()
            self._tasks.start(self._keep_one(*self._last), context=contextvars.Context())

    async def close(self) -> None:
        self._last = None
        await self._tasks.close()

    async def _keep_one(self, setup: _Setup, state: object) -> None:
        await asyncio.sleep(DELAY_SECONDS)
        if len(folders := list(filter(os.path.isdir, setup.table.paths()))) > _MAX_FOLDERS:
            return
        # A failure is left for the next command to meet and report.
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            # While a folder is open, no new one can be given its inode.
            for folder in folders:
                held.callback(os.close, os.open(folder, os.O_PATH))
            if setup.state() != state:
                return
            script = Future[bytes]()
            self._waiting = (child := setup.start(script)), script
            try:
                await asyncio.sleep(KEPT_SECONDS)
            finally:
                self._waiting = None
                if not script.done():
                    script.set_result(b"")
                    await end_of(start_task(child.wait(KEPT_SECONDS)))


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    # What a folder holds shows through its mount. A file may have been copied.
    return status.st_dev, status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
