"""How far the bot has read, kept across restarts. It may lag behind the inbox, but never leads it.

Discord confirms nothing and replays only while a session lives, so two things are kept. The session
with its last stored event lets a new process resume. If that is refused, history is read from the
`floor`: every message older than that was seen, in every channel, whether we had heard of it or not.
"""

import hashlib
import time
from datetime import datetime

import msgspec
import structlog

from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.errors import PlatformError

log = structlog.get_logger("hermes.discord")

#: Stands for all direct chats in `Position.behind`.
DIRECT_CHATS = "@me"

_EPOCH = 1_420_070_400
#: Events of different servers can overtake each other, so the floor keeps a minute's distance.
_SLACK = 60_000 << 22
#: This allows 480 a day. At 1000 a day, Discord resets the token.
_HOURLY_IDENTIFIES = 20
_MOST_DIRECT_CHATS = 1000


def time_of(snowflake: str) -> float:
    return (int(snowflake) >> 22) / 1000 + _EPOCH


def snowflake_at(when: float | str) -> int:
    seconds = datetime.fromisoformat(when).timestamp() if isinstance(when, str) else when
    return max(int((seconds - _EPOCH) * 1000), 0) << 22


class Position(msgspec.Struct):
    floor: int
    #: By channel, the last message stored, where that is above the floor.
    cursors: dict[str, int] = {}
    session_id: str = ""
    resume_url: str = ""
    sequence: int = 0
    bot_id: str = ""
    application_id: str = ""
    #: Servers whose history this session has yet to read. The floor waits for them.
    behind: set[str] = set()
    #: When the latest identifies were sent.
    identifies: list[float] = []


class Progress:
    """The stored position, the known direct chats, and the count of recent identifies."""

    def __init__(self, host: Host, account: str, first_start: float) -> None:
        """`account` tells bots apart, since another bot has other sessions and direct chats."""
        self._host = host
        self._prefix = hashlib.sha256(account.encode()).hexdigest()[:12]
        self._stored = host.recall(f"{self._prefix}:position")
        fresh = Position(snowflake_at(first_start))
        self.position = msgspec.convert(self._stored, Position) if self._stored else fresh
        #: The id of each user's direct chat. They are kept because a bot cannot list them.
        self.direct_chats: dict[str, str] = {
            key.rpartition(":")[2]: chat for key, chat in host.recall_all(f"{self._prefix}:dm:").items()
        }

    async def save(self) -> None:
        position = self.position
        position.cursors = {chat: last for chat, last in position.cursors.items() if last > position.floor}
        if (value := msgspec.to_builtins(position)) != self._stored:
            await self._host.remember(f"{self._prefix}:position", value)
            self._stored = value

    def stored(self, channel: str, message_id: str, *, live: bool) -> None:
        position, number = self.position, int(message_id)
        position.cursors[channel] = max(number, position.cursors.get(channel, 0))
        if live and not position.behind:
            # Only a first start on a clock that runs ahead can leave the floor above a new message.
            position.floor = min(max(position.floor, number - _SLACK), number)

    def note_direct_chat(self, user: str, channel: str | None) -> None:
        """Remember a user's direct chat, or with None, forget it."""
        if self.direct_chats.get(user) == channel:
            return
        self._host.remember(f"{self._prefix}:dm:{user}", channel)
        if channel is None:
            del self.direct_chats[user]
            return
        self.direct_chats[user] = channel
        if len(self.direct_chats) > _MOST_DIRECT_CHATS:
            oldest = min(self.direct_chats, key=lambda other: (other == user, int(self.direct_chats[other])))
            log.info("A direct chat is left out of catch-up until its next message", user=oldest)
            self.note_direct_chat(oldest, None)

    def check_identify_budget(self) -> None:
        recent = [at for at in self.position.identifies if abs(time.time() - at) < 3600]
        self.position.identifies = recent
        if len(recent) >= _HOURLY_IDENTIFIES:
            minutes = (recent[0] + 3600 - time.time()) // 60 + 1
            raise PlatformError(
                f"{len(recent)} new sessions within an hour: the next waits {minutes:.0f} min, "
                "since Discord resets the token of a bot that opens too many"
            )

    async def spend_identify(self) -> None:
        self.position.identifies.append(time.time())
        await self.save()
