"""The commands that plugins add to `hermes`."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING

import click

from hermes_gateway.cli import hermes_agent_commands
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.plugins.discovery import discover

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core

_NOT_FOUND = object()


def command_of_plugin(name: str) -> click.Command | None:
    """Return a command for a name that is not built in, or None if no plugin can have it.

    Only loading the plugins can tell whether one has it, so the command itself finds that out.
    """
    try:
        possible = [it for it in discover(load_settings(Home.current())) if not it.declared.disabled]
    except ConfigError:
        # No plugin can load, and `hermes status` is what one types when something is wrong.
        if hermes_agent_commands.is_known(name):
            return None
        raise
    if not any(
        it.sources is None or b"cli_command" in b"".join(it.sources.files.values()) for it in possible
    ):
        return None

    @click.command(name, add_help_option=False, context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    def run(arguments: tuple[str, ...]) -> None:
        # A mistyped command should not wait for asyncio and the agent to be imported.
        from hermes_gateway.cli.common.standalone import with_core

        async def work(core: Core) -> object:
            for command in core.extensions.provided("cli_commands"):
                if command.name == name:
                    with contextlib.redirect_stdout(sys.__stdout__):
                        return await command.run(arguments)
            return _NOT_FOUND

        if (status := with_core(work)) is not _NOT_FOUND:
            sys.exit(status)  # type: ignore[arg-type]
        root = click.get_current_context().find_root()
        if not hermes_agent_commands.is_known(name):
            raise click.UsageError(f"No such command {name!r}.", root)
        root.command.main(hermes_agent_commands.translated([name, *arguments]), root.info_name)

    return run
