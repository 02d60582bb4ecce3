"""Facts about channels and servers, which are taken from events or else fetched once."""

import time
from typing import NamedTuple

from hermes_gateway.platforms.content import Json
from hermes_gateway.platforms.discord.rest import Rest
from hermes_gateway.platforms.errors import Refused

_THREADS = (10, 11, 12)
#: Text and announcement channels.
_THREADABLE = (0, 5)
#: The types of channel that hold messages, the chats of voice channels among them. A forum has only threads.
WITH_MESSAGES = (*_THREADABLE, *_THREADS, 2, 13)
_MOST_CHANNELS = 5000
_NAMES_SECONDS = 60


class Channel(NamedTuple):
    id: str
    name: str = ""
    #: Empty in a direct chat.
    guild: str = ""
    #: Of a thread: the channel that holds it, and who started it.
    parent: str = ""
    owner: str = ""


class Directory:
    """A bounded cache of channels, their names, and the bot's own roles."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._channels: dict[str, Channel] = {}
        self._own_roles: dict[str, set[str]] = {}
        self._names: tuple[float, dict[str, str]] | None = None

    def learn(self, raw: Json, guild: str = "") -> Channel:
        channel = Channel(raw["id"], raw.get("name") or "", raw.get("guild_id") or guild)
        # The parent of any other channel is just its heading in the sidebar.
        if raw["type"] in _THREADS:
            channel = channel._replace(parent=raw["parent_id"], owner=raw.get("owner_id", ""))
        self._channels[channel.id] = channel
        if len(self._channels) > _MOST_CHANNELS:
            del self._channels[next(iter(self._channels))]
        return channel

    async def channel(self, channel_id: str) -> Channel:
        return self._channels.get(channel_id) or self.learn(
            await self._rest.call_when_allowed("GET", "/channels/{channel_id}", channel_id=channel_id)
        )

    async def own_roles(self, guild: str, bot_id: str) -> set[str]:
        """Return the role that Discord made for the bot. It has the bot's name, so people mention it."""
        if guild not in self._own_roles:
            roles = await self._rest.call_when_allowed("GET", "/guilds/{guild_id}/roles", guild_id=guild)
            self._own_roles[guild] = {r["id"] for r in roles if (r.get("tags") or {}).get("bot_id") == bot_id}
        return self._own_roles[guild]

    async def member(self, guild: str, user: str) -> Json:
        try:
            path = "/guilds/{guild_id}/members/{user}"
            return dict(await self._rest.call_when_allowed("GET", path, guild_id=guild, user=user))
        except Refused:
            return {}  # They have left, or it was a webhook.

    async def names(self) -> dict[str, str]:
        if self._names is None or time.monotonic() - self._names[0] > _NAMES_SECONDS:
            names: dict[str, str] = {}
            for guild in await self._rest.call_when_allowed("GET", "/users/@me/guilds"):
                found = await self._rest.call_when_allowed(
                    "GET", "/guilds/{guild_id}/channels", guild_id=guild["id"]
                )
                names |= {raw["id"]: raw["name"] for raw in found if raw["type"] in _THREADABLE}
            self._names = time.monotonic(), names
        return self._names[1]
