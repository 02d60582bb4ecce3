"""The rules on typing into a background command. It may be a shell, so input counts as a command line."""

from msgspec.structs import replace

from hermes_gateway.tools.background import BackgroundCommand
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.shell import losses, paths
from hermes_gateway.tools.shell.review import Line

_OUTSIDE = (
    "that command runs outside the sandbox, so its input can act with all of your rights and credentials"
)
_ANOTHERS = "somebody else started that command, so it has their rights"


def judge_input(job: BackgroundCommand, keys: str, context: ToolContext) -> Concern | None:
    """Return why these keys need approval. No answer is remembered, since their meaning cannot be known."""
    line = job.terminal().line_with(keys)
    action = f"# Typed into: {' '.join(job.title.split())}\n{line}"
    if context.settings.approvals.deny and (refusal := Line(line, job.request.folder, context).refusal()):
        return replace(refusal, action=action)
    if job.request.is_outside:
        return Concern(action, _OUTSIDE)
    if context.role != "owner" and job.starter != (context.role, context.source.user_id):
        return Concern(action, _ANOTHERS)
    return None


async def type_into(job: BackgroundCommand, keys: str, context: ToolContext) -> int:
    """Type approved keys, after the checkpoints that a new command would get. Returns the bytes written."""
    # A call that ran beside this one may have typed the start of the line since it was judged.
    if (concern := judge_input(job, keys, context)) and concern.forbidden:
        raise ToolError(f"This is never allowed: {concern.reason}")
    request, line = job.request, job.terminal().line_with(keys)
    # What the line does depends on the program that reads it, so the program's own line counts too.
    steps = paths.steps_of(line, request.folder, context)
    program = paths.steps_of(request.command, request.folder, context)
    await losses.take_checkpoints([*program, *steps], request.folder, request.is_outside, True, context)
    if request.is_outside:
        await context.executor.before_input(context)
    elif concern := await losses.loss_concern(line, request.folder, steps, context):
        await context.person.require_approval(concern)
    return await job.terminal().type(keys)
