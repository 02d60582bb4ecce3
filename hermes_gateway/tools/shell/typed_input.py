"""The rules on typing into a background command. It may be a shell, so input counts as a command line."""

from msgspec.structs import replace

from hermes_gateway.tools.background import BackgroundCommand
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.pseudo_terminal import PseudoTerminal
from hermes_gateway.tools.shell import losses, paths
from hermes_gateway.tools.shell.review import Line

_OUTSIDE = (
    "that command runs outside the sandbox, so its input can act with all of your rights and credentials"
)
_ANOTHERS = "somebody else started that command, so it has their rights"


def terminal_of(job: BackgroundCommand) -> PseudoTerminal:
    """Return the terminal of a command that can take input, or raise `ToolError`."""
    if job.status != "running":
        raise ToolError("The command has ended. Use log to see its output.")
    if job.request.terminal is None:
        raise ToolError("The command takes no input. Start it again with background and pty.")
    return job.request.terminal


def judge_input(job: BackgroundCommand, keys: str, context: ToolContext) -> Concern | None:
    """Return why these keys need approval. No answer is remembered, since their meaning cannot be known."""
    line = _whole_line(job, keys)
    action = f"# Typed into: {' '.join(job.title.split())}\n{line.removesuffix(chr(10))}"
    if context.settings.approvals.deny and (refusal := Line(line, job.request.folder, context).refusal()):
        return replace(refusal, action=action)
    if job.request.is_outside:
        return Concern(action, _OUTSIDE)
    if context.role != "owner" and job.starter != (context.role, context.source.user_id):
        return Concern(action, _ANOTHERS)
    return None


async def type_into(job: BackgroundCommand, keys: str, context: ToolContext) -> int:
    """Type approved keys, after the checkpoints that a new command would get. Returns the bytes written."""
    request, line = job.request, _whole_line(job, keys)
    # What the line does depends on the program that reads it, so the program's own line counts too.
    steps = paths.steps_of(line, request.folder, context)
    program = paths.steps_of(request.command, request.folder, context)
    await losses.take_checkpoints([*program, *steps], request.folder, request.is_outside, True, context)
    if not request.is_outside and (
        concern := await losses.loss_concern(line, request.folder, steps, context)
    ):
        await context.person.require_approval(concern)
    return await terminal_of(job).type(keys)


def _whole_line(job: BackgroundCommand, keys: str) -> str:
    """Return the keys after those that were typed earlier on the same line."""
    return (terminal_of(job).open_line + keys).replace("\r", "\n")
