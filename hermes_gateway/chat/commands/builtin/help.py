"""/help, /start, /whoami and /version: what a person needs to find their way."""

from collections.abc import Callable

from msgspec import Struct

from hermes_gateway import __version__
from hermes_gateway.chat.commands.command import Command, Invocation, command


class HelpCommands(Struct, frozen=True):
    """The commands that tell about the gateway and the sender."""

    all_commands: Callable[[], list[Command]]

    @command("help", "List the commands", aliases=("commands",), urgent=True)
    async def help(self, call: Invocation) -> str:
        lines = []
        for each in self.all_commands():
            # An alias from `quick_commands` is for those who may use its target.
            checked_name = each.stands_for[0] if each.stands_for else each.name
            if each.description and call.role.may_use_command(checked_name):
                hint = f" `{each.args_hint}`" if each.args_hint else ""
                lines.append(f"/{each.name}{hint} - {each.description}")
        return "\n".join(lines)

    @command("start", "", urgent=True)
    async def start(self, call: Invocation) -> str:
        """Telegram sends /start when someone opens the bot."""
        return "Hello. Write to me as you would to anyone; /help lists the commands."

    @command("whoami", "Show your id and role", urgent=True)
    async def whoami(self, call: Invocation) -> str:
        source = call.source
        return f"User `{source.user_id}`, role {call.role.name}, in `{source.address}` ({source.chat_type})."

    @command("version", "Show the gateway's version", urgent=True)
    async def version(self, call: Invocation) -> str:
        return f"hermes-gateway {__version__}"
