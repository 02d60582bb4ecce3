"""What an adapter must do, and what the gateway does for it.

An adapter holds one connection and makes single attempts. Reconnecting, retrying, ordering, access
rules, previews and approvals are the gateway's, written once for all platforms.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from msgspec import Struct

from hermes_gateway.envelope import Address, Attachment, Inbound, Part, Source
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.system.health import Direction

if TYPE_CHECKING:
    import aiohttp

    from hermes_gateway.config.platforms import PlatformSettings
    from hermes_gateway.platforms.content import Content


class Capabilities(Struct, frozen=True):
    """What an adapter can do beyond sending text."""

    #: `_deliver` with the same key twice makes one message.
    idempotent: bool = False
    buttons: bool = False
    uploads: bool = False
    #: It sends an upload that is a voice message, even if it takes no other files.
    voice: bool = False
    #: Seconds between edits of a live reply in a direct chat and in a group. Zero: it cannot edit.
    edit_interval: float = 0.0
    group_edit_interval: float = 0.0
    #: `_draft` works in direct chats.
    drafts: bool = False
    #: How long one `send_typing` shows. Zero: there is no such sign.
    typing_seconds: float = 0.0


@dataclass
class SendResult:
    """A dataclass with these fields, as extensions written for hermes-agent expect."""

    success: bool
    message_id: str | None = None
    error: str | None = None
    raw_response: Any = None
    retryable: bool = False


class Host(Protocol):
    """The gateway, as one adapter sees it."""

    @property
    def http(self) -> aiohttp.ClientSession: ...

    async def accept(self, messages: Sequence[Inbound]) -> None:
        """Store messages, and return once they are on disk. Only then may they be acknowledged."""

    async def serves(self, source: Source) -> bool:
        """Whether the access rules let this sender in here. Ask before spending a request on a message."""

    async def has_accepted(self, key: str) -> bool:
        """Whether a message with this `Inbound.key` was accepted in the last seven days."""

    async def logged_text(self, message: Inbound) -> str | None:
        """The text that the event log last recorded for its `message_id`, if any. It reads the whole log."""

    def recall(self, key: str) -> Any:
        """What `remember` last stored under this key, or None."""

    def recall_all(self, prefix: str) -> dict[str, Any]:
        """Every remembered key that starts with `prefix`, with its value."""

    def remember(self, key: str, value: Any) -> asyncio.Future[None]:
        """Store a JSON value (None deletes), after all that was stored before. Awaiting is optional."""

    async def chat_moved(self, old_id: str, new_id: str) -> None:
        """The platform gave a chat a new id: its conversations, memory and permissions follow."""

    def commands(self) -> Mapping[str, str]:
        """Slash commands and their descriptions, for the platform's own menu."""

    async def take_send(
        self, chat_id: str, content: str, reply_to: str | None, metadata: Mapping[str, Any] | None
    ) -> SendResult:
        """Queue a message that has passed all wrappers of `send`. It is safe from any thread or loop."""


