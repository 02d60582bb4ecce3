"""What the executor calls around each command.

Mounts keep a confined command from changing what the person's repositories run. They cannot cover a path that
does not exist yet, so whatever a command plants is disarmed: while it runs, when it ends, before any command
runs outside, and after the gateway has died.

A *finding* is anything by which Git could run a program or push somewhere, such as a hook or a setting. A
*survey* lists the findings in the writable folders. A command's *baseline* holds those that are the person's.
A *sweep* takes a survey and *disarms* each finding that the baseline lacks, by renaming it or cutting it out.
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import structlog

from hermes_gateway.outside_json import fix_surrogates
from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools import files
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.policy.repositories import surroundings
from hermes_gateway.tools.sandbox.git.mounts import CommandLine
from hermes_gateway.tools.sandbox.git.records import records_folder
from hermes_gateway.tools.sandbox.git.sweeper import MAX_SENTENCES, Run, Sweeper
from hermes_gateway.tools.sandbox.git.walker import Walker

log = structlog.get_logger("hermes.gateway")

T = TypeVar("T")

#: A running command is swept this often, since the person's editor may call Git at any time.
SWEEP_SECONDS = 1.0
#: What the model is told when a command's output shows that it failed on one of the guard's mounts.
_HINTS = {
    re.compile(r"could not (write|commit) config file .{0,300}busy"): (
        "This repository's config is read-only in the sandbox, except to a command line that holds nothing "
        "but plain git commands. Run `git checkout`, `git branch` or `git config user.name` in a call of its "
        "own. To change remotes, hooks or other settings, ask to run the command outside the sandbox."
    ),
    re.compile(r"(\.lock|FETCH_HEAD)'?: Read-only file system"): (
        "A background command can change a repository's `.git` only if its own line calls `git`, as "
        "`git status && ./release.sh` does."
    ),
}


async def _on_thread(work: Callable[[], T]) -> T:
    """Run blocking work to its end, even if the caller is cancelled meanwhile."""
    await end_of(running := asyncio.get_running_loop().run_in_executor(None, work))
    return running.result()


def _notes(done: Sequence[str], failed: Sequence[str] = ()) -> list[str]:
    if not done and not failed:
        return []
    sentences = [*done[:MAX_SENTENCES], *(["There was more."] if done[MAX_SENTENCES:] else []), *failed]
    note = (
        "Git would act on what a confined command wrote, outside the sandbox and unasked. "
        f"{' '.join(sentences)} If the person wants it, ask to set it up with a command outside the sandbox."
    )
    return [fix_surrogates(note)]


class ConfinedWatch:
    """The guard's part in one confined command."""

    def __init__(self, sweeper: Sweeper, run: Run, context: ToolContext, tasks: TaskSet) -> None:
        #: To be applied in this order, after the writable folders and before whatever hides a path.
        self.mounts = run.mounts
        #: The paths in the writable folders that the guard's `wanted` accepted, and closed folders.
        self.matches = run.matches
        self._sweeper, self._run, self._person, self._tasks = sweeper, run, context.person, tasks
        self._sweeping: asyncio.Task[None] | None = None
        self._has_told = False

    def started(self, pid: int) -> None:
        """Name the process from which all of the command's processes descend."""
        self._run.pid = pid
        self._sweeping = self._tasks.start(self._sweep_while_running())

    async def finish(self, output: str = "") -> list[str]:
        """Sweep, once the command's processes are gone or failed to start. Returns notes for the model."""
        if self._sweeping:
            self._sweeping.cancel()
        await self._check(ended=True)
        if self._run.done or self._run.failed:
            log.warning("Disarmed what a command planted for Git", done=self._run.done, left=self._run.failed)
        hints = [hint for pattern, hint in _HINTS.items() if pattern.search(output)]
        return _notes(self._run.done, self._run.failed) + hints

    async def _sweep_while_running(self) -> None:
        # An early sweep finds a waiting command at rest, which clears it of the changes that follow.
        delay = SWEEP_SECONDS / 16
        while True:
            await asyncio.sleep(delay)
            began = time.monotonic()
            await self._check(ended=False)
            delay = max(min(2 * delay, SWEEP_SECONDS), 20 * (time.monotonic() - began))

    async def _check(self, ended: bool) -> None:
        try:
            await _on_thread(partial(self._sweeper.check, self._run, ended=ended))
        except OSError as error:
            # The command stays on the list, so nothing runs outside before a sweep for it has worked.
            log.warning("Could not record a sweep of Git repositories", error=str(error))
        if self._run.for_person and not self._has_told:
            self._has_told = True
            self._tasks.start(self._tell(" ".join(self._run.for_person)))

    async def _tell(self, done: str) -> None:
        text = (
            "Something that Git would run appeared in a repository while a command of the agent's was "
            f"running. {done} If you made it yourself, put it back once that command has ended, or ask "
            "the agent to do so outside the sandbox."
        )
        with contextlib.suppress(ToolError):
            await self._person.tell(fix_surrogates(text))


