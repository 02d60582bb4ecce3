"""Adapters written for hermes-agent, which have `connect`, `disconnect` and a `send` of their own."""

import abc
import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import structlog

from hermes_gateway.compat.host_api import adapters
from hermes_gateway.compat.host_api.shapes import MessageEvent, Platform, PlatformConfig
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Attachment, Part
from hermes_gateway.extensions.signatures import accepted_by
from hermes_gateway.markdown import to_markdown
from hermes_gateway.platforms.base import BasePlatformAdapter, Capabilities, Host, SendResult
from hermes_gateway.platforms.errors import Misconfigured, PlatformError, Refused

log = structlog.get_logger("hermes.platforms")

#: Few such adapters mark a network's failure as retryable, so any failure gets this many attempts.
ATTEMPTS = 6


class ForeignBase(BasePlatformAdapter):
    """What they inherit in hermes-agent. It leaves `host`, `settings` and the like free for their own use."""

    listen = render = _deliver = None  # type: ignore[assignment]
    _gateway: Host

    def __init__(self, config: PlatformConfig, platform: Platform) -> None:
        self.config = config
        self.platform = Platform(platform)
        self._running = False
        self._lost = asyncio.Event()
        self._fatal: PlatformError | None = None
        vars(self)["name"] = str(platform).title()

    @property
    def is_connected(self) -> bool:
        return self._running

    def _mark_connected(self) -> None:
        self._running = True

    def _mark_disconnected(self) -> None:
        self._running = False
        self._lost.set()

    def _set_fatal_error(self, code: str, message: str, *, retryable: bool = False) -> None:
        self._fatal = PlatformError(message) if retryable else Misconfigured(message)
        self._mark_disconnected()

    async def _notify_fatal_error(self) -> None:
        self._lost.set()

    async def handle_message(self, event: MessageEvent) -> None:
        """Returns once the message is on disk."""
        await self._gateway.accept([event.as_inbound()])

    build_source = adapters.build_source

    async def edit_message(self, *_: Any, **__: Any) -> SendResult:
        return SendResult(False, error="This platform cannot edit messages.")

    def format_message(self, content: str) -> str:
        return content

    @staticmethod
    def truncate_message(content: str, max_length: int = 4096, len_fn: Any = None) -> list[str]:
        measure = len_fn or len
        return [content] if measure(content) <= max_length else to_markdown(content, max_length, measure)


def _rebase_foreign_classes() -> None:
    """They name our base class, because hooks that patch `send` need that name to mean ours."""

    def refresh(kind: Any) -> None:
        abc.update_abstractmethods(kind)
        for child in kind.__subclasses__():
            refresh(child)

    def is_foreign(kind: Any) -> bool:
        connects = hasattr(kind, "connect") and "_deliver" in kind.__abstractmethods__
        return connects or any(map(is_foreign, kind.__subclasses__()))

    for kind in filter(is_foreign, BasePlatformAdapter.__subclasses__()):
        kind.__bases__ = tuple(ForeignBase if it is BasePlatformAdapter else it for it in kind.__bases__)
        refresh(kind)


def build_foreign_adapter(
    settings: PlatformSettings,
    host: Host,
    factory: Callable[[PlatformConfig], Any],
    validate: Callable[[PlatformConfig], None],
    max_length: int,
) -> BasePlatformAdapter:
    """Build the plugin's adapter from settings in hermes-agent's shape, and wrap it in one of ours."""
    config = PlatformConfig.of(settings)
    validate(config)
    _rebase_foreign_classes()
    return ForeignAdapter(settings, host, factory(config), max_length)


class ForeignAdapter(BasePlatformAdapter):
    def __init__(self, settings: PlatformSettings, host: Host, theirs: Any, limit: int) -> None:
        super().__init__(settings, host)
        theirs._gateway = host
        self._theirs = theirs
        # Bound before any hook patches it: what reaches `_deliver` has passed the patches already.
        self._send = theirs.send
        self._limit = limit or getattr(theirs, "MAX_MESSAGE_LENGTH", 0)
        self._connected = asyncio.Event()
        self._has_connected = False
        self._failures: Counter[str] = Counter()
        shows_typing = type(theirs).send_typing is not BasePlatformAdapter.send_typing
        self.capabilities = Capabilities(typing_seconds=4.0 * shows_typing)

    async def listen(self) -> None:
        theirs = self._theirs
        theirs._fatal = None
        try:
            if not await theirs.connect(**accepted_by(theirs.connect)({"is_reconnect": self._has_connected})):
                raise theirs._fatal or PlatformError("its `connect` returned False")
            if theirs._fatal is None:
                theirs._lost.clear()
                theirs._running = self._has_connected = True
                self._connected.set()
                self.receiving.succeeded()
                await theirs._lost.wait()
            raise theirs._fatal or PlatformError("the connection was lost")
        finally:
            self._connected.clear()
            try:
                await theirs.disconnect()
            except Exception as error:
                # The reason for ending is the one to act on.
                log.warning(f"{self.settings.name} did not disconnect cleanly: {error!r}")

    def render(self, markdown: str) -> list[Part]:
        return [Part(text) for text in ForeignBase.truncate_message(markdown, self._limit or len(markdown))]

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        if part.upload:
            raise Refused(f"{self.settings.name} cannot send files")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._connected.wait(), 5)
        if not self._connected.is_set():
            raise PlatformError("it is not connected")
        more = {
            "reply_to": reply_to or None,
            "metadata": {"thread_id": to.thread_id} if to.thread_id else None,
        }
        try:
            sent = await self._send(to.chat_id, part.text, **accepted_by(self._send)(more))
        except Exception as error:
            sent = SendResult(False, error=repr(error))
        self._failures[key] += not sent.retryable
        if sent.success or self._failures[key] >= ATTEMPTS:
            del self._failures[key]
            if sent.success:
                return str(sent.message_id or "")
            raise Refused(sent.error or "its `send` failed")
        raise PlatformError(sent.error or "its `send` failed")

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        if not (edited := await self._theirs.edit_message(to.chat_id, message_id, part.text)).success:
            raise Refused(edited.error or "its `edit_message` failed")

    async def send_typing(self, chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        typing = self._theirs.send_typing
        await typing(chat_id, **accepted_by(typing)({"metadata": metadata}))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        path = Path(attachment.handle)
        if not path.is_file() or path.stat().st_size > limit:
            raise Refused("the file is gone or too large")
        return await asyncio.to_thread(path.read_bytes)
