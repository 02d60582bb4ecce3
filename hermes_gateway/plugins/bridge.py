"""Running a plugin's platform adapter on an event loop of its own, so that it can stall only itself.

`PluginAdapter` carries the gateway's calls over to that loop, and `ThreadHost` carries the adapter's back.
"""

import asyncio
import contextlib
import functools
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import aiohttp
import msgspec
import structlog

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Attachment, Inbound, Part, Source
from hermes_gateway.extensions.runtime.cross_thread import blocking, on_loop
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.markdown.images import without_images
from hermes_gateway.outside_json import fix_surrogates
from hermes_gateway.platforms.base import BasePlatformAdapter, Host, SendResult
from hermes_gateway.platforms.errors import OutcomeUnknown
from hermes_gateway.system import net

log = structlog.get_logger("hermes.platforms")
T = TypeVar("T")

CALL_TIMEOUT = 120.0


class ThreadHost:
    """The `Host` that a plugin's adapter is given. It passes each call on to the gateway's loop."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._loop = asyncio.get_running_loop()

    @functools.cached_property
    def http(self) -> aiohttp.ClientSession:
        return net.open_session()

    async def accept(self, messages: Sequence[Inbound]) -> None:
        await on_loop(self._loop, self._host.accept(list(_storable(messages))))

    async def serves(self, source: Source) -> bool:
        return await on_loop(self._loop, self._host.serves(_valid_unicode(source)))

    async def has_accepted(self, key: str) -> bool:
        return await on_loop(self._loop, self._host.has_accepted(_valid_unicode(key)))

    async def logged_text(self, message: Inbound) -> str | None:
        return await on_loop(self._loop, self._host.logged_text(_valid_unicode(message)))

    def recall(self, key: str) -> Any:
        return blocking(self._loop, _call(self._host.recall, _valid_unicode(key)))

    def recall_all(self, prefix: str) -> dict[str, Any]:
        return dict(blocking(self._loop, _call(self._host.recall_all, prefix)))

    def remember(self, key: str, value: Any) -> asyncio.Future[None]:
        async def store() -> None:
            await self._host.remember(_valid_unicode(key), _valid_unicode(value))

        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(store(), self._loop))

    async def chat_moved(self, old_id: str, new_id: str) -> None:
        await on_loop(self._loop, self._host.chat_moved(_valid_unicode(old_id), _valid_unicode(new_id)))

    def commands(self) -> Mapping[str, str]:
        return self._host.commands()

    async def take_send(
        self, chat_id: str, content: str, reply_to: str | None, metadata: Mapping[str, Any] | None
    ) -> SendResult:
        return await self._host.take_send(chat_id, content, reply_to, metadata)


def _valid_unicode(value: T) -> T:
    """Return the value with U+FFFD for each lone surrogate, which the standard `json` module lets through."""
    valid: Any = value
    match value:
        case str():
            valid = fix_surrogates(value)
        case dict():
            valid = {_valid_unicode(key): _valid_unicode(each) for key, each in value.items()}
        case list():
            valid = [_valid_unicode(each) for each in value]
        case tuple():
            valid = tuple(_valid_unicode(each) for each in value)
        case msgspec.Struct():
            valid = msgspec.structs.replace(value, **_valid_unicode(msgspec.structs.asdict(value)))
    return cast(T, valid)


def _storable(messages: Sequence[Inbound]) -> Iterator[Inbound]:
    """Leave out any message that could not be read back from the inbox, so that the others get through."""
    for message in messages:
        try:
            yield msgspec.convert(_ids_as_text(msgspec.to_builtins(_valid_unicode(message))), Inbound)
        except (TypeError, ValueError) as error:
            log.error(f"Skipped a message that a plugin's platform built wrongly: {error}")


def _ids_as_text(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn ids into text and drop null fields, since many services send numbers and nulls."""
    converted: dict[str, Any] = {}
    for name, value in fields.items():
        if value is None:
            continue
        if name == "source":
            converted[name] = _ids_as_text(value)
        else:
            converted[name] = str(value) if name.endswith(("key", "_id")) else value
    return converted


async def _call(function: Any, argument: str) -> Any:
    return function(argument)


async def _without_exit(work: Coroutine[Any, Any, T]) -> T:
    """Turn `sys.exit` in the plugin's code into an ordinary error, since it would end the loop."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"it raised {error!r}") from None


class PluginAdapter(BasePlatformAdapter):
    """Stands in for a plugin's adapter on the gateway's loop, and puts a time limit on each call to it."""

    # `render` is the plugin's code, so no text is short enough to be rendered on the gateway's loop.
    render_on_loop = -1

    def __init__(
        self,
        settings: PlatformSettings,
        host: Host,
        inner: BasePlatformAdapter,
        loop_thread: LoopThread,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        super().__init__(settings, host)
        vars(self)["name"] = settings.name
        self.capabilities = inner.capabilities
        inner.receiving, inner.sending = self.receiving, self.sending
        self._inner = inner
        self._loop_thread = loop_thread
        self._loop = loop

    async def _on_its_loop(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            async with asyncio.timeout(CALL_TIMEOUT):
                return await on_loop(self._loop, _without_exit(work))
        except TimeoutError:
            raise OutcomeUnknown(f"the plugin's adapter for {self.name} gave no answer in time") from None

    async def listen(self) -> None:
        await on_loop(self._loop, _without_exit(self._inner.listen()))

    def render(self, markdown: str) -> list[Part]:
        return self._inner.render(without_images(markdown))

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        return str(await self._on_its_loop(self._inner._deliver(to, part, key=key, reply_to=reply_to)))

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        await self._on_its_loop(self._inner._edit(to, message_id, part))

    async def _start_preview(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        return await self._on_its_loop(self._inner._start_preview(to, part, key=key, reply_to=reply_to))

    async def _delete(self, to: Address, message_id: str) -> None:
        await self._on_its_loop(self._inner._delete(to, message_id))

    async def _draft(self, to: Address, draft_id: int, part: Part) -> None:
        await self._on_its_loop(self._inner._draft(to, draft_id, part))

    async def send_typing(self, chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        await self._on_its_loop(self._inner.send_typing(chat_id, metadata))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._on_its_loop(self._inner.download(attachment, limit))

    def wants_thread(self, message: Inbound) -> bool:
        """Whether the adapter might want one. It is asked in `open_thread`, on its own loop."""
        return type(self._inner).wants_thread is not BasePlatformAdapter.wants_thread

    async def open_thread(self, message: Inbound) -> Source:
        async def open_if_wanted() -> Source:
            if self._inner.wants_thread(message):
                return await self._inner.open_thread(message)
            return message.source

        return _valid_unicode(await self._on_its_loop(open_if_wanted()))

    async def locate(self, to: Address) -> Address:
        return await self._on_its_loop(self._inner.locate(to))

    async def channels(self) -> Mapping[str, str]:
        return _valid_unicode(dict(await self._on_its_loop(self._inner.channels())))

    async def close(self) -> None:
        async def close() -> None:
            async with contextlib.AsyncExitStack() as ending:
                # The session exists only if the adapter has asked for it.
                if http := vars(self._inner.host).get("http"):
                    ending.push_async_callback(http.close)
                await self._inner.close()

        try:
            await self._on_its_loop(close())
        finally:
            self._loop_thread.close()
