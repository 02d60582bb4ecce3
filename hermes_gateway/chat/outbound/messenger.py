"""Sending to a chat that is named by a target, for tools, jobs, extensions and the command line."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.outbound.media_markers import may_have_markers
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.registry import parse_target
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.vouching.chats import Chat

#: Past this backlog only replies are taken, so that a runaway sender cannot fill the memory.
MAX_WAITING = 10_000
MAX_CHARACTERS = 3_000_000
CHANNELS_TIMEOUT = 5


class Messenger:
    """Finds the chat that a target names, and puts messages that are not replies into the outbox.

    Its methods raise `Undeliverable`, with a text that says what is wrong and what would work.
    """

    def __init__(
        self,
        settings: LiveSettings,
        adapters: Mapping[str, BasePlatformAdapter],
        outbox: Outbox,
        attach_files: Callable[[Turn, Outgoing], Awaitable[Outgoing]],
    ) -> None:
        self._settings = settings
        self._adapters = adapters
        self._outbox = outbox
        self._attach_files = attach_files

    def home_channels(self) -> list[Address]:
        platforms = self._settings.now.platforms
        homes = [each.home_channel for each in platforms.values() if each.home_channel]
        # With nothing else to talk to, reports go to the terminal.
        return homes if platforms else [Address("fake", "owner")]

    async def resolve(self, target: str) -> Address:
        """Return the address for `PLATFORM:CHAT`, `PLATFORM:CHAT:THREAD` or `PLATFORM:#name`.

        `PLATFORM` alone means that platform's home channel, and an empty target the first home channel.
        """
        if not self._adapters:
            raise Undeliverable("The platforms are not there yet. Send from a handler of gateway:startup.")
        to = parse_target(target)
        platform = to.platform
        if platform and platform not in self._adapters:
            raise Undeliverable(
                f'There is no platform "{platform}" here. There is: {", ".join(self._adapters)}.'
            )
        if not to.names_chat:
            homes = [home for home in self.home_channels() if platform in ("", home.platform)]
            if not homes:
                where = f" for {platform}" if platform else ""
                raise Undeliverable(
                    f"No home channel is set{where}. "
                    "Send /sethome in the chat that should be it, or name a chat as PLATFORM:CHAT."
                )
            return homes[0]
        if (wanted := to.channel_name) is None:
            return to
        channels = await self._channels(platform)
        found = _called(wanted, channels)
        if len(found) != 1:
            known = ", ".join(
                f"{platform}:{chat} (#{channels[chat]})" for chat in (found or list(channels))[:30]
            )
            cause = "Several channels are" if found else "No channel is"
            raise Undeliverable(f"{cause} called #{wanted} on {platform}. Known: {known or 'none'}.")
        return Address(platform, found[0])

    async def find_chat(self, target: str) -> Chat:
        """Resolve a target, and add what is needed to judge whether a tool may send there unasked."""
        to = await self.resolve(target)
        if to in self.home_channels():
            return Chat(to, is_home=True)
        # A chat can be reached by its id while the list of channels cannot.
        with contextlib.suppress(Undeliverable):
            channels = await self._channels(to.platform)
            name = channels.get(to.chat_id, "").lstrip("#")
            if len(_called(name, channels)) == 1:
                return Chat(to, name)
        return Chat(to)

    async def send(self, target: str, text: str, origin: str, turn: Turn | None = None) -> dict[str, Any]:
        """Store a message for the target, and return its `platform`, `chat_id` and `message_id`.

        If a running `turn` is given, the files that the text names are attached with that turn's rights.
        """
        to = await self.resolve(target)
        message = Outgoing(to, text, origin)
        if turn and may_have_markers(text):
            message = await self._attach_files(turn, message)
        return {"platform": to.platform, "chat_id": to.chat_id, "message_id": await self.post(message)}

    async def post(self, message: Outgoing) -> str:
        """Store a message that has its address already, and return the outbox's id for it."""
        if not message.text.strip() and not message.uploads:
            raise Undeliverable("The message is empty.")
        if len(message.text) > MAX_CHARACTERS:
            raise Undeliverable(f"The message is longer than {MAX_CHARACTERS} characters.")
        if self._outbox.depth >= MAX_WAITING:
            raise Undeliverable(f"{MAX_WAITING} messages are already waiting. See `hermes gateway status`.")
        return str(await self._outbox.send(message))

    async def targets(self) -> list[str]:
        """Return a line for each home channel and each named channel, for a person or a model to read."""
        found = [f"{home.platform} (home channel {home.chat_id})" for home in self.home_channels()]
        for platform in self._adapters:
            try:
                channels = await self._channels(platform)
            except Undeliverable as error:
                found.append(str(error))
            else:
                found += [f"{platform}:{chat} (#{name})" for chat, name in channels.items()]
        return found[:200]

    async def _channels(self, platform: str) -> Mapping[str, str]:
        try:
            return await asyncio.wait_for(self._adapters[platform].channels(), CHANNELS_TIMEOUT)
        except Exception as error:
            # A plugin's adapter may raise anything, and the other platforms are still worth listing.
            cause = self._settings.shown(str(error)) or "it does not answer"
            raise Undeliverable(f"The channels of {platform} cannot be listed now: {cause}") from None


def _called(wanted: str, channels: Mapping[str, str]) -> list[str]:
    """Return the ids of the channels with this name."""
    return [chat for chat, name in channels.items() if name.lstrip("#").casefold() == wanted.casefold()]
