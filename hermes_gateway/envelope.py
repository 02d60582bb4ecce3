"""Messages, addresses and session keys as the gateway sees them, whatever the platform."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from msgspec import Struct, structs

#: Seconds within which the pieces of one message are written. In a backlog, messages from hours apart
#: arrive together too.
WRITTEN_WITHIN = 3.0
_BACKGROUND_SUFFIX = re.compile(r"#background:[0-9a-f]+\Z")
#: A Matrix room or user, such as `!room:example.org` or `@ada:[::1]:8448`. A server's name is never a
#: plain number, which keeps `@channel:7` a chat and its thread.
_MATRIX_ID = re.compile(
    r"""
    [!@][^:]+
    : (?: \[[0-9a-f:.]+\] | \d+\.\d+\.\d+\.\d+ | [\d.-]*[a-z][a-z\d.-]* )
    (?: :\d{1,5} )?
    (?= : | \Z )
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def split_chat_and_thread(text: str) -> tuple[str, str]:
    """Split `CHAT` or `CHAT:THREAD` at the first colon that is not part of a Matrix id."""
    matrix_id = _MATRIX_ID.match(text)
    chat_id = matrix_id[0] if matrix_id else text.partition(":")[0]
    return chat_id, text[len(chat_id) + 1 :]


class Address(Struct, frozen=True, omit_defaults=True):
    """Where a message goes. In a thread, `chat_id` is still the chat that holds the thread."""

    platform: str
    chat_id: str
    thread_id: str = ""

    def __str__(self) -> str:
        return ":".join(filter(None, (self.platform, self.chat_id, self.thread_id)))

    @classmethod
    def parse(cls, target: str, split: Callable[[str], tuple[str, str]] = split_chat_and_thread) -> "Address":
        """Parse `PLATFORM`, `PLATFORM:CHAT`, `PLATFORM:CHAT:THREAD` or `PLATFORM:#name`.

        Whatever the target leaves out is empty, and a `#name` is left in `chat_id` to be looked up.
        To read the chat and the thread, call `platforms.registry.parse_target`, which passes the `split`
        of the platform's spec.
        """
        platform, _, rest = target.strip().partition(":")
        chat_id, thread_id = (rest, "") if rest.startswith("#") else split(rest)
        return cls(platform.lower(), chat_id, thread_id)

    @property
    def names_chat(self) -> bool:
        """Whether a parsed target goes beyond the platform. If not, it stands for a home channel."""
        return bool(self.chat_id or self.thread_id)

    @property
    def channel_name(self) -> str | None:
        """The `name` in a parsed `PLATFORM:#name`, or None for any other target."""
        return self.chat_id[1:] if self.chat_id.startswith("#") else None


class Source(Struct, frozen=True, omit_defaults=True):
    """Who wrote, and where. `user_id` is empty when the platform does not vouch for a sender."""

    platform: str
    chat_id: str = ""
    user_id: str = ""
    chat_type: Literal["dm", "group", "forum"] = "dm"
    thread_id: str = ""
    user_name: str = ""
    chat_name: str = ""
    #: Other ids of the same person that an allow-list may name.
    user_aliases: tuple[str, ...] = ()
    #: The platform's own role ids.
    roles: tuple[str, ...] = ()
    is_bot: bool = False
    #: Filled in by the gateway: other ids of the chat, and the one that its conversations have.
    chat_aliases: tuple[str, ...] = ()
    kept_under: str = ""

    @property
    def address(self) -> Address:
        return Address(self.platform, self.chat_id, self.thread_id)

    @property
    def lasting_address(self) -> Address:
        """The address under the chat's first id, which stays when the platform gives the chat a new one."""
        return Address(self.platform, self.kept_under or self.chat_id, self.thread_id)

    @property
    def user_ids(self) -> tuple[str, ...]:
        return (self.user_id, *self.user_aliases)

    @property
    def chat_ids(self) -> tuple[str, ...]:
        return (self.chat_id, *self.chat_aliases)

    @property
    def thread_names(self) -> tuple[str, ...]:
        """The names by which settings may refer to the thread.

        They are `CHAT:THREAD`, and in a group also the thread's id alone. The number of a topic is not
        enough, since other chats have topics with that number too.
        """
        if not self.thread_id:
            return ()
        names = tuple(f"{chat_id}:{self.thread_id}" for chat_id in self.chat_ids)
        return (*names, self.thread_id) if self.chat_type == "group" else names


