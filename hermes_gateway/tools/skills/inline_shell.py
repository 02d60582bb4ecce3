"""Replacing each !`command` in a skill with its output.

The commands go through the `terminal` tool, so roles, hooks, approvals and the sandbox treat them like any
other command.
"""

import re
from collections.abc import Awaitable, Callable

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.tools.base import Arguments, ToolContext

#: Calls a tool by name in the running turn with this id, and returns its result.
CallTool = Callable[[int, str, Arguments], Awaitable[str]]

MAX_COMMANDS = 20
MAX_OUTPUT_CHARS = 4000
_COMMAND = re.compile(r"!`([^`\n]+)`")


class _Ran(msgspec.Struct):
    output: str = ""
    exit_code: int | None = 0
    error: str | None = None


async def with_commands_run(text: str, folder: str, context: ToolContext, call_tool: CallTool) -> str:
    outputs: dict[str, str] = {}
    timeout = context.settings.skills.inline_shell_timeout
    for command in list(dict.fromkeys(_COMMAND.findall(text)))[:MAX_COMMANDS]:
        arguments = {"command": command, "workdir": folder, "timeout": timeout}
        outputs[command] = _output_in(await call_tool(context.turn_id, "terminal", arguments), command)
    too_many = f"[Not run: a skill may have {MAX_COMMANDS} inline commands.]"
    return _COMMAND.sub(lambda found: outputs.get(found[1], too_many), text)


def _output_in(result: str, command: str) -> str:
    try:
        ran = outside_json.decode(result, _Ran)
    except msgspec.DecodeError:
        ran = _Ran(result)  # A hook has rewritten it.
    output = ran.output[:MAX_OUTPUT_CHARS] + ("[cut]" if ran.output[MAX_OUTPUT_CHARS:] else "")
    if ran.error or ran.exit_code:
        return f"{output}[`{command}` failed: {ran.error or f'exit code {ran.exit_code}'}]"
    return output
