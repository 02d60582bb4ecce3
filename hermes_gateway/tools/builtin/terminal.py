"""The `terminal` tool: one bash command, in an environment without the gateway's secrets."""

import os
import shlex
import shutil
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from hermes_gateway.config.secrets import scrubbed_environment
from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.background import LOG_BYTES, BackgroundCommands, Request, note_field
from hermes_gateway.tools.base import Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import Advertised, define_tool
from hermes_gateway.tools.files import CODE_SEARCH_PATHS, locate, replace_file, user_home
from hermes_gateway.tools.policy.commands import judge_command
from hermes_gateway.tools.program import CommandProcess, Program

if TYPE_CHECKING:
    from hermes_gateway.tools.pseudo_terminal import PseudoTerminal

#: The longest that the model may ask for in the foreground, unless `terminal.timeout` is longer.
MAX_TIMEOUT = 600
#: These would make bash read a command differently from the approval policy.
_SHELL_SETTINGS = ("BASH", "SHELLOPTS", "CDPATH", "GLOBIGNORE", "POSIXLY_CORRECT", "OLDPWD")
_PTY_IGNORED = "The command had no terminal and no input, since pty works only with background."


class Call(Struct):
    """Without a `timeout`, `terminal.timeout` applies in the foreground, and none in the background."""

    command: Annotated[str, Meta(min_length=1, max_length=100_000)]
    timeout: Annotated[float, Meta(ge=0, le=1e9), Advertised(as_type=int)] = 0
    workdir: str = ""
    background: bool = False
    notify_on_complete: bool = False
    pty: bool = False
    outside_sandbox: bool = False

    def __post_init__(self) -> None:
        if "\0" in self.command:
            raise ValueError("a command cannot hold a NUL character")


def command_environment(settings: Settings) -> dict[str, str]:
    """Return the environment without secrets, in which `hermes` is this installation on this home."""
    inherited = scrubbed_environment(settings)
    inherited["PATH"] = f"{_launcher_folder(settings)}:{inherited.get('PATH', os.defpath)}"
    # An empty or relative entry would let a file in the workspace stand in for a trusted program or library.
    for name in inherited.keys() & CODE_SEARCH_PATHS:
        inherited[name] = ":".join(filter(os.path.isabs, inherited[name].split(":")))
    return {
        **{name: value for name, value in inherited.items() if not name.startswith(_SHELL_SETTINGS)},
        "HOME": user_home(settings),
        "HERMES_HOME": str(settings.home.root),
        "PAGER": "cat",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_OPTIONAL_LOCKS": "0",
    }


def _launcher_folder(settings: Settings) -> str:
    """Return a folder that holds only `hermes`. Our own bin/ would also put our `python` and `pip` first."""
    launcher = settings.home.root / "cache" / "bin" / "hermes"
    script = os.fsencode(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m hermes_gateway "$@"\n')
    if not launcher.exists() or launcher.read_bytes() != script:
        replace_file(str(launcher), script, mode=0o700)
    return str(launcher.parent)


def call_environment(context: ToolContext, folder: str) -> dict[str, str]:
    """Return `command_environment` with the variables that describe this call's session."""
    source = context.source
    session = {
        "PLATFORM": source.platform,
        "CHAT_ID": source.chat_id,
        "THREAD_ID": source.thread_id,
        "USER_ID": source.user_id,
        "USER_NAME": source.user_name,
        "KEY": context.session_key.text,
        "ID": context.session_id,
    }
    variables = {f"HERMES_SESSION_{name}": value.replace("\0", "") for name, value in session.items()}
    return {**command_environment(context.settings), **variables, "PWD": folder}


def review(call: Call, context: ToolContext) -> Concern | None:
    if not context.confined:
        return judge_command(call.command, context, call.workdir)
    # The shell policy is loaded by the first command.
    from hermes_gateway.tools.shell.placement import place

    return place(call.command, locate(call.workdir, context), call.outside_sandbox, context).concern


async def run(background: BackgroundCommands, call: Call, context: ToolContext) -> str:
    from hermes_gateway.tools.shell.launch import Launch

    settings = context.settings
    folder = locate(call.workdir, context)
    launch = Launch(call.command, folder, call.outside_sandbox, context)

    async def spawn(terminal: "PseudoTerminal | None" = None) -> CommandProcess:
        try:
            settings.workspace.mkdir(parents=True, exist_ok=True)
            environment = call_environment(context, folder)
            program = Program(
                (shutil.which("bash", path=environment["PATH"]) or "/bin/sh", "-c", "--", call.command),
                env=environment,
                cwd=folder,
                merge_stderr=True,
                max_bytes=max(settings.tool_output.max_bytes, LOG_BYTES if call.background else 0),
                background=call.background,
            )
            return await (terminal.start(program, launch.start) if terminal else launch.start(program))
        except OSError as error:
            raise ToolError(f"The command could not be started: {error}") from None

    if call.background:
        from hermes_gateway.tools.pseudo_terminal import PseudoTerminal

        terminal = PseudoTerminal() if call.pty else None
        request = Request(
            command=call.command,
            folder=folder,
            is_outside=launch.is_outside,
            hint=launch.hint,
            timeout=call.timeout or None,
            notify=call.notify_on_complete,
            terminal=terminal,
        )
        job = await background.start(request, partial(spawn, terminal), context)
        return result(
            output="Started in the background.",
            session_id=job.id,
            pid=job.process.pid,
            exit_code=0,
            error=None,
        )
    timeout = min(call.timeout, max(MAX_TIMEOUT, settings.terminal.timeout)) or settings.terminal.timeout
    process = await spawn()
    finished = await process.wait(timeout)
    output = await context.filter_output(call.command, finished.stdout.rstrip("\n"), finished.code)
    error = f"Killed after {timeout:g} s. Use background for a long job." if finished.timed_out else None
    await launch.report_missing_trust(finished.code, output)
    hint = launch.hint(finished.code, output) or (_PTY_IGNORED if call.pty and finished.code else "")
    note = note_field(process, hint)
    return result(output=output, exit_code=finished.code, error=error, **note)


def _refusal(reason: str) -> str:
    return result(output="", exit_code=-1, error=reason, status="blocked")


def terminal_tool(background: BackgroundCommands) -> Tool:
    return define_tool(
        "terminal",
        "Run a bash command in the workspace. No state between calls. timeout is in seconds. "
        "Use background, not &, for servers and long jobs; add pty if it needs input. "
        "Use outside_sandbox only when a result says to.",
        toolset="terminal",
        arguments=Call,
        run=partial(run, background),
        review=review,
        refusal=_refusal,
    )
