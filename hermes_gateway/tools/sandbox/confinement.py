"""Runs a command in the sandbox or outside it, with the mounts, network and Git guard that each needs."""

import asyncio
import errno
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from msgspec.structs import replace

from hermes_gateway.system.child_process import Child, Finished
from hermes_gateway.system.tasks import start_task
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools import files
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.policy.folders import writable_folders
from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.program import CommandProcess, Program
from hermes_gateway.tools.sandbox.bubblewrap import LEFT_PROCESSES, STARTED, Bubblewrap
from hermes_gateway.tools.sandbox.credential_search import is_credential
from hermes_gateway.tools.sandbox.environment import confined_environment, link_cargo_settings
from hermes_gateway.tools.sandbox.git.guard import GitGuard
from hermes_gateway.tools.sandbox.mount_plan import MountPlanner, cache_folder
from hermes_gateway.tools.sandbox.network.access import NetworkAccess
from hermes_gateway.tools.sandbox.network.networks import SandboxNetworks
from hermes_gateway.tools.sandbox.pause import Pause
from hermes_gateway.tools.sandbox.placeholders import Placeholders
from hermes_gateway.tools.sandbox.probe import forget_probe
from hermes_gateway.tools.sandbox.scratch import scratch_for

#: The exit code with which a shell reports a command that it could not run.
NOT_RUN = 126
_LEFT_PROCESSES = (
    "The command left processes running, and they ended with it. Use `background` for a server or a long job."
)
_WOULD_NOT_PAUSE = "The command was killed, because it would not pause while another ran outside the sandbox."


class _Command:
    """A started command, and what must be undone when it has ended."""

    def __init__(
        self,
        child: Child,
        wait: Callable[[float | None], Awaitable[Finished]],
        cleanup: AsyncExitStack,
        notes: list[str],
    ) -> None:
        self.pid, self.stdout, self.notes = child.pid, child.stdout, notes
        self._wait, self._cleanup = wait, cleanup

    async def wait(self, timeout: float | None) -> Finished:
        try:
            return await self._wait(timeout)
        finally:
            await end_of(closing := start_task(self._cleanup.aclose()))
            closing.result()


class Sandbox:
    """What all confined commands of one gateway share."""

    def __init__(self) -> None:
        self._networks = SandboxNetworks()
        self._git = GitGuard(wanted=is_credential)
        self._planner = MountPlanner()
        self._pause = Pause()

    async def start_confined(self, program: Program, context: ToolContext) -> CommandProcess:
        """Start a shell command, whose line is the last of its arguments. It never runs unconfined."""
        try:
            return await self._start_confined(program, context)
        except OSError:
            forget_probe()
            raise

    async def _start_confined(self, program: Program, context: ToolContext) -> CommandProcess:
        notes: list[str] = []
        child: Child | None = None
        line, cwd = program.argv[-1], resolve(program.cwd or "/")

        async def finish_git() -> None:
            notes.extend(await git.finish(child.stdout.text() if child else ""))

        async with self._pause.kept_off(), AsyncExitStack() as cleanup:
            network = await self._networks.attach(context, line)
            cleanup.push_async_callback(network.release)
            cleanup.callback(lambda: notes.extend(network.notes))
            scratch, rule = scratch_for(context), files.rule_for(context)
            link_cargo_settings(program.env, rule.user_home, scratch.cache)
            writable = list(filter(os.path.isdir, writable_folders(context)))
            git = await self._git.before_confined(
                writable, context, command=line, cwd=cwd, background=program.background
            )
            cleanup.push_async_callback(finish_git)
            placeholders = Placeholders()
            cleanup.callback(placeholders.release)
            planning = asyncio.get_running_loop().run_in_executor(
                None, self._planner.plan, context, cwd, writable, scratch, git, placeholders
            )
            await end_of(planning)
            table = planning.result()
            if not table.has_folder(cwd):
                raise FileNotFoundError(errno.ENOENT, "The sandbox has no such folder", cwd)
            environment = confined_environment(program.env, network.env, cache_folder(rule))
            with Bubblewrap() as bubblewrap:
                table.apply(bubblewrap)
                started = child = bubblewrap.start(replace(program, env=environment, cwd=cwd), network.argv)
            git.started(child.pid)
            self._pause.running.add(child.pid)
            return _Command(
                child, lambda timeout: self._wait(started, timeout, network, notes), cleanup.pop_all(), notes
            )

    async def start_outside(
        self, program: Program, context: ToolContext, start: Callable[[Program], Child]
    ) -> CommandProcess:
        """Call `start` once nothing that a confined command has written, or could write, can act unseen."""
        notes: list[str] = []

        async def finish_git() -> None:
            notes.extend(await git.finish())

        async with AsyncExitStack() as cleanup, AsyncExitStack() as until_started:
            # Where nothing is asked, nothing is checked that a confined command could get around.
            if context.confined:
                await (until_started if program.background else cleanup).enter_async_context(
                    self._pause.held()
                )
            git = await self._git.before_outside(context)
            cleanup.push_async_callback(finish_git)
            child = start(program)
            return _Command(child, child.wait, cleanup.pop_all(), notes)

    async def close(self) -> None:
        await self._networks.close()
        await self._git.close()

    async def _wait(
        self, child: Child, timeout: float | None, network: NetworkAccess, notes: list[str]
    ) -> Finished:
        pause, paused_before = self._pause, self._pause.seconds
        try:
            finished = await child.wait(
                timeout, lambda: network.seconds_asking + pause.seconds - paused_before
            )
        finally:
            pause.running.discard(child.pid)
            if child.pid in pause.killed:
                pause.killed.remove(child.pid)
                notes.append(_WOULD_NOT_PAUSE)
        if LEFT_PROCESSES in finished.stderr:
            notes.append(_LEFT_PROCESSES)
        code = finished.code
        if STARTED not in finished.stderr and not finished.timed_out:
            forget_probe()
            notes.append(
                f"The command did not run, as the sandbox failed to start: {finished.stderr.strip()}"
            )
            code = NOT_RUN
        await network.settled()
        return Finished(code, finished.stdout, "", finished.timed_out, finished.truncated)
