"""The entry point of the `hermes` command.

Every command pays for what this module imports, so click is the only library among its imports.
"""

import os
import sys
from pathlib import Path
from typing import Any

import click

from hermes_gateway import __version__
from hermes_gateway.cli import hermes_agent_commands
from hermes_gateway.cli.command_table import COMMANDS
from hermes_gateway.cli.common.lazy_group import LazyGroup
from hermes_gateway.config.paths import Home
from hermes_gateway.service import utf8_locale
from hermes_gateway.service.control.client import ControlError
from hermes_gateway.service.logs.lean_imports import hide_optional_libraries


class RootGroup(LazyGroup):
    """Looks for a command among ours, then among those of plugins, and last among hermes-agent's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, hermes_agent_commands.with_chat_first(args, COMMANDS))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        if args[0] not in COMMANDS:
            # Finding plugins loads the settings and YAML, which built-in commands may not need.
            from hermes_gateway.cli.added_by_plugins import command_of_plugin

            if command := command_of_plugin(args[0]):
                return args[0], command, args[1:]
        return super().resolve_command(ctx, hermes_agent_commands.translated(args))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            raise hermes_agent_commands.with_advice(error) from None


def _use_profile(ctx: click.Context, _param: click.Parameter, name: str | None) -> None:
    """Point HERMES_HOME at the named profile, for this process and those that it starts."""
    if name is None:
        return
    if not name.replace("-", "").replace("_", "").isalnum() or not name.isascii():
        raise click.BadParameter("a profile's name holds only letters, digits, - and _", ctx)
    default = Path.home() / ".hermes"
    os.environ["HERMES_HOME"] = str(default if name == "default" else default / "profiles" / name)


@click.group(cls=RootGroup, table=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="hermes-gateway %(version)s")
@click.option(
    "-p",
    "--profile",
    metavar="NAME",
    expose_value=False,
    callback=_use_profile,
    help="Use the home folder ~/.hermes/profiles/NAME.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="Override logging.level.",
)
@hermes_agent_commands.accept_hooks_option
def hermes(log_level: str | None) -> None:
    """Connect chat platforms to an LLM agent with tools, hooks and plugins."""


def main() -> None:
    """Run the command line. A known config or storage failure prints a message, not a traceback."""
    utf8_locale.switch_to_utf8()
    if os.getpid() == 1:
        # This loads `signal`, which every short command would otherwise pay for.
        from hermes_gateway.service.init_process import continue_in_a_child

        continue_in_a_child()
    utf8_locale.set_up_streams()
    hide_optional_libraries()
    try:
        hermes(utf8_locale.arguments(), prog_name="hermes")
    except ControlError as error:
        sys.exit(str(error))
    except Exception as error:
        # The store loads sqlite3, which short commands do without.
        from hermes_gateway.store.sqlite.failures import explain

        if not (known := explain(error, Home.current().database)):
            raise
        click.echo(known, err=True)
        sys.exit(known.exit_code)
