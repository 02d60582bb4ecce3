"""Collecting all that a person sees in a message: its words, its files, and what could not be read.

Platforms keep adding kinds of content. A kind that has no reader of its own is given to the model as an
outline of its fields. If it has nothing to outline, or its reader fails, the sender is told.
"""

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
import structlog

from hermes_gateway.envelope import Attachment, Inbound, Relayed, Source, block_quote

log = structlog.get_logger("hermes.platforms")

Json = dict[str, Any]
#: Who wrote a text, as far as the platform says. A channel or another bot may be passing on this bot's words.
Author = Literal["person", "this_bot", "unknown"]

#: What reading JSON of an unforeseen shape raises.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError, OverflowError)
#: The image formats that models take.
IMAGE_TYPES = ("image/jpeg", "image/png", "image/webp", "image/gif")

#: Fields that only programs see.
_HIDDEN = re.compile(r"(.*_)?(ids?|keys?|token|tag|type|entities)|.*(Ids?|Key|Token|Type|Code)")
_TIME = re.compile(r"(.*_)?(date|time)")
_COMMAND = re.compile(r"/[\w-]+(\s|$)")


class Content:
    """One message's content, which an adapter adds to piece by piece."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.attachments: list[Attachment] = []
        #: See `Inbound.unread`.
        self.unread: list[str] = []
        self.is_forward = False
        self.author: Author = "unknown"
        #: See `Inbound.typed`. The sender's words are added first.
        self._typed: str | None = None

    def __bool__(self) -> bool:
        return bool(self.lines or self.attachments or self.unread)

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def summary(self) -> str:
        """The text, or for a message without any, the kinds of its files."""
        return self.text or " ".join(f"[{file.kind.capitalize()}]" for file in self.attachments)

    @property
    def is_command(self) -> bool:
        """Whether the text is a slash command. Whatever is added to one would become its arguments."""
        return bool(self.lines and _COMMAND.match(self.lines[0]))

    @property
    def relayed(self) -> tuple[Relayed, ...]:
        is_relayed = self.lines and self.author != "this_bot"
        return (Relayed(self.text, self.author == "person"),) if is_relayed else ()

    def sent_by(self, sender: Author) -> None:
        """Note who sent the message. A person who forwards something is not its author."""
        if sender == "this_bot" or not self.is_forward:
            self.author = sender

    def add(self, *lines: str | None) -> None:
        for line in filter(None, lines):
            if not isinstance(line, str):
                raise TypeError(f"expected text, not {type(line).__name__}")
            self.lines.append(line)

    def describe(self, label: str, *details: str | None) -> None:
        """Add something that is not the sender's own text, as `[label] detail, detail`."""
        if self._typed is None:
            self._typed = self.text
        self.add(f"[{label}] {', '.join(filter(None, details))}".rstrip())

    def add_outline(self, kind: str, value: object) -> None:
        """Add content that has no reader of its own."""
        if fields := outline(value):
            self.describe(in_words(kind).capitalize(), fields)
        else:
            self.cannot_read(kind)

    def add_message(self, sender: str, message: "Content") -> None:
        """Add one message of a conversation that is forwarded as a whole."""
        self.add(f"{sender}: {message.summary or '[Unreadable]'}")
        self.attachments += message.attachments
        self.unread += message.unread

    def add_forward(self, forwarded: "Content", author: str = "", label: str = "Forwarded") -> None:
        """Add what somebody else wrote as a quote, so that it cannot pass for the sender's own command."""
        self.describe(label, author and f"from {author}")
        self.add(block_quote(forwarded.text))
        self.attachments += forwarded.attachments
        self.unread += forwarded.unread
        self.is_forward, self.author = True, forwarded.author

    def as_card(self) -> "Content":
        """Return the content as a forward. Only programs make cards, so its sender is passing it on."""
        card = Content()
        card.add_forward(self, label="Card")
        return card if self.lines else self

    def cannot_read(self, kind: str) -> None:
        self.unread.append(f"the {in_words(kind)}")

    @contextlib.contextmanager
    def reading(self, kind: str) -> Iterator[None]:
        """If the block fails on an unforeseen shape, note that piece as unread and keep the rest."""
        try:
            yield
        except MALFORMED as error:
            log.warning("A part of a message has an unknown shape", part=kind, error=repr(error)[:200])
            self.cannot_read(kind)

    def inbound(self, key: str, source: Source, **fields: Any) -> Inbound:
        """Make an `Inbound` of the content. `fields` are its other fields."""
        # A comment, or more forwarded messages, may follow.
        fields["continues"] = fields.get("continues") or (self.is_forward and not fields.get("edited"))
        return Inbound(
            key,
            source,
            self.text,
            attachments=tuple(self.attachments),
            unread=tuple(dict.fromkeys(self.unread)),
            forwarded=self.is_forward,
            typed=self._typed,
            relayed=() if self._typed is None else self.relayed,
            **fields,
        )


def with_quote(message: Inbound, quote: Content, author: str = "") -> Inbound:
    """Add the message that it answers. An empty `quote` is one that the platform did not hand over."""
    message = msgspec.structs.replace(message, quoted_text=quote.summary, quoted_author=author)
    return with_files_of(quote, message, "the message that this one answers")


def with_files_of(other: Content, message: Inbound, called: str) -> Inbound:
    """Add another message's files, its links and what could not be read of it, which is named as `called`."""
    files = [msgspec.structs.replace(file, quoted=True) for file in other.attachments]
    unread = [f"{what} in {called}" for what in dict.fromkeys(other.unread)] if other else [called]
    return msgspec.structs.replace(
        message,
        attachments=(*message.attachments, *files),
        unread=(*message.unread, *unread),
        relayed=(*message.relayed, *other.relayed),
    )


def outline(value: object) -> str:
    """The texts and numbers in a JSON value, with their names, on one line."""
    return "; ".join(_outline("", value))


def _outline(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            if not _HIDDEN.fullmatch(key):
                yield from _outline(key, each)
    elif isinstance(value, list):
        for each in value:
            yield from _outline(name, each)
    elif value not in (None, "") and not isinstance(value, bool):
        shown = utc_time(int(str(value))) if _TIME.fullmatch(name) and _is_timestamp(value) else value
        yield f"{in_words(name)}: {shown}" if name else str(shown)


def _is_timestamp(value: object) -> bool:
    return bool(re.fullmatch(r"[0-9]{10}([0-9]{3})?", str(value)))


def utc_time(timestamp: int) -> str:
    """Format a time that is given in seconds or in milliseconds since 1970."""
    seconds = timestamp / 1000 if timestamp > 1e11 else timestamp
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def in_words(name: str) -> str:
    """`paid_media` and `paidMedia` both become `paid media`."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def link(label: str, url: str | None) -> str:
    return f"[{label}]({url})" if label and url and url != label else label or url or ""


def poll_option(text: str, votes: int | None) -> str:
    return f"- {text} (votes: {votes})" if votes else f"- {text}"
