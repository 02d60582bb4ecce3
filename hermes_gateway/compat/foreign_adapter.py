"""Running a platform adapter that was written for hermes-agent, here called a foreign adapter.

Such an adapter has `connect`, `disconnect` and a `send` of its own, where ours have `listen` and
`_deliver`. `ForeignBase` becomes its base class, and `ForeignAdapter` drives it.
"""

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
MAX_ATTEMPTS = 6


class ForeignBase(BasePlatformAdapter):
    """What a foreign adapter expects to inherit. It leaves `host`, `settings` and the like free for it."""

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
        """Hand the message to the gateway, and return once it is on disk."""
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
    """Make `ForeignBase` the base of every foreign adapter class that has been defined.

    They derive from `gateway.platforms.base.BasePlatformAdapter`. That name has to mean our own base
    class, because hooks patch `send` through it.
    """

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
    """One of our adapters that does its work through a foreign one."""

    def __init__(self, settings: PlatformSettings, host: Host, foreign: Any, max_length: int) -> None:
        super().__init__(settings, host)
        foreign._gateway = host
        self._foreign = foreign
        # It is bound before any hook patches it, since text that reaches `_deliver` has passed the patches.
        self._send = foreign.send
        self._max_length = max_length or getattr(foreign, "MAX_MESSAGE_LENGTH", 0)
        self._connected = asyncio.Event()
        self._has_connected = False
        self._failures: Counter[str] = Counter()
        shows_typing = type(foreign).send_typing is not BasePlatformAdapter.send_typing
        self.capabilities = Capabilities(typing_seconds=4.0 if shows_typing else 0.0)

    async def listen(self) -> None:
        """Connect, and raise once the foreign adapter reports that the connection is lost."""
        foreign = self._foreign
        foreign._fatal = None
        try:
            options = accepted_by(foreign.connect)({"is_reconnect": self._has_connected})
            if not await foreign.connect(**options):
                raise foreign._fatal or PlatformError("its `connect` returned False")
            if foreign._fatal is None:
                foreign._lost.clear()
                foreign._running = self._has_connected = True
                self._connected.set()
                self.receiving.succeeded()
                await foreign._lost.wait()
            raise foreign._fatal or PlatformError("the connection was lost")
        finally:
            self._connected.clear()
            try:
                await foreign.disconnect()
            except Exception as error:
                # Raising this would hide why the connection ended.
                log.warning(f"{self.settings.name} did not disconnect cleanly: {error!r}")

    def render(self, markdown: str) -> list[Part]:
        texts = ForeignBase.truncate_message(markdown, self._max_length or len(markdown))
        return [Part(text) for text in texts]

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
        if sent.success:
            self._failures.pop(key, None)
            return str(sent.message_id or "")
        if not sent.retryable:
            self._failures[key] += 1
        if self._failures[key] >= MAX_ATTEMPTS:
            del self._failures[key]
            raise Refused(sent.error or "its `send` failed")
        raise PlatformError(sent.error or "its `send` failed")

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        if not (edited := await self._foreign.edit_message(to.chat_id, message_id, part.text)).success:
            raise Refused(edited.error or "its `edit_message` failed")

    async def send_typing(self, chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        typing = self._foreign.send_typing
        await typing(chat_id, **accepted_by(typing)({"metadata": metadata}))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        path = Path(attachment.handle)
        if not path.is_file() or path.stat().st_size > limit:
            raise Refused("the file is gone or too large")
        return await asyncio.to_thread(path.read_bytes)
