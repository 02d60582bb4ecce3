"""A plugin's adapter behind one of ours. The plugin's code runs on a lane, so it can stall only itself."""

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
from hermes_gateway.outside_json import whole_characters
from hermes_gateway.platforms.base import BasePlatformAdapter, Host, SendResult
from hermes_gateway.platforms.errors import OutcomeUnknown
from hermes_gateway.system import net

log = structlog.get_logger("hermes.platforms")
T = TypeVar("T")

PATIENCE = 120.0


class ThreadHost:
    """The gateway, for an adapter that is on another loop."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._loop = asyncio.get_running_loop()

    @functools.cached_property
    def http(self) -> aiohttp.ClientSession:
        return net.open_session()

    async def accept(self, messages: Sequence[Inbound]) -> None:
        await on_loop(self._loop, self._host.accept(list(_storable(messages))))

    async def serves(self, source: Source) -> bool:
        return await on_loop(self._loop, self._host.serves(_mended(source)))

    async def has_accepted(self, key: str) -> bool:
        return await on_loop(self._loop, self._host.has_accepted(_mended(key)))

    async def logged_text(self, message: Inbound) -> str | None:
        return await on_loop(self._loop, self._host.logged_text(_mended(message)))

    def recall(self, key: str) -> Any:
        return blocking(self._loop, _call(self._host.recall, _mended(key)))

    def recall_all(self, prefix: str) -> dict[str, Any]:
        return dict(blocking(self._loop, _call(self._host.recall_all, prefix)))

    def remember(self, key: str, value: Any) -> asyncio.Future[None]:
        async def store() -> None:
            await self._host.remember(_mended(key), _mended(value))

        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(store(), self._loop))

    async def chat_moved(self, old_id: str, new_id: str) -> None:
        await on_loop(self._loop, self._host.chat_moved(_mended(old_id), _mended(new_id)))

    def commands(self) -> Mapping[str, str]:
        return self._host.commands()

    async def take_send(
        self, chat_id: str, content: str, reply_to: str | None, metadata: Mapping[str, Any] | None
    ) -> SendResult:
        return await self._host.take_send(chat_id, content, reply_to, metadata)


def _mended(value: T) -> T:
    """The same value with U+FFFD for each half of an emoji, which the standard `json` module lets through."""
    mended: Any = value
    match value:
        case str():
            mended = whole_characters(value)
        case dict():
            mended = {_mended(key): _mended(each) for key, each in value.items()}
        case list() | tuple():
            mended = [*map(_mended, value)] if isinstance(value, list) else (*map(_mended, value),)
        case msgspec.Struct():
            mended = msgspec.structs.replace(value, **_mended(msgspec.structs.asdict(value)))
    return cast(T, mended)


def _storable(messages: Sequence[Inbound]) -> Iterator[Inbound]:
    """Leaves out a message that could not be read back from the inbox, so that the others get through."""
    for message in messages:
        try:
            yield msgspec.convert(_ids_as_text(msgspec.to_builtins(_mended(message))), Inbound)
        except (TypeError, ValueError) as error:
            log.error(f"Skipped a message that a plugin's platform built wrongly: {error}")


def _ids_as_text(fields: dict[str, Any]) -> dict[str, Any]:
    """Many services number their chats, people and messages, and leave out what is empty as null."""
    return {
        name: _ids_as_text(value)
        if name == "source"
        else str(value)
        if name.endswith(("key", "_id"))
        else value
        for name, value in fields.items()
        if value is not None
    }


async def _call(function: Any, argument: str) -> Any:
    return function(argument)


async def _guarded(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"it raised {error!r}") from None


class PluginAdapter(BasePlatformAdapter):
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

    async def _there(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            async with asyncio.timeout(PATIENCE):
                return await on_loop(self._loop, _guarded(work))
        except TimeoutError:
            raise OutcomeUnknown(f"the plugin's adapter for {self.name} gave no answer in time") from None

    async def listen(self) -> None:
        await on_loop(self._loop, _guarded(self._inner.listen()))

    def render(self, markdown: str) -> list[Part]:
        return self._inner.render(markdown)

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        return str(await self._there(self._inner._deliver(to, part, key=key, reply_to=reply_to)))

    async def _edit(self, to: Address, message_id: str, part: Part) -> None:
        await self._there(self._inner._edit(to, message_id, part))

    async def _start_preview(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        return await self._there(self._inner._start_preview(to, part, key=key, reply_to=reply_to))

    async def _delete(self, to: Address, message_id: str) -> None:
        await self._there(self._inner._delete(to, message_id))

    async def _draft(self, to: Address, draft_id: int, part: Part) -> None:
        await self._there(self._inner._draft(to, draft_id, part))

    async def send_typing(self, chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        await self._there(self._inner.send_typing(chat_id, metadata))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._there(self._inner.download(attachment, limit))

    def wants_thread(self, message: Inbound) -> bool:
        """If it might: the adapter itself is asked on its lane."""
        return type(self._inner).wants_thread is not BasePlatformAdapter.wants_thread

    async def open_thread(self, message: Inbound) -> Source:
        async def place() -> Source:
            return (
                await self._inner.open_thread(message)
                if self._inner.wants_thread(message)
                else message.source
            )

        return _mended(await self._there(place()))

    async def locate(self, to: Address) -> Address:
        return await self._there(self._inner.locate(to))

    async def channels(self) -> Mapping[str, str]:
        return _mended(dict(await self._there(self._inner.channels())))

    async def close(self) -> None:
        async def close() -> None:
            async with contextlib.AsyncExitStack() as ending:
                if http := vars(self._inner.host).get("http"):
                    ending.push_async_callback(http.close)
                await self._inner.close()

        try:
            await self._there(close())
        finally:
            self._loop_thread.close()
