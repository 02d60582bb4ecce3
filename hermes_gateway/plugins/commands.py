"""Running the commands that a plugin adds, to chats and to `hermes`."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from hermes_gateway.chat.commands.command import Invocation
from hermes_gateway.extensions.signatures import as_text
from hermes_gateway.hooks.call import Scope
from hermes_gateway.plugins import callbacks
from hermes_gateway.plugins.plugin import Plugin


async def run_slash_command(plugin: Plugin, handler: Callable[[str], object], call: Invocation) -> str | None:
    """Call the plugin's handler with the command's arguments, and return its reply with secrets masked."""
    scope = Scope(call.source, call.session_key, call.uow.scope.session_id, call.id, call.role)
    # The chat's next message waits for this, so it cannot be left to hang.
    async with asyncio.timeout(plugin.settings.now.plugins.hook_callback_timeout * 10 or None):
        reply = await plugin.run_for(scope, f"/{call.name}", partial(handler, call.args))
    return plugin.settings.shown(as_text(reply)) if reply else None


class CliCommand(msgspec.Struct, frozen=True):
    """A subcommand that a plugin adds to `hermes`."""

    name: str
    description: str
    setup: Callable[[Any], object] | None
    handler: Callable[[Any], object] | None
    plugin: Plugin

    async def run(self, arguments: Sequence[str]) -> object:
        """Parse the arguments and call the handler, on the plugin's thread. Return a value for `sys.exit`."""
        # A gateway never runs these commands, and argparse is slow to import.
        import argparse

        def parse_and_handle() -> object:
            parser = argparse.ArgumentParser(prog=f"hermes {self.name}", description=self.description)
            try:
                if self.setup:
                    self.setup(parser)
                parsed = parser.parse_args(arguments)
                handler = getattr(parsed, "func", self.handler) or (lambda _: parser.print_help())
                return callbacks.then(handler(parsed), lambda code: code if type(code) is int else 0)
            except SystemExit as ending:
                return ending.code

        return await self.plugin.pool.run(parse_and_handle)
