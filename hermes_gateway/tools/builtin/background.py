"""Commands that outlive their turn. Each belongs to one chat, and none outlives the gateway."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING

import structlog

from hermes_gateway.tools.base import Arguments, ToolContext, ToolError
from hermes_gateway.tools.calls import result

if TYPE_CHECKING:
    from collections.abc import Callable

    from hermes_gateway.system.child_process import Child

log = structlog.get_logger("hermes.tools")

MAX_RUNNING = 16
MAX_REMEMBERED = 64
NOTICE_CHARS = 1000


class _Job:
    def __init__(
        self, command: str, child: Child, context: ToolContext, timeout: float | None, notify: bool
    ) -> None:
        self.id = f"proc_{os.urandom(6).hex()}"
        self.command, self.child, self.owner = command, child, context.session_key
        self.status = "running"
        self.exit_code: int | None = None
        self.task = asyncio.create_task(self._watch(context, timeout, notify))

    async def _watch(self, context: ToolContext, timeout: float | None, notify: bool) -> None:
        try:
            finished = await self.child.wait(timeout)
        finally:
            self.status = "killed"
        self.status, self.exit_code = "exited", finished.code
        if not notify:
            return
        try:
            output = await context.filter_output(self.command, finished.stdout, finished.code)
            if len(output) > NOTICE_CHARS:
                # Whole lines only: half of a secret would escape masking.
                output = output[-NOTICE_CHARS:].partition("\n")[2]
            notice = f"Background command {self.id} ended with exit code {finished.code}."
            await context.notify(f"{notice}\n```\n{output.rstrip()}\n```" if output.strip() else notice)
        except Exception:
            # The outcome can still be had by polling.
            log.exception("Could not report that a background command ended", process=self.id)

    def summary(self) -> dict[str, object]:
        return {
            "session_id": self.id,
            "command": self.command[:200],
            "status": self.status,
            "exit_code": self.exit_code,
        }


class BackgroundCommands:
    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}

    async def start(
        self,
        command: str,
        spawn: Callable[[], Child],
        context: ToolContext,
        timeout: float | None,
        notify: bool,
    ) -> str:
        ended = [job for job in self._jobs.values() if job.task.done()]
        if len(self._jobs) - len(ended) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} background commands are running already. Kill one, or wait.")
        if len(self._jobs) >= MAX_REMEMBERED:
            del self._jobs[ended[0].id]
        job = _Job(command, spawn(), context, timeout, notify)
        self._jobs[job.id] = job
        # A task that is cancelled before its first step would never kill its child.
        await asyncio.sleep(0)
        return result(
            output="Started in the background.", session_id=job.id, pid=job.child.pid, exit_code=0, error=None
        )

    async def manage(self, arguments: Arguments, context: ToolContext) -> str:
        own = {job.id: job for job in self._jobs.values() if job.owner == context.session_key}
        action = arguments.get("action")
        if action == "list":
            return result(processes=[job.summary() for job in own.values()])
        if action not in ("poll", "kill"):
            raise ToolError("`action` must be list, poll or kill.")
        if not (job := own.get(str(arguments.get("session_id")))):
            raise ToolError("This chat has no background command with that session_id. A restart ends all.")
        if action == "kill":
            job.task.cancel()
            await asyncio.wait([job.task])
        output = await context.filter_output(job.command, job.child.stdout.text(), job.exit_code or 0)
        return result(**job.summary(), output=output)

    async def close(self) -> None:
        running = [job for job in self._jobs.values() if not job.task.done()]
        for job in running:
            log.info("Killing a background command at shutdown", process=job.id)
            job.task.cancel()
        await asyncio.gather(*(job.task for job in running), return_exceptions=True)