class OutsideWatch:
    """The guard's part in one command that runs outside the sandbox."""

    def __init__(self, sweeper: Sweeper | None, notes: list[str]) -> None:
        self._sweeper, self._notes = sweeper, notes

    async def finish(self) -> list[str]:
        """Call it when the command has ended, before confined ones go on. Returns notes for the model."""
        # They were paused, so this sweep takes all that the command has changed as the person's.
        if self._sweeper:
            with contextlib.suppress(OSError):
                await _on_thread(self._sweeper.check_all)
        return self._notes


class GitGuard:
    """Protects the repositories in writable folders, and disarms what confined commands plant there."""

    def __init__(self, wanted: Callable[[str], bool] = lambda path: False) -> None:
        self._walker = Walker(wanted)
        self._sweeper: Sweeper | None = None
        self._tasks = TaskSet()

    async def before_confined(
        self, folders: Sequence[str], context: ToolContext, *, command: str, cwd: str, background: bool
    ) -> ConfinedWatch:
        """Prepare for a shell command that can write to these resolved folders. Raises `OSError`."""
        rule, sweeper = files.rule_for(context), self._sweeper_for(context)

        def may_open(git_dir: str) -> bool:
            owner = git_dir.partition("/.git/")[0].removesuffix("/.git")
            return rule.can_be_writable(owner, files.runnable_paths(context))

        around, line = surroundings(folders, context), CommandLine(command, cwd, background)
        beginning = asyncio.get_running_loop().run_in_executor(None, sweeper.begin, around, line, may_open)
        try:
            await end_of(beginning)
        except asyncio.CancelledError:
            if not beginning.exception():
                await ConfinedWatch(sweeper, beginning.result(), context, self._tasks).finish()
            raise
        return ConfinedWatch(sweeper, beginning.result(), context, self._tasks)

    async def before_outside(self, context: ToolContext) -> OutsideWatch:
        """Sweep, with confined commands paused, for one that is to run outside. May raise `ToolError`."""
        if not self._sweeper and not os.path.isdir(records_folder(files.rule_for(context).home)):
            return OutsideWatch(None, [])
        sweeper = self._sweeper_for(context)
        done, failed = await _on_thread(sweeper.check_all)
        if failed:
            raise ToolError(
                "Nothing can run outside the sandbox, because Git might run what a confined command wrote. "
                f"{fix_surrogates(failed[0])} Stop that command, or remove the file."
            )
        return OutsideWatch(sweeper, _notes(done))

    def _sweeper_for(self, context: ToolContext) -> Sweeper:
        self._sweeper = self._sweeper or Sweeper(files.rule_for(context).home, self._walker)
        return self._sweeper

    async def close(self) -> None:
        """Call it after the commands have ended."""
        await self._tasks.close()
        if sweeper := self._sweeper:
            self._sweeper = None
            await _on_thread(sweeper.close)
