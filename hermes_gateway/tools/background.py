"""Commands that outlive their turn. The `terminal` tool starts them, and the `process` tool watches them.

Each belongs to one chat, and none outlives the gateway.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import structlog
from msgspec import Struct

from hermes_gateway.config.secrets import Secrets
from hermes_gateway.envelope import SessionKey
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools import endings
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.program import CommandProcess, Finished

if TYPE_CHECKING:
    from hermes_gateway.tools.pseudo_terminal import PseudoTerminal

log = structlog.get_logger("hermes.tools")

#: How much of a command's output is kept for `process`, half from its start and half from its end.
LOG_BYTES = 256 << 10
ASK_TO_LEAVE = "If that is needed, call again with outside_sandbox, which asks the user."
#: How often a `wait` looks for a new message.
_LOOK_SECONDS = 0.25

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


class Request(Struct, frozen=True, kw_only=True):
    """What is known of a command before it starts."""

    command: str
    folder: str
    is_outside: bool
    hint: Hint
    timeout: float | None
    #: Its end gets a turn of the agent.
    notify: bool
    #: Without one it takes no input.
    terminal: PseudoTerminal | None


class BackgroundCommand:
    """One command, from its start until it is forgotten."""

    def __init__(self, request: Request, process: CommandProcess, context: ToolContext) -> None:
        self.id = f"proc_{os.urandom(6).hex()}"
        self.request, self.process = request, process
        # A child or a /background task ends, and somebody must still be able to kill what it started.
        self.owner = context.session_key.conversation
        self.starter = (context.role, context.source.user_id)
        self.status = "running"
        self.exit_code: int | None = None
        self._follow_ups = context.follow_ups
        self._waiters = 0
        self._is_settled = False
        self._secrets = Secrets(context.settings)
        #: The start of the command, without secrets.
        self.title = endings.title(self._secrets.mask(request.command))
        self._task = start_task(self._watch(context), process=self.id)

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    def terminal(self) -> PseudoTerminal:
        """Return its terminal, or raise `ToolError` if it cannot take input."""
        if self.status != "running":
            raise ToolError("The command has ended. Use log to see its output.")
        if self.request.terminal is None:
            raise ToolError("The command takes no input. Start it again with background and pty.")
        return self.request.terminal

    async def readable(self, written: str) -> str:
        """Return output as plain lines. Secrets are masked now, since half of one would escape that later."""
        from hermes_gateway.tools.terminal_text import plain_text

        return self._secrets.mask(await asyncio.to_thread(plain_text, written))

    async def wait(self, timeout: float, has_new_message: Callable[[], bool]) -> bool:
        """Wait for its end or the timeout. Returns False if a new message has cut the wait short."""
        self._waiters += 1
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not self.has_ended:
                        if has_new_message():
                            return False
                        await asyncio.wait([self._task], timeout=_LOOK_SECONDS)
            return True
        finally:
            self._waiters -= 1

    async def settle(self) -> None:
        """Take note that the model knows the ending, which then needs no report."""
        was_settled, self._is_settled = self._is_settled, True
        if self._follow_ups.is_available and not was_settled:
            await self._follow_ups.withdraw(self.id)

    async def kill(self) -> None:
        """Kill it with all that it has started, and wait for that."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _watch(self, context: ToolContext) -> None:
        request = self.request
        try:
            finished = await self.process.wait(request.timeout)
        finally:
            self.status = "killed"
        self.status, self.exit_code = "exited", finished.code
        try:
            if self._waiters:
                await self.settle()
            elif self._follow_ups.is_available or request.notify:
                await self._report(finished, context)
        except Exception:
            # The model can still learn the outcome from the `process` tool.
            log.exception("Could not report that a background command ended")

    async def prepare_for_restart(self) -> None:
        """Have the conversation told at the next start, should the gateway stop before the command."""
        if self._follow_ups.is_available:
            ending = endings.by_restart(self.id, self.title, self.request.notify)
            await self._follow_ups.on_restart(self.id, ending.text, ending.notice, self.request.notify)

    async def _report(self, finished: Finished, context: ToolContext) -> None:
        request = self.request
        output = await self.readable(self.process.stdout.text())
        output = await context.filter_output(request.command, output, finished.code)
        note = note_field(self.process, request.hint(finished.code, output)).get("note", "")
        if finished.timed_out:
            note = f"It was killed at its timeout of {request.timeout:g} s. {note}".strip()
        ending = endings.by_exit(
            self.id, self.title, request.notify, finished.code, output, self._secrets.mask(note)
        )
        if self._is_settled:
            return
        if not self._follow_ups.is_available:
            await context.person.tell(ending.notice)
        elif request.notify:
            await self._follow_ups.send(self.id, ending.text, ending.notice)
        else:
            await self._follow_ups.note(self.id, ending.text, ending.notice)


class BackgroundCommands:
    """The background commands of all chats."""

    def __init__(self, limits: BackgroundLimits | None = None) -> None:
        self._limits = limits or BackgroundLimits()
        self._jobs: dict[str, BackgroundCommand] = {}
        self._starting = 0

    async def start(
        self, request: Request, spawn: Callable[[], Awaitable[CommandProcess]], context: ToolContext
    ) -> BackgroundCommand:
        """Call `spawn`, unless too many commands are running."""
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
        job = BackgroundCommand(request, process, context)
        self._jobs[job.id] = job
        await job.prepare_for_restart()
        # A task that is cancelled before its first step would never kill its process.
        await asyncio.sleep(0)
        return job

    def owned_by(self, owner: SessionKey) -> dict[str, BackgroundCommand]:
        """Return the commands of the key's conversation, by id."""
        return {job.id: job for job in self._jobs.values() if job.owner == owner.conversation}

    async def close(self) -> None:
        """Kill them all. Their conversations hear of that at the next start."""
        running = [job for job in self._jobs.values() if not job.has_ended]
        for job in running:
            log.info("Killing a background command at shutdown", process=job.id)
        await asyncio.gather(*(job.kill() for job in running))
