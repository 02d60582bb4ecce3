"""Running the agent and extensions in a command's own process, beside a gateway or without one.

The gateway's parts are imported late here, because they load structlog, which `prepare` imports leanly first.
"""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from hermes_gateway.chat.outbound.media_markers import extract
from hermes_gateway.cli.command_table import COMMANDS
from hermes_gateway.cli.common.startup import log_level, prepare
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.vouching.chats import Chat

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core

T = TypeVar("T")


class RemoteMessenger:
    """Sends through the running gateway, which alone may talk to the platforms."""

    def __init__(self, home: Home) -> None:
        self._home = home

    async def send(self, target: str, text: str, origin: str, turn: Turn | None = None) -> dict[str, Any]:
        from hermes_gateway.extensions import child_causes

        if turn and extract(text).paths:
            raise Undeliverable("Nothing was sent, since files cannot be attached from the command line.")
        about = {"origin": origin, "caused_by": child_causes.current_chain_text()}
        sent: dict[str, Any] = await self._call("send", target=target, text=text, **about)
        return sent

    async def find_chat(self, target: str) -> Chat:
        return msgspec.convert(await self._call("find_chat", target=target), Chat)

    async def targets(self) -> list[str]:
        return list(await self._call("targets"))

    async def _call(self, method: str, **params: Any) -> Any:
        try:
            return await asyncio.to_thread(control_client.call, self._home, method, **params)
        except control_client.ControlError as error:
            raise Undeliverable(str(error)) from None


def with_core(work: Callable[[Core], Awaitable[T]], *, hook_folders: bool = False) -> T:
    """Start a `Core` with its extensions, run `work` on it, and close it.

    What extensions print goes to standard error, so that standard output is the command's alone.
    """
    settings = prepare(level=log_level(), console=log_level() is not None)
    import uvloop

    from hermes_gateway.app.core import Core
    from hermes_gateway.extensions import child_causes

    async def main() -> T:
        core = Core(
            settings, RemoteMessenger(settings.now.home), hook_folders=hook_folders, cli_commands=COMMANDS
        )
        try:
            await core.start()
            child_causes.adopt_inherited()
            return await work(core)
        finally:
            # Nothing waits to start here, and the turn's last observers have only just begun.
            await core.close(timeout=5)

    with contextlib.redirect_stdout(sys.stderr):
        return uvloop.run(main())


def load_extensions() -> list[dict[str, Any]]:
    """Load every extension in this process, and describe each as a running gateway would."""
    from hermes_gateway.service.health.status import masked_copy

    async def describe(core: Core) -> list[dict[str, Any]]:
        await core.extensions.wait_until_loaded()
        return list(masked_copy(core.extensions.describe(), core.settings.shown))

    return with_core(describe, hook_folders=True)
