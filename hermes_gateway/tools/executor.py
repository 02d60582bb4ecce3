"""The one way in which a tool starts a process. Tools reach it as `context.executor`.

What the operator set up, such as hooks and MCP servers, does not pass here.
"""

from hermes_gateway.config.settings import Settings
from hermes_gateway.system.child_process import Child
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.program import CommandProcess, Process, Program


class LocalExecutor:
    """Runs programs on this machine, as the gateway's user."""

    async def can_confine(self, settings: Settings) -> bool:
        return False

    def start(self, program: Program) -> Process:
        return Child(
            program.argv,
            env=program.env,
            cwd=program.cwd,
            stdin=program.stdin,
            merge_stderr=program.merge_stderr,
            max_bytes=program.max_bytes,
        )

    async def start_confined(self, program: Program, context: ToolContext) -> CommandProcess:
        raise NotImplementedError

    async def start_outside(self, program: Program, context: ToolContext) -> CommandProcess:
        raise NotImplementedError

    async def close(self) -> None:
        """Release what the sandbox holds."""