class SessionKey(Struct, frozen=True, gc=False):
    """Names a series of sessions, of which at most one is open: a chat's, or one person's in a group.

    A chat's key reads `agent:main:PLATFORM:dm|group:CHAT[:THREAD][:USER]`. It is stored and shown to
    extensions in that form. Ids may hold colons themselves, so no code outside this class takes it apart.
    """

    #: Every chat's key starts with this, and no key of a job or of `hermes chat` does.
    CHAT_PREFIX: ClassVar[str] = "agent:main:"

    text: str = ""

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        return bool(self.text)

    @classmethod
    def of_chat(cls, source: Source, per_user: bool = False) -> "SessionKey":
        """The key of the chat or thread, or with `per_user`, of this sender's own conversation in it."""
        # A group stays the same chat when its topics are switched on or off.
        kind = "dm" if source.chat_type == "dm" else "group"
        user_id = source.user_id if per_user else ""
        parts = source.platform, kind, source.kept_under or source.chat_id, source.thread_id, user_id
        return cls(cls.CHAT_PREFIX + ":".join(filter(None, parts)))

    @classmethod
    def headless(cls, platform: str, session_id: str) -> "SessionKey":
        """The key of a session that belongs to no chat, such as one run of a job."""
        return cls(f"{platform}:{session_id}")

    def for_background_task(self, task_id: int) -> "SessionKey":
        """The key of a /background task that runs beside this conversation."""
        return SessionKey(f"{self.text}#background:{task_id:x}")

    @property
    def is_background_task(self) -> bool:
        return _BACKGROUND_SUFFIX.search(self.text) is not None

    @property
    def conversation(self) -> "SessionKey":
        """For a background task, the key of the conversation that started it. Otherwise this key."""
        return SessionKey(_BACKGROUND_SUFFIX.sub("", self.text))

    @property
    def is_chat(self) -> bool:
        return self.text.startswith(self.CHAT_PREFIX)

    @property
    def is_direct_chat(self) -> bool:
        return self.is_chat and self.text.split(":")[3:4] == ["dm"]

    @property
    def headless_platform(self) -> str:
        """The platform that `headless` was given. It is empty for a chat's key."""
        return "" if self.is_chat else self.text.partition(":")[0]

    def is_personal_to(self, sender: Source) -> bool:
        """Whether the key names the sender's own conversation in their group, and not the shared one."""
        # The shared key ends the same way if the group or its thread happens to have the sender's id.
        return self.text.endswith(f":{sender.user_id}") and self != SessionKey.of_chat(sender)


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A file that stays on the platform until its sender is known to be allowed."""

    kind: Literal["image", "voice", "document"]
    #: Whatever the adapter needs to download it.
    handle: str
    name: str = ""
    mime_type: str = ""
    size: int = 0
    #: It belongs to the message that this one answers.
    quoted: bool = False


class Relayed(Struct, frozen=True):
    """Text that came with a message and that its sender did not type: a forward, a quote, a link's preview.

    What the platform says is the bot's own never becomes one of these.
    """

    text: str
    #: The platform names a person as its author. Otherwise it may still be the bot's.
    by_person: bool = False


class Inbound(Struct, frozen=True, omit_defaults=True):
    """A message to the bot, as an adapter hands it to the gateway."""

    #: The same on every redelivery, and unique within the platform.
    key: str
    source: Source
    #: Without the bot's own mention. A button press or a native command is its slash text.
    text: str
    message_id: str = ""
    #: Epoch seconds by the platform's clock.
    sent_at: float = 0.0
    #: It mentions the bot, replies to it, names it in a command, or presses one of its buttons.
    addressed: bool = False
    quoted_id: str = ""
    quoted_text: str = ""
    attachments: tuple[Attachment, ...] = ()
    #: More of the same may follow at once (an album, a paste that the client split).
    continues: bool = False
    #: `text` is the new wording of `message_id`.
    edited: bool = False
    #: Who wrote the quoted message. Empty if that is the bot, or not known.
    quoted_author: str = ""
    #: It passes on what somebody else wrote, so a comment on it may stand just before or after it.
    forwarded: bool = False
    #: What a person sees in it and the adapter could not read, such as "the story". The sender is told.
    unread: tuple[str, ...] = ()
    #: The part of `text` that the sender typed, if the rest is a forward, a link's preview or the like.
    typed: str | None = None
    #: The links in these may be opened unasked.
    relayed: tuple[Relayed, ...] = ()
    #: It is a voice note that the platform has turned into text itself.
    is_transcript: bool = False

    @property
    def own_words(self) -> str:
        """What the sender typed, without anything that they forwarded or that the platform added."""
        return self.text if self.typed is None else self.typed

    @property
    def text_for_hooks(self) -> str:
        """The typed words without what is shown below them. Of a forward or a sticker, the whole text."""
        if self.typed and not self.forwarded and self.text.startswith(self.typed):
            return self.typed
        return self.text

    def rewritten_by_hook(self, text: str) -> "Inbound":
        """Return the message with `text` in the place of `text_for_hooks`."""
        shown = self.text_for_hooks
        # Below a command, a link's preview would become its arguments.
        below = "" if text.startswith("/") else self.text[len(shown) :]
        return structs.replace(self, text=text + below, typed=text if shown == self.typed else self.typed)


def block_quote(text: str) -> str:
    return "> " + text.replace("\n", "\n> ") if text else ""


class Button(Struct, frozen=True):
    label: str
    #: Slash text of at most 64 bytes, which a press sends back as an `Inbound`.
    command: str


class Upload(Struct, frozen=True):
    path: str
    name: str
    is_image: bool = False
    #: It is audio, to be shown as a voice message where the platform has those.
    is_voice: bool = False


class Part(Struct, frozen=True, omit_defaults=True):
    """One platform message, rendered and within the limits. Parts are stored, so they hold plain JSON."""

    text: str = ""
    #: The adapter's own markup, such as Telegram's entities.
    markup: Any = None
    buttons: tuple[Button, ...] = ()
    #: A part with a file has no text.
    upload: Upload | None = None
    #: Where the platform allows it, the part makes no notification and no link preview.
    is_quiet: bool = False
