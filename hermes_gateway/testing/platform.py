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
    """Encode JSON as a service would, with a raw byte for each `NOT_UTF8`, also within nested JSON."""
    return re.sub(rb"\\+udcff", b"\xff", json.dumps(value).encode())


def is_ogg_opus(audio: bytes) -> bool:
    return audio.startswith(b"OggS") and b"OpusHead" in audio[:64]


@dataclass
class Shown:
    """A message from the bot, as the people in the chat see it now."""

    chat: str
    message_id: str
    text: str
    thread: str = ""
    reply_to: str = ""
    #: What a press of each button sends, by the button's label.
    buttons: dict[str, str] = field(default_factory=dict)
    #: The content of each attached file, by the file's name.
    files: dict[str, bytes] = field(default_factory=dict)
    #: Every text that it had before, oldest first.
    earlier: list[str] = field(default_factory=list)
    #: The request that last changed it, in the platform's own form.
    raw: Any = None
    #: Its file is shown as a voice message.
    is_voice: bool = False
    #: The length that the bot has declared for that.
    voice_seconds: float = 0.0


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
        #: The bot's messages in order of arrival, without those that it has deleted.
        self.shown: list[Shown] = []
        #: The addresses that the service or its apps would have fetched, for a link preview or an image.
        #: A mock adds to it at each send and edit. `testing.fetching` finds them in a text.
        self.fetched: list[str] = []
        self._read: Counter[str] = Counter()

    @abstractmethod
    def env(self) -> dict[str, str]:
        """Return the variables of .env that switch this platform on."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Return the part of config.yaml that points the adapter at this mock."""

    def direct_chat(self, user: str) -> str:
        """Return the id of the user's direct chat with the bot."""
        return user

    async def attached(self) -> None:
        """Wait until this mock would see what a gateway that has just started sends."""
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
        """Make sends and edits fail, or work again if `how` is None.

        `how` is `down` (a 5xx status), `throttled` (for `wait` seconds), `refused` (a permanent error) or
        `unanswered` (the message is shown, and then the socket is cut). With `chat`, only that chat fails.
        With `times`, only that many sends fail.
        """

    @abstractmethod
    async def drop_connections(self) -> None:
        """Abort the connections on which the bot receives messages, without closing them properly."""

    def texts(self, chat: str = "") -> list[str]:
        """Return the texts of the bot's messages in a chat, by default the owner's direct chat."""
        chat = chat or self.direct_chat(self.owner)
        return [message.text for message in self.shown if message.chat == chat]

    async def next_message(self, chat: str = "") -> Shown:
        """Wait for the first message in the chat that this method has not yet returned, and return it."""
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
