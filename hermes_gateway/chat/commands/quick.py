"""The operator's own slash commands, from `quick_commands` in config.yaml.

Each one either runs a shell command or is an alias of another slash command.
"""

from functools import partial

from hermes_gateway.chat.commands.command import Command, Invocation
from hermes_gateway.chat.commands.parsing import parse
from hermes_gateway.chat.outbound.quoting import fenced
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.system.child_process import run_child
from hermes_gateway.system.python_imports import safe_import_variables
from hermes_gateway.tools.builtin.terminal import command_environment

TIMEOUT = 30
MAX_OUTPUT_BYTES = 16_000
#: The owner of the rows in the `state` table that mark a shell command as started.
_STARTED = "quick_commands"


def quick_commands(settings: LiveSettings, database: Database) -> list[Command]:
    commands = []
    for written, quick in settings.now.quick_commands.items():
        name = written.lstrip("/").lower()
        if quick.type == "exec":
            run = partial(_execute, settings, database, quick.command)
            commands.append(Command(name, quick.description or "A quick command", run))
        else:
            target = f"/{quick.target.strip().lstrip('/')}"
            description = quick.description or f"Short for {target}"[:100]
            commands.append(Command(name, description, _report_missing_target, stands_for=parse(target)))
    return commands


async def _report_missing_target(call: Invocation) -> str:
    """An alias is run itself only when the registry has found no target to run in its stead."""
    return f"/{call.name} stands for no command. Mend its target under quick_commands in config.yaml."


async def _execute(settings: LiveSettings, database: Database, script: str, call: Invocation) -> str:
    # The script may itself stop the gateway, and must not run again when its message is resumed.
    was_started = state.get(database.reader, _STARTED, str(call.id))
    await call.uow.commit(state.put(_STARTED, str(call.id), True))
    call.uow.stage(state.put(_STARTED, str(call.id), None))
    if was_started:
        return f"The gateway stopped while /{call.name} ran, so it may or may not have finished."
    now = settings.now
    now.workspace.mkdir(parents=True, exist_ok=True)
    # What the user typed is `$1`, and never part of the script.
    argv = ("/bin/sh", "-c", script, call.name, call.args.replace("\0", ""))
    done = await run_child(
        argv,
        env=command_environment(now) | safe_import_variables(script),
        timeout=TIMEOUT,
        cwd=now.workspace,
        merge_stderr=True,
        max_bytes=MAX_OUTPUT_BYTES,
    )
    paragraphs = []
    if output := settings.shown(done.stdout).rstrip():
        paragraphs.append(fenced(output))
    if done.timed_out:
        paragraphs.append(f"Killed after {TIMEOUT} s.")
    elif done.code:
        paragraphs.append(f"Exit status {done.code}.")
    return "\n\n".join(paragraphs) or "Done."
