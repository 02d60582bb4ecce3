"""Starting a reviewed command line where it belongs, and explaining its result."""

import os
from functools import partial

from msgspec.structs import replace

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.policy import folders
from hermes_gateway.tools.program import CommandProcess, Program, Steady
from hermes_gateway.tools.shell import hints, losses, paths
from hermes_gateway.tools.shell.placement import Placement, place
from hermes_gateway.tools.shell.steady import steady_paths

#: Goes before a line whose new folder had to be made for it, so that its own `mkdir` does not fail.
_TOLERANT_MKDIR = 'mkdir() { command mkdir -p "$@"; }; '


class Launch:
    """One call of the `terminal` tool, from its approval on."""

    def __init__(self, command: str, folder: str, wants_outside: bool, context: ToolContext) -> None:
        self._command, self._folder, self._wants_outside = command, folder, wants_outside
        self._context = context
        self._steps = paths.steps_of(command, folder, context)
        self.is_outside = not context.confined or self._place().is_outside

    async def start(self, program: Program) -> CommandProcess:
        """Raises `ToolError` if it may not run after all, and `OSError` if it cannot be started."""
        context, steps = self._context, self._steps
        if not self.is_outside and self._make_trusted_folders():
            program = replace(program, argv=(*program.argv[:-1], _TOLERANT_MKDIR + self._command))
        await losses.take_checkpoints(steps, self._folder, self.is_outside, program.background, context)
        if self.is_outside:
            if context.confined:
                steady = steady_paths(self._command, self._folder, context)
                program = replace(program, steady=steady, check=partial(self._require_leave, steady))
            return await context.executor.start_outside(program, context)
        if concern := await losses.loss_concern(self._command, self._folder, steps, context):
            await context.person.require_approval(concern)
        return await context.executor.start_confined(program, context)

    def hint(self, code: int, output: str) -> str:
        """Return what the model should know about the sandbox's part in this result, or an empty string."""
        if not self.is_outside:
            return hints.after_confined(self._steps, code, output, self._context)
        return hints.after_outside(self._steps, self._context) if self._context.confined else ""

    async def report_missing_trust(self, code: int, output: str) -> None:
        if not self.is_outside:
            await hints.report_missing_trust(self._steps, code, output, self._context)

    def _place(self) -> Placement:
        return place(self._command, self._folder, self._wants_outside, self._context)

    def _require_leave(self, steady: Steady) -> None:
        """Judge the line once more, at a moment when no confined command can swap a link."""
        is_same = steady == steady_paths(self._command, self._folder, self._context)
        if not (is_same and self._place().may_leave(self._context)):
            raise ToolError("What the command names has changed since it was judged, so it did not run.")

    def _make_trusted_folders(self) -> bool:
        """Make the trusted folders that the line would, since only what exists can be mounted."""
        written = paths.unwritable(paths.writes(self._steps), self._context)
        wanted = [each.path if each.is_folder else os.path.dirname(each.path) for each in written]
        if not wanted:
            return False
        before = folders.writable_folders(self._context)
        folders.create_trusted(wanted, self._context)
        return folders.writable_folders(self._context) != before
