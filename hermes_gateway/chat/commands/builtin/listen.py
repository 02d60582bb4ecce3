"""/listen: a group's opting in to having the bot read what is not addressed to it, and out again."""

from msgspec import Struct

from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.overhearing import Overhearing
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.platforms.registry import SPECS


class ListenCommands(Struct, frozen=True):
    """The command that switches listening on and off for one group."""

    access: AccessControl
    overhearing: Overhearing

    @command("listen", "Read this group's talk, to summarise it", args_hint="[on|off]", urgent=True)
    async def listen(self, call: Invocation) -> str:
        source, word = call.source, call.args.strip().lower()
        spec = SPECS.get(source.platform)
        if source.chat_type == "dm":
            return "Send /listen in the group that I should read."
        if spec and not spec.delivers_group_talk:
            return f"On {source.platform}, a bot gets only the messages that mention it, so I cannot listen."
        if word not in ("", "status", "on", "off"):
            return "Send /listen, /listen on or /listen off."
        if word in ("on", "off"):
            if not call.role.is_owner:
                return "Only an owner can switch listening on or off."
            await self.overhearing.choose(source, word == "on")
        if word == "off":
            return "I no longer read what is not addressed to me here, and have deleted what I had kept."
        if not self.access.listens_in(source):
            return (
                "I keep nothing here that is not addressed to me. An owner can change that with /listen on."
            )
        return f"{await self._described(source)} {spec.listening_hint if spec else ''}".strip()

    async def _described(self, source: Source) -> str:
        rules, kept = self.access.rules(source.platform), await self.overhearing.kept(source)
        hours = rules.observed_hours if rules else 0
        answers_all = self.access.is_for_us(Inbound("", source, ""))
        return (
            f"I read everyone's messages in this group and its threads, and keep them for {hours:g} hours "
            f"({len(kept)} now). When I answer here, the recent ones go to my language model. "
            + ("" if answers_all else "To ask me something, mention me or reply to me. ")
            + "`/listen off` ends this and deletes them."
        )
