"""The `terminal` tool: one bash command, in an environment without the gateway's secrets."""

import os
import shlex
import shutil
import sys
from typing import Annotated

from msgspec import Meta, Struct

from hermes_gateway.config.secrets import scrubbed_environment
from hermes_gateway.config.settings import Settings
from hermes_gateway.system.child_process import Child
from hermes_gateway.tools.base import Arguments, Concern, ToolContext, ToolError
from hermes_gateway.tools.builtin.background import BackgroundCommands
from hermes_gateway.tools.calls import parse, result
from hermes_gateway.tools.files import locate, replace_file, user_home

#: The longest that the model may ask for in the foreground, unless `terminal.timeout` is longer.
MAX_TIMEOUT = 600
#: These would make bash read a command differently from the approval policy.
_SHELL_SETTINGS = ("BASH", "SHELLOPTS", "CDPATH", "GLOBIGNORE", "POSIXLY_CORRECT", "OLDPWD")


class Call(Struct):
    command: Annotated[str, Meta(min_length=1, max_length=100_000)]
    timeout: Annotated[float, Meta(ge=0, le=1e9)] = 0
    workdir: str = ""
    background: bool = False
    notify_on_complete: bool = False

    def __post_init__(self) -> None:
        if "\0" in self.command:
            raise ValueError("a command cannot hold a NUL character")


def command_environment(settings: Settings) -> dict[str, str]:
    """The environment without secrets, in which `hermes` is this installation on this home."""
    inherited = scrubbed_environment(settings)
    # A relative entry would let a file in the workspace stand in for a trusted program.
    folders = filter(os.path.isabs, inherited.get("PATH", os.defpath).split(":"))
    return {
        **{name: value for name, value in inherited.items() if not name.startswith(_SHELL_SETTINGS)},
        "HOME": user_home(settings),
        "PATH": ":".join((_launcher_folder(settings), *folders)),
        "HERMES_HOME": str(settings.home.root),
        "PAGER": "cat",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_OPTIONAL_LOCKS": "0",
    }


def _launcher_folder(settings: Settings) -> str:
    """A folder that holds only `hermes`. Our own bin/ would also put our `python` and `pip` first."""
    launcher = settings.home.root / "cache" / "bin" / "hermes"
    script = os.fsencode(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m hermes_gateway "$@"\n')
    if not launcher.exists() or launcher.read_bytes() != script:
        replace_file(str(launcher), script, mode=0o700)
    return str(launcher.parent)


def _environment(context: ToolContext, folder: str) -> dict[str, str]:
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


def review(arguments: Arguments, context: ToolContext) -> Concern | None:
    call, approvals = parse(arguments, Call), context.settings.approvals
    if approvals.mode == "off" and not approvals.deny:
        return None
    from hermes_gateway.tools.policy.review import review_command

    return review_command(call.command, locate(call.workdir, context), context)


async def run(background: BackgroundCommands, arguments: Arguments, context: ToolContext) -> str:
    call, settings = parse(arguments, Call), context.settings
    folder = locate(call.workdir, context)

    def spawn() -> Child:
        try:
            settings.workspace.mkdir(parents=True, exist_ok=True)
            environment = _environment(context, folder)
            return Child(
                (shutil.which("bash", path=environment["PATH"]) or "/bin/sh", "-c", "--", call.command),
                env=environment,
                cwd=folder,
                merge_stderr=True,
                max_bytes=settings.tool_output.max_bytes,
            )
        except OSError as error:
            raise ToolError(f"The command could not be started: {error}") from None

    if call.background:
        timeout = call.timeout or None
        return await background.start(call.command, spawn, context, timeout, call.notify_on_complete)
    timeout = min(call.timeout, max(MAX_TIMEOUT, settings.terminal.timeout)) or settings.terminal.timeout
    finished = await spawn().wait(timeout)
    output = await context.filter_output(call.command, finished.stdout.rstrip("\n"), finished.code)
    error = f"Killed after {timeout:g} s. Use background for a long job." if finished.timed_out else None
    return result(output=output, exit_code=finished.code, error=error)
