"""The `process` tool: follow this chat's background commands, type into them, or kill them."""

import asyncio
from functools import partial
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from hermes_gateway.envelope import SessionKey
from hermes_gateway.tools.background import BackgroundCommand, BackgroundCommands, note_field
from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import Advertised, define_tool
from hermes_gateway.tools.program import Output

Action = Literal["list", "poll", "log", "wait", "kill", "write", "submit", "close"]

_NOT_FOUND = "This chat has no background command with that session_id. A restart ends all. See list."
#: Models often escape the character once too often.
_SPELLED_CTRL_C = ("\\u0003", "\\x03")


class Call(Struct):
    action: Action
    #: The id that `terminal` returned for the command.
    session_id: str = ""
    #: A question must be able to show all of it.
    data: Annotated[str, Meta(max_length=10_000)] = ""
    timeout: Annotated[float, Meta(ge=0), Advertised(as_type=int)] = 0
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1)] = 200

    @property
    def keys(self) -> str:
        """What is typed. Enter is a carriage return, which a terminal hands to most programs as a newline."""
        if self.action == "write":
            return "\x03" if self.data in _SPELLED_CTRL_C else self.data
        # A second Enter after one line would answer the next prompt unseen.
        line = self.data.removesuffix("\n").removesuffix("\r")
        return f"{self.data if chr(10) in line else line}\r"


def _normalize(arguments: Arguments) -> Arguments:
    """Refuse an unknown action with a list of the known ones, and take a number such as a pid for text."""
    if arguments.get("action") not in get_args(Action):
        raise ToolError(f"`action` must be one of {', '.join(get_args(Action))}.")
    numbers = [name for name in ("session_id", "data") if type(arguments.get(name)) in (int, float)]
    # Some models fill in every argument, with zero for those that they do not mean.
    return {
        **arguments,
        "limit": arguments.get("limit") or None,
        **{it: str(arguments[it]) for it in numbers},
    }


def _typed_into(background: BackgroundCommands, call: Call, key: SessionKey) -> BackgroundCommand | None:
    return background.owned_by(key).get(call.session_id) if call.action in ("write", "submit") else None


def as_command(background: BackgroundCommands, call: Call, key: SessionKey) -> str | None:
    job = _typed_into(background, call, key)
    return job.terminal().line_with(call.keys) if job else None


def review(background: BackgroundCommands, call: Call, context: ToolContext) -> Concern | None:
    if not (job := _typed_into(background, call, context.session_key)):
        return None
    # The shell policy is loaded by the first command.
    from hermes_gateway.tools.shell.typed_input import judge_input

    return judge_input(job, call.keys, context)


async def run(background: BackgroundCommands, call: Call, context: ToolContext) -> str:
    own = background.owned_by(context.session_key)
    if call.action == "list":
        return result(processes=[_summary(job) for job in own.values()])
    if not (job := own.get(call.session_id)):
        return result(status="not_found", error=_NOT_FOUND)
    if call.action in ("write", "submit", "close"):
        return await _give_input(job, call, context)
    if call.action == "kill":
        # Both are under way at once, so that /stop cannot leave a killed command to be reported as lost.
        await asyncio.gather(job.kill(), job.settle())
    is_patient = True
    if call.action == "wait":
        longest = context.settings.terminal.timeout
        is_patient = await job.wait(min(call.timeout or longest, longest), context.has_new_message)
    # The state is read before the output, so that an ending is never shown without its last lines.
    fields = _summary(job)
    if job.status != "running" and not (call.action == "poll" and job.request.notify):
        await job.settle()
    elif job.status == "running" and call.action == "wait":
        fields["status"] = "timeout" if is_patient else "interrupted"
    return result(**fields, **await _output_fields(job, call, context))


async def _give_input(job: BackgroundCommand, call: Call, context: ToolContext) -> str:
    from hermes_gateway.tools.shell import typed_input

    async with job.terminal().keyboard:
        if call.action == "close":
            await job.terminal().end_input()
            return result(status="ok", message="Sent the end of input (Ctrl-D).")
        return result(status="ok", bytes_written=await typed_input.type_into(job, call.keys, context))


async def _output_fields(job: BackgroundCommand, call: Call, context: ToolContext) -> dict[str, object]:
    code, max_bytes = job.exit_code or 0, context.settings.tool_output.max_bytes
    fields: dict[str, object] = {}
    if call.action == "log":
        from hermes_gateway.tools.output_pages import read_page

        page = await read_page(job.process.stdout, job.readable, call.offset, call.limit, max_bytes)
        text, fields = page.text, {"total_lines": page.total_lines, "showing": page.showing}
    else:
        text = await job.readable(job.process.stdout.text())
    bounded = Output(max_bytes)
    bounded.add(text.encode())
    output = await context.filter_output(job.request.command, bounded.text(), code)
    return {"output": output, **fields, **note_field(job.process, job.request.hint(code, output))}


def _summary(job: BackgroundCommand) -> dict[str, object]:
    return {"session_id": job.id, "command": job.title, "status": job.status, "exit_code": job.exit_code}


def process_tool(background: BackgroundCommands) -> Tool:
    return define_tool(
        "process",
        "Manage the commands that terminal started with background, by their session_id. "
        "list: all of them. poll: status and output now. wait: until it ends, or timeout seconds pass. "
        "log: limit (200) lines of output from line offset, or the last ones without offset. kill: end it. "
        "For a command started with pty: submit types data and Enter, write types only data "
        "(\\u0003 is Ctrl-C), and close ends its input. Then wait with a short timeout to see its answer.",
        toolset="terminal",
        arguments=Call,
        run=partial(run, background),
        review=partial(review, background),
        normalize=_normalize,
        as_command=partial(as_command, background),
        summary="wait for, read, type into or kill a background job",
    )
