"""Running a rehearsal from a command: choosing its extensions, and keeping what they print."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

import click

from hermes_gateway.cli.common import output
from hermes_gateway.cli.common.startup import log_level, prepare
from hermes_gateway.cli.gateway.run import exit_for_certain
from hermes_gateway.service.logs.lean_imports import import_structlog
from hermes_gateway.workbench import samples
from hermes_gateway.workbench.samples import Mistake

if TYPE_CHECKING:
    from hermes_gateway.hooks.extension import Extension
    from hermes_gateway.workbench.rehearsal import Rehearsal

MAX_OUTPUT_LINES = 1000


class Choice:
    """The extension that was named, or else all whose running does no harm."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self.left_out: list[Extension] = []

    def is_wanted(self, extension: Extension) -> bool:
        from hermes_gateway.extensions.loaders.folders import BUILTIN

        is_harmless = extension.kind != "webhook" and extension.path != BUILTIN
        wanted = self._name in (extension.name, extension.id, extension.key) if self._name else is_harmless
        self.left_out += [] if wanted else [extension]
        return wanted

    def confirm(self, gateway: Rehearsal) -> None:
        if self._name and not gateway.core.extensions.entries:
            names = [each.name for each in self.left_out]
            cure = samples.did_you_mean(self._name, names) or " `hermes hooks list` shows them."
            raise Mistake(f'There is no extension called "{self._name}".{cure}')


def rehearse(
    work: Callable[[Rehearsal], Awaitable[bool]], is_wanted: Callable[[Extension], bool]
) -> NoReturn:
    import_structlog()
    import uvloop

    from hermes_gateway.service.logs import setup as logs
    from hermes_gateway.workbench.rehearsal import Rehearsal, scratch_folder

    async def main() -> bool:
        gateway = Rehearsal(settings, is_wanted)

        def keep(level: int, logger: str, text: str, fields: dict[str, str]) -> None:
            hook = fields.get("hook", "")
            lines = gateway.output.setdefault(hook, [])
            is_shown_anyway = text.startswith(("[hooks] Loaded", "[hooks] Error in handler"))
            if hook and not is_shown_anyway and len(lines) < MAX_OUTPUT_LINES:
                label = "" if logger == "print" else f"[{logging.getLevelName(level)}] "
                lines.append(
                    label + text.replace(f" hook={json.dumps(hook)}", "").replace(f" hook={hook}", "")
                )

        logs.divert_console(keep)
        async with gateway.running():
            return await work(gateway)

    with (
        output.mistakes_explained(),
        scratch_folder(),
        contextlib.redirect_stdout(sys.stdout),
        contextlib.redirect_stderr(sys.stderr),
    ):
        settings = prepare(level=log_level() or "info", console=False)
        logs.capture_prints()
        # Not `uvloop.run`, which would wait for whatever extensions have left running.
        succeeded = uvloop.new_event_loop().run_until_complete(main())
    exit_for_certain(0 if succeeded else 1)


def say(text: str) -> None:
    """While extensions run, `sys.stdout` is theirs."""
    click.echo(text, file=sys.__stdout__)
