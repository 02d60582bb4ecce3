"""Commands that outlive their turn. The `terminal` tool starts them, and the `process` tool watches them.

Each belongs to one chat, and none outlives the gateway.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable

import structlog
from msgspec import Struct

from hermes_gateway.envelope import SessionKey
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.program import CommandProcess

log = structlog.get_logger("hermes.tools")

NOTICE_CHARS = 1000
ASK_TO_LEAVE = "If that is needed, call again with outside_sandbox, which asks the user."

#: Takes a command's exit code and output, and says what the sandbox denied it, if anything.
Hint = Callable[[int, str], str]


def note_field(process: CommandProcess, hint: str) -> dict[str, str]:
    """Return the `note` of a command's result, or no field if the sandbox has nothing to say."""
    # A note on what really happened is better than a guess that ends in advice to leave the sandbox.
    hint = "" if process.notes and hint.endswith(ASK_TO_LEAVE) else hint
    note = " ".join(filter(None, (*process.notes, hint)))
    return {"note": note} if note else {}


class BackgroundLimits(Struct, frozen=True):
    """How many commands all chats together may have."""

    running: int = 16
    #: Those that have ended count too. The oldest of them is forgotten first.
    remembered: int = 64


class BackgroundCommand:
    """One command, from its start until it is forgotten."""

    def __init__(
        self,
        command: str,
        process: CommandProcess,
        hint: Hint,
        context: ToolContext,
        timeout: float | None,
        notify: bool,
    ) -> None:
        self.id = f"proc_{os.urandom(6).hex()}"
        self.command, self.process, self.owner = command, process, context.session_key
        self.hint = hint
        self.status = "running"
        self.exit_code: int | None = None
        self._task = start_task(self._watch(context, timeout, notify), process=self.id)

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def kill(self) -> None:
        """Kill it with all that it has started, and wait for that."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _watch(self, context: ToolContext, timeout: float | None, notify: bool) -> None:
        try:
            finished = await self.process.wait(timeout)
        finally:
            self.status = "killed"
        self.status, self.exit_code = "exited", finished.code
        if not notify:
            return
        try:
            output = await context.filter_output(self.command, finished.stdout, finished.code)
            if len(output) > NOTICE_CHARS:
                # Only whole lines are kept, since half of a secret would escape masking.
                output = output[-NOTICE_CHARS:].partition("\n")[2]
            notice = f"Background command {self.id} ended with exit code {finished.code}."
            notice = " ".join((notice, *self.process.notes))
            await context.person.tell(f"{notice}\n```\n{output.rstrip()}\n```" if output.strip() else notice)
        except Exception:
            # The model can still learn the outcome from the `process` tool.
            log.exception("Could not report that a background command ended")


class BackgroundCommands:
    """The background commands of all chats."""

    def __init__(self, limits: BackgroundLimits | None = None) -> None:
        self._limits = limits or BackgroundLimits()
        self._jobs: dict[str, BackgroundCommand] = {}
        self._starting = 0

    async def start(
        self,
        command: str,
        spawn: Callable[[], Awaitable[CommandProcess]],
        hint: Hint,
        context: ToolContext,
        timeout: float | None,
        notify: bool,
    ) -> BackgroundCommand:
        """Call `spawn`, unless too many commands are running. With `notify`, the chat hears of the end."""
        limits = self._limits
        if self._starting + sum(not job.has_ended for job in self._jobs.values()) >= limits.running:
            raise ToolError(f"{limits.running} background commands are running already. Kill one, or wait.")
        self._starting += 1
        try:
            process = await spawn()
        finally:
            self._starting -= 1
        if len(self._jobs) >= limits.remembered:
            del self._jobs[next(job.id for job in self._jobs.values() if job.has_ended)]
        job = BackgroundCommand(command, process, hint, context, timeout, notify)
        self._jobs[job.id] = job
        # A task that is cancelled before its first step would never kill its process.
        await asyncio.sleep(0)
        return job

    def owned_by(self, owner: SessionKey) -> dict[str, BackgroundCommand]:
        """Return one chat's commands, by id."""
        return {job.id: job for job in self._jobs.values() if job.owner == owner}

    async def close(self) -> None:
        running = [job for job in self._jobs.values() if not job.has_ended]
        for job in running:
            log.info("Killing a background command at shutdown", process=job.id)
        await asyncio.gather(*(job.kill() for job in running))
