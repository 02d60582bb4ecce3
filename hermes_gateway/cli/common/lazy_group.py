"""A group of commands that stays quick to start, however much its commands import."""

import importlib
from typing import Any

import click


class LazyGroup(click.Group):
    """A group that imports a command's module only when that command runs.

    `table` maps each command's name to its `module:attribute` within `hermes_gateway.cli`, and to one line
    of help, so that `--help` imports no command either.
    """

    def __init__(self, table: dict[str, tuple[str, str]], **options: Any) -> None:
        super().__init__(**options)
        self._table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._table:
            return None
        module, _, attribute = self._table[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"hermes_gateway.cli.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, self._table[name][1]) for name in self.list_commands(ctx)])
