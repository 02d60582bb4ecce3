"""The one way in which a tool starts a process. Tools reach it as `context.executor`.

What the operator set up, such as hooks and MCP servers, does not pass here.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import structlog

from hermes_gateway.config.settings import Settings
from hermes_gateway.system.child_process import Child
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.program import CommandProcess, Process, Program

if TYPE_CHECKING:
    from hermes_gateway.tools.sandbox.confinement import Sandbox
    from hermes_gateway.tools.sandbox.probe import SandboxStatus

log = structlog.get_logger("hermes.tools")


class _PlainCommand(Child):
    """A process that the sandbox has nothing to say about."""

    @property
    def notes(self) -> list[str]:
        return []


class LocalExecutor:
    """Runs programs on this machine, as the gateway's user. The sandbox is loaded when first needed."""

    def __init__(self) -> None:
        self._status: SandboxStatus | None = None
        self._has_warned = False
        self._sandbox: Sandbox | None = None

    async def can_confine(self, settings: Settings) -> bool:
        if not settings.terminal.sandbox:
            return False
        from hermes_gateway.tools.sandbox.probe import probe

        self._status = await probe(settings)
        return self._status.works

    def start(self, program: Program) -> Process:
        return _start(program)

    async def start_confined(self, program: Program, context: ToolContext) -> CommandProcess:
        return await self._loaded_sandbox().start_confined(program, context)

    async def start_outside(self, program: Program, context: ToolContext) -> CommandProcess:
        if (status := self._status) and not status.works and not self._has_warned:
            self._has_warned = True
            log.warning(f"Commands are not confined, so more of them ask: {status.reason}. {status.cure}")
        if context.confined or self._sandbox:
            return await self._loaded_sandbox().start_outside(program, context, _start)
        return _start(program)

    async def before_input(self, context: ToolContext) -> None:
        if context.confined or self._sandbox:
            await self._loaded_sandbox().before_input(context)

    async def close(self) -> None:
        """Release what the sandbox holds."""
        if self._sandbox:
            await self._sandbox.close()

    def _loaded_sandbox(self) -> Sandbox:
        if self._sandbox is None:
            from hermes_gateway.tools.sandbox.confinement import Sandbox

            self._sandbox = Sandbox()
        return self._sandbox


def _start(program: Program) -> _PlainCommand:
    if program.check:
        program.check()
    return _PlainCommand(
        program.argv,
        env=program.env,
        cwd=program.cwd,
        stdin=program.stdin,
        merge_stderr=program.merge_stderr,
        max_bytes=program.max_bytes,
        pass_fds=program.pass_fds,
        excused=program.excused,
    )
