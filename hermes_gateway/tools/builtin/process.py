"""The `process` tool: list this chat's background commands, read one's output, or kill it."""

from functools import partial
from typing import Literal, get_args

from msgspec import Struct

from hermes_gateway.tools.background import BackgroundCommand, BackgroundCommands, note_field
from hermes_gateway.tools.base import Arguments, Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool

Action = Literal["list", "poll", "kill"]


class Call(Struct):
    action: Action
    #: The id that `terminal` returned for the command.
    session_id: str = ""


def _normalize(arguments: Arguments) -> Arguments:
    """Refuse an unknown action with a list of the known ones, and turn an id such as a pid into text."""
    if arguments.get("action") not in get_args(Action):
        raise ToolError("`action` must be list, poll or kill.")
    return {"action": arguments["action"], "session_id": str(arguments.get("session_id"))}


async def run(background: BackgroundCommands, call: Call, context: ToolContext) -> str:
    own = background.owned_by(context.session_key)
    if call.action == "list":
        return result(processes=[_summary(job) for job in own.values()])
    if not (job := own.get(call.session_id)):
        raise ToolError("This chat has no background command with that session_id. A restart ends all.")
    if call.action == "kill":
        await job.kill()
    output = await context.filter_output(job.command, job.process.stdout.text(), job.exit_code or 0)
    note = note_field(job.process, job.hint(job.exit_code or 0, output))
    return result(**_summary(job), output=output, **note)


def _summary(job: BackgroundCommand) -> dict[str, object]:
    return {
        "session_id": job.id,
        "command": job.command[:200],
        "status": job.status,
        "exit_code": job.exit_code,
    }


def process_tool(background: BackgroundCommands) -> Tool:
    return define_tool(
        "process",
        "List background commands, see one's output, or kill it.",
        toolset="terminal",
        arguments=Call,
        run=partial(run, background),
        normalize=_normalize,
    )
