"""Running a rehearsal from a command: choosing its extensions, and keeping what they print.

A rehearsal is a real gateway in this process, with a scratch database and stand-ins for the platforms.
"""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

import click

from hermes_gateway.cli.common import output
from hermes_gateway.cli.common.exiting import force_exit
from hermes_gateway.cli.common.startup import log_level, prepare
from hermes_gateway.service.logs.lean_imports import import_structlog
from hermes_gateway.workbench import samples
from hermes_gateway.workbench.samples import WorkbenchError

if TYPE_CHECKING:
    from hermes_gateway.hooks.extension import Extension
    from hermes_gateway.workbench.rehearsal import Rehearsal

MAX_OUTPUT_LINES = 1000


class ExtensionSelection:
    """Selects the extension that was named. Without a name, it selects all but webhooks and built-in hooks.

    Those two act for real even in a rehearsal.
    """

    def __init__(self, name: str | None) -> None:
        self._name = name
        self.left_out: list[Extension] = []

    def is_wanted(self, extension: Extension) -> bool:
        # The loaders need asyncio and structlog, which `--help` does without.
        from hermes_gateway.extensions.loaders.folders import BUILTIN

        is_harmless = extension.kind != "webhook" and extension.path != BUILTIN
        wanted = self._name in (extension.name, extension.id, extension.key) if self._name else is_harmless
        if not wanted:
            self.left_out.append(extension)
        return wanted

    def require_match(self, gateway: Rehearsal) -> None:
        """Raise an error if a name was given and no extension has it."""
        if self._name and not gateway.core.extensions.entries:
            names = [each.name for each in self.left_out]
            cure = samples.did_you_mean(self._name, names) or " `hermes hooks list` shows them."
            raise WorkbenchError(f'There is no extension called "{self._name}".{cure}')


def rehearse(
    work: Callable[[Rehearsal], Awaitable[bool]], is_wanted: Callable[[Extension], bool]
) -> NoReturn:
    """Run `work` on a rehearsal of the wanted extensions. Exit with 0 if it returns true, and else with 1."""
    import_structlog()
    # These load the whole gateway, which tab completion, `--help` and usage errors do without.
    import uvloop

    from hermes_gateway.service.logs import setup as logs
    from hermes_gateway.workbench.rehearsal import Rehearsal, scratch_folder

    async def main() -> bool:
        gateway = Rehearsal(settings, is_wanted)

        def capture_output(level: int, logger: str, text: str, fields: dict[str, str]) -> None:
            hook = fields.get("hook", "")
            lines = gateway.output.setdefault(hook, [])
            is_shown_anyway = text.startswith(("[hooks] Loaded", "[hooks] Error in handler"))
            if hook and not is_shown_anyway and len(lines) < MAX_OUTPUT_LINES:
                label = "" if logger == "print" else f"[{logging.getLevelName(level)}] "
                lines.append(
                    label + text.replace(f" hook={json.dumps(hook)}", "").replace(f" hook={hook}", "")
                )

        logs.divert_console(capture_output)
        async with gateway.running():
            return await work(gateway)

    with (
        output.workbench_errors_shown(),
        scratch_folder(),
        contextlib.redirect_stdout(sys.stdout),
        contextlib.redirect_stderr(sys.stderr),
    ):
        settings = prepare(level=log_level() or "info", console=False)
        logs.capture_prints()
        # `uvloop.run` would wait for whatever extensions have left running.
        succeeded = uvloop.new_event_loop().run_until_complete(main())
    force_exit(0 if succeeded else 1)


def say(text: str) -> None:
    """Print to the real standard output. While extensions run, `sys.stdout` captures what they print."""
    click.echo(text, file=sys.__stdout__)