class BasePlatformAdapter(ABC):
    """The base of every adapter. A subclass sets `name`, and implements `listen`, `render` and `_deliver`.

    The other methods are optional, and `capabilities` says which of them work. Methods whose names start
    with an underscore are called by the gateway's delivery only, since extensions must go through `send`.
    """

    name: ClassVar[str]
    capabilities: Capabilities = Capabilities()
    #: Longer texts are rendered on a thread.
    render_on_loop = 1000
    #: False if people see only the name of an uploaded file, so that no text should be sent as one.
    shows_file_contents = True

    def __init__(self, settings: PlatformSettings, host: Host) -> None:
        """Check the settings, raising `ConfigError`. No network yet."""
        self.settings = settings
        self.host = host
        self.receiving = Direction()
        self.sending = Direction()

    def __init_subclass__(cls) -> None:
        # Hooks patch `send` on a subclass or on this class. With a forwarder on each subclass,
        # both kinds of patch stack in whichever order they were made.
        if "send" not in vars(cls) and BasePlatformAdapter in cls.__bases__:
            cls.send = _forward_send  # type: ignore[method-assign]

    async def send(
        self,
        chat_id: str,
        content: str,
        reply_to: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> SendResult:
        """Send Markdown. Returns once it is stored. All outgoing text passes here, so hooks may wrap it."""
        return await self.host.take_send(str(chat_id), content, reply_to, metadata)

    @property
    def send_is_wrapped(self) -> bool:
        """Whether an extension has replaced `send`, on this adapter or on one of its classes."""
        return (
            type(self).send is not _forward_send
            or BasePlatformAdapter.send is not _innermost_send
            or "send" in vars(self)
        )

    @property
    def unfinished_setup(self) -> str:
        """What the operator must still do on the platform before messages can come. Ask once connected."""
        return ""

    @abstractmethod
    async def listen(self) -> None:
        """Connect, and hand what arrives to `host.accept` until cancelled.

        Call `receiving.succeeded()` at each sign of life. Raise a `PlatformError` when the connection
        is lost, and it is opened again after a back-off; return to have it opened again at once.
        """

    @abstractmethod
    def render(self, markdown: str) -> list[Part]:
        """Split Markdown into parts that are each valid alone and lose no word. It may run on any thread."""

    @abstractmethod
    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        """Send one part and return its message id, or raise a `PlatformError`.

        It can be called before `listen` has connected. `key` is at most 25 characters and the same on
        each retry. If `reply_to` is gone or the markup is refused, the words still go out.
        """

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        """Replace a message's text and buttons. An edit that changes nothing succeeds."""
        raise Refused(f"{self.name} cannot edit messages")

    async def _start_preview(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        """Like `_deliver`, for a message that will be edited many times."""
        return await self._deliver(to, part, key=key, reply_to=reply_to)

    async def _delete(self, to: Address, message_id: str) -> None:
        raise Refused(f"{self.name} cannot delete messages")

    async def _draft(self, to: Address, draft_id: int, part: Part) -> None:
        """Show text that vanishes by itself."""
        raise Refused(f"{self.name} has no drafts")

    async def send_typing(self, chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        """Show that an answer is coming. `metadata` may hold `thread_id`."""
        return

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        """Return the file's bytes. Raise `Refused` if there are more than `limit`."""
        raise Refused(f"{self.name} has no attachments")

    def wants_thread(self, message: Inbound) -> bool:
        """Whether this allowed message, which is no command, should be answered in a thread of its own."""
        return False

    async def open_thread(self, message: Inbound) -> Source:
        """Make that thread, or find it again after a crash, and return the sender as placed in it."""
        return message.source

    async def thread_start(self, source: Source) -> tuple[Content, str] | None:
        """The content and author of the message that the sender's thread grew from, if there is one.

        It is asked for when a conversation begins in a thread.
        """
        return None

    async def locate(self, to: Address) -> Address:
        """If `to` names a thread as though it were a chat, return its full address. Otherwise return `to`."""
        return to

    def direct_chat(self, user_id: str) -> str:
        """The id by which to write to a person alone, or an empty string if it is not known."""
        return user_id

    async def member_names(self, chat_id: str) -> Mapping[str, str]:
        """A group's members' names by user id, on a platform whose messages do not name their sender."""
        return {}

    async def channels(self) -> Mapping[str, str]:
        """Chat ids and their names, for targets such as `discord:#general`."""
        return {}

    def after_reload(self) -> None:
        """Called whenever the settings or the extensions have changed. `self.settings` is current by then."""
        return

    async def close(self) -> None:
        """Release what outlives `listen`."""
        return


_innermost_send = BasePlatformAdapter.send


async def _forward_send(
    self: BasePlatformAdapter,
    chat_id: str,
    content: str,
    reply_to: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> SendResult:
    return await BasePlatformAdapter.send(self, chat_id, content, reply_to, metadata)
