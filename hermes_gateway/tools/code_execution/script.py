"""Judging a script, and running it: in the sandbox, or with a person's yes where there is none."""

import socket
import sys
import time

from hermes_gateway.system.tasks import start_task
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools.background import ASK_TO_LEAVE, note_field
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.builtin.terminal import call_environment
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.code_execution import hermes_tools
from hermes_gateway.tools.code_execution.call_server import CallServer
from hermes_gateway.tools.code_execution.turn_tools import TurnTools
from hermes_gateway.tools.files import locate
from hermes_gateway.tools.program import CommandProcess, Finished, Program
from hermes_gateway.tools.shell import hints, losses, prefixes
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.review import asks_about_everything
from hermes_gateway.tools.shell.words import Word

#: Stands for the command line, as in a question about a host.
_LINE = "execute_code"
_NO_SANDBOX = "there is no sandbox, so this script would run with all of your rights, files and credentials"
_CURE = "To allow it, switch the sandbox on (see `hermes doctor`), or set approvals.cron_mode to approve."
_HOW_TO_LEAVE = "A script cannot leave it. If that is needed, use terminal with outside_sandbox."


def judge_script(code: str, context: ToolContext) -> Concern | None:
    """Return why the script may not run unasked. No answer is remembered, as a script can do anything."""
    action = f"# A Python script of {len(code):,} characters\n{code}"
    if pattern := prefixes.refusing_pattern(code, None, context.settings.approvals.deny):
        return Concern(action, f"it matches {pattern!r} in approvals.deny", forbidden=True)
    if not context.confined:
        return Concern(action, _NO_SANDBOX, cure=_CURE)
    if asks_about_everything(context):
        return Concern(action, "approvals.mode is manual, so every script asks. It would run in the sandbox")
    return None


async def run_script(code: str, tools: TurnTools, context: ToolContext) -> str:
    """Run an approved script to its end, and return the tool's result."""
    limits, folder, began = context.settings.code_execution, locate("", context), time.monotonic()
    server = CallServer(tools, context.turn_id, limits.max_tool_calls)
    # To the rules on commands, it is a program of which nothing is known.
    steps = [Step((Word(_LINE),), folder)]
    await losses.take_checkpoints(steps, folder, not context.confined, False, context)
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = await _start(theirs.fileno(), folder, server, context)
        serving = start_task(server.serve(ours, code))
        try:
            finished = await process.wait(limits.timeout)
        finally:
            serving.cancel()
            await end_of(serving)
    if not serving.cancelled():
        serving.result()
    output = await context.filter_output(code, finished.stdout.rstrip("\n"), finished.code)
    hint = ""
    if context.confined:
        await hints.report_missing_trust(steps, finished.code, output, context)
        hint = hints.after_confined(steps, finished.code, output, context)
    note = note_field(process, hint).get("note", "").replace(ASK_TO_LEAVE, _HOW_TO_LEAVE)
    remarks = {"error": _error(finished, limits.timeout), "note": " ".join((*server.notes, note)).strip()}
    return result(
        status="timeout" if finished.timed_out else "error" if finished.code else "success",
        output=output,
        exit_code=finished.code,
        tool_calls_made=server.calls_made,
        duration_seconds=round(time.monotonic() - began, 2),
        **{name: text for name, text in remarks.items() if text},
    )


async def _start(descriptor: int, folder: str, server: CallServer, context: ToolContext) -> CommandProcess:
    start = context.executor.start_confined if context.confined else context.executor.start_outside
    try:
        context.settings.workspace.mkdir(parents=True, exist_ok=True)
        program = Program(
            # Without a buffer, a script that is killed has still shown all that it printed.
            (sys.executable, "-P", "-B", "-u", "-X", "utf8", hermes_tools.__file__, str(descriptor), _LINE),
            env=call_environment(context, folder),
            cwd=folder,
            merge_stderr=True,
            max_bytes=context.settings.tool_output.max_bytes,
            pass_fds=(descriptor,),
            excused=lambda: server.seconds_asking,
        )
        return await start(program, context)
    except OSError as error:
        raise ToolError(f"The script could not be started: {error}") from None


def _error(finished: Finished, timeout: float) -> str:
    if finished.timed_out:
        return f"Killed after {timeout:g} s (code_execution.timeout). Run a long job in the background."
    return f"The script ended with exit code {finished.code}. See its output." if finished.code else ""
