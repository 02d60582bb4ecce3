"""The operator's own slash commands, from `quick_commands` in config.yaml."""

from functools import partial

from hermes_gateway.chat.commands.registry import Command, Invocation, parse
from hermes_gateway.chat.sessions.approvals import fenced
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.store import state
from hermes_gateway.store.database import Database

TIMEOUT = 30
MOST_BYTES = 16_000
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
            commands.append(Command(name, description, _dead_end, stands_for=parse(target)))
    return commands


async def _dead_end(call: Invocation) -> str:
    return f"/{call.name} stands for no command. Mend its target under quick_commands in config.yaml."


async def _execute(settings: LiveSettings, database: Database, command: str, call: Invocation) -> str:
    from hermes_gateway.system.child_process import run_child
    from hermes_gateway.tools.builtin.terminal import command_environment

    # It may be what stopped the gateway, and must not run twice for one message.
    was_started = state.get(database.reader, _STARTED, str(call.id))
    await call.uow.commit(state.put(_STARTED, str(call.id), True))
    call.uow.stage(state.put(_STARTED, str(call.id), None))
    if was_started:
        return f"The gateway stopped while /{call.name} ran, so it may or may not have finished."
    now = settings.now
    now.workspace.mkdir(parents=True, exist_ok=True)
    # What the user typed is `$1`, and never part of the script.
    argv = ("/bin/sh", "-c", command, call.name, call.args.replace("\0", ""))
    done = await run_child(
        argv,
        env=command_environment(now),
        timeout=TIMEOUT,
        cwd=now.workspace,
        merge_stderr=True,
        max_bytes=MOST_BYTES,
    )
    ending = f"Killed after {TIMEOUT} s." if done.timed_out else f"Exit status {done.code}." * bool(done.code)
    output = settings.shown(done.stdout).rstrip()
    return "\n\n".join(filter(None, (output and fenced(output), ending))) or "Done."
