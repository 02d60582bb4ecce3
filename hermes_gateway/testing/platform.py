"""What every mock platform offers, so that one test can run on all of them."""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hermes_gateway.testing.waiting import until

#: What is left of an emoji that a client cut in two.
HALF_AN_EMOJI = "\ud83d"
#: A mock that writes its JSON with `wire_json` sends this character as a byte that is not UTF-8.
NOT_UTF8 = "\udcff"


def wire_json(value: object) -> bytes:
    """JSON as a service writes it. `NOT_UTF8` is also found in JSON that is nested in a string."""
    return re.sub(rb"\\+udcff", b"\xff", json.dumps(value).encode())


@dataclass
class Shown:
    """A message from the bot, as the people in the chat see it now."""

    chat: str
    message_id: str
    text: str
    thread: str = ""
    reply_to: str = ""
    #: Label -> what a press sends.
    buttons: dict[str, str] = field(default_factory=dict)
    #: Name -> content.
    files: dict[str, bytes] = field(default_factory=dict)
    #: Every text that it had before, oldest first.
    earlier: list[str] = field(default_factory=list)
    #: The request that last changed it, in the platform's own form.
    raw: Any = None


@dataclass
class FailingSends:
    """What `fail_sends` was last told. By default nothing fails."""

    how: str | None = None
    chat: str = ""
    times: int = 0
    wait: float = 0.0

    def next_in(self, *chats: str | None) -> str:
        """Count a send to a chat that goes by these ids, and return how it is to fail, if at all."""
        if not (how := self.how) or self.chat not in ("", *chats):
            return ""
        self.times -= 1
        if self.times == 0:
            self.how = None
        return how


class MockPlatform(ABC):
    """A platform's server on loopback, used as `async with`. It refuses what the real one refuses."""

    name: str
    #: Ids in the platform's own form. The first two are on the allow-list that `env` writes.
    owner: str
    friend: str
    stranger: str
    group: str
    #: Whether `say` takes quotes and files.
    carries_files = True
    #: Whether it has `forward`.
    carries_forwards = False

    def __init__(self) -> None:
        #: In order of arrival, without deleted ones.
        self.shown: list[Shown] = []
        self._read: Counter[str] = Counter()

    @abstractmethod
    def env(self) -> dict[str, str]:
        """The lines of .env that switch this platform on."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """The part of config.yaml that points the adapter here."""

    def direct_chat(self, user: str) -> str:
        return user

    async def attached(self) -> None:
        """Returns once it would see what a gateway that has just started sends."""
        return

    @abstractmethod
    async def say(
        self,
        text: str,
        *,
        user: str = "",
        chat: str = "",
        mention: bool = False,
        quote: Shown | None = None,
        files: dict[str, bytes] | None = None,
    ) -> str:
        """Write to the bot, by default as the owner in their direct chat. Returns the message's id."""

    async def forward(self, text: str, comment: str = "") -> None:
        """As the owner, forward somebody's message. The platform sends the comment separately."""
        raise NotImplementedError

    @abstractmethod
    async def press(self, message: Shown, label: str, *, user: str = "", chat: str = "") -> None:
        """Press a button. Another `chat` than the message's own replays the press from there."""

    @abstractmethod
    def fail_sends(self, how: str | None, *, chat: str = "", times: int = 0, wait: float = 1.0) -> None:
        """Make sends and edits fail: `down` (5xx), `throttled` (for `wait`), `refused` (for good),
        `unanswered` (shown, then the socket is cut), or None to work again. `times=0` is until then.
        """

    @abstractmethod
    async def drop_connections(self) -> None:
        """Cut whatever the bot receives on, with no goodbye."""

    def texts(self, chat: str = "") -> list[str]:
        chat = chat or self.direct_chat(self.owner)
        return [message.text for message in self.shown if message.chat == chat]

    async def next_message(self, chat: str = "") -> Shown:
        """The first message in the chat that this method has not yet returned."""
        chat = chat or self.direct_chat(self.owner)
        unread = await until(
            lambda: [message for message in self.shown if message.chat == chat][self._read[chat] :],
            f"a message in {self.name} chat {chat}",
        )
        self._read[chat] += 1
        return unread[0]

    async def ask(self, text: str, *, user: str = "", chat: str = "", mention: bool = False) -> str:
        """Say something and return the text of the next message in that chat."""
        await self.say(text, user=user, chat=chat, mention=mention)
        return (await self.next_message(chat or self.direct_chat(user or self.owner))).text
