"""Runs a command in the sandbox or outside it, with the mounts, network and Git guard that each needs."""

import asyncio
import errno
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from msgspec.structs import replace

from hermes_gateway.system.child_process import Child, Finished
from hermes_gateway.system.tasks import TaskSet, start_task
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools import files
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.policy.folders import writable_folders
from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.program import CommandProcess, Program, Steady
from hermes_gateway.tools.sandbox.bubblewrap import LEFT_PROCESSES, STARTED
from hermes_gateway.tools.sandbox.credential_search import is_credential
from hermes_gateway.tools.sandbox.environment import confined_environment, link_cargo_settings
from hermes_gateway.tools.sandbox.git.guard import GitGuard
from hermes_gateway.tools.sandbox.mount_plan import MountPlanner, cache_folder
from hermes_gateway.tools.sandbox.network.access import NetworkAccess
from hermes_gateway.tools.sandbox.network.networks import SandboxNetworks
from hermes_gateway.tools.sandbox.pause import Pausable, Pause
from hermes_gateway.tools.sandbox.placeholders import Placeholders
from hermes_gateway.tools.sandbox.probe import forget_probe
from hermes_gateway.tools.sandbox.scratch import scratch_for
from hermes_gateway.tools.sandbox.standby import Standby

#: The exit code with which a shell reports a command that it could not run.
NOT_RUN = 126
_LEFT_PROCESSES = (
    "The command left processes running, and they ended with it. Use `background` for a server or a long job."
)
_IN_USE = (
    "{} is read-only to this command, because another is using it outside the sandbox. "
    "A command that starts after that one has ended can write there."
)
#: How long a command outside is given to open its files.
SECONDS_TO_OPEN = 2.0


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
        self._standby = Standby()
        self._tasks = TaskSet()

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

        def explain_read_only() -> None:
            if table.in_use and child and "read-only" in child.stdout.text().lower():
                notes.append(_IN_USE.format(table.in_use[0]))

        writable = list(filter(os.path.isdir, writable_folders(context)))
        async with self._pause.admitting(writable) as steady, AsyncExitStack() as cleanup:
            cleanup.callback(self._standby.prepare)
            network = await self._networks.attach(context, line)
            cleanup.push_async_callback(network.release)
            cleanup.callback(lambda: notes.extend(network.notes))
            scratch, rule = scratch_for(context), files.rule_for(context)
            link_cargo_settings(program.env, rule.user_home, scratch.cache)
            git = await self._git.before_confined(
                writable, context, command=line, cwd=cwd, background=program.background
            )
            cleanup.push_async_callback(finish_git)
            placeholders = Placeholders()
            cleanup.callback(placeholders.release)
            planning = asyncio.get_running_loop().run_in_executor(
                None, self._planner.plan, context, cwd, writable, scratch, git, placeholders, steady
            )
            await end_of(planning)
            table = planning.result()
            cleanup.callback(explain_read_only)
            if not table.has_folder(cwd):
                raise FileNotFoundError(errno.ENOENT, "The sandbox has no such folder", cwd)
            environment = confined_environment(program.env, network.env, cache_folder(rule))
            program = replace(program, env=environment, cwd=cwd)
            started = child = self._standby.start(table, program, network.argv)
            git.started(child.pid)
            writable += [path for path, is_writable in git.mounts if is_writable]
            self._pause.running.add(running := Pausable(child.pid, writable, notes))
            return _Command(
                child,
                lambda timeout: self._wait(started, running, timeout, network, program.excused),
                cleanup.pop_all(),
                notes,
            )

    async def start_outside(
        self, program: Program, context: ToolContext, start: Callable[[Program], Child]
    ) -> CommandProcess:
        """Call `start` once nothing that a confined command has written, or could write, can act unseen."""
        notes: list[str] = []

        async def finish_git() -> None:
            notes.extend(await git.finish())

        async with AsyncExitStack() as cleanup:
            # Where nothing is asked, nothing is checked that a confined command could get around.
            steady = program.steady if context.confined else Steady(frozenset())
            await cleanup.enter_async_context(self._pause.holding(steady.lasting, program.background))
            release = await cleanup.enter_async_context(self._pause.holding(steady.at_start, False))
            git = await self._git.before_outside(context)
            cleanup.push_async_callback(finish_git)
            child = start(program)
            cleanup.callback(asyncio.get_running_loop().call_later(SECONDS_TO_OPEN, release).cancel)
            return _Command(child, child.wait, cleanup.pop_all(), notes)

    async def before_input(self, context: ToolContext) -> None:
        """Sweep, and keep confined commands paused while a command outside begins to act on its input."""

        async def end_pause(cleanup: AsyncExitStack) -> None:
            async with cleanup:
                await asyncio.sleep(SECONDS_TO_OPEN)

        async with AsyncExitStack() as cleanup:
            # A shell may have changed its folder, so the input can concern any path.
            paths = Steady().lasting if context.confined else ()
            await cleanup.enter_async_context(self._pause.holding(paths, False))
            await self._git.before_outside(context)
            self._tasks.start(end_pause(cleanup.pop_all()))

    async def close(self) -> None:
        await self._tasks.close()
        await self._standby.close()
        await self._networks.close()
        await self._git.close()

    async def _wait(
        self,
        child: Child,
        running: Pausable,
        timeout: float | None,
        network: NetworkAccess,
        excused: Callable[[], float],
    ) -> Finished:
        notes = running.notes
        try:
            finished = await child.wait(
                timeout, lambda: network.seconds_asking + running.seconds_stopped + excused()
            )
        finally:
            self._pause.running.discard(running)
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
