"""Trying a platform's credentials and the model for real, without a gateway."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any

import aiohttp
import msgspec

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.models.base import Message, ModelError, Request
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.providers import Provider
from hermes_gateway.platforms.base import BasePlatformAdapter, Host, SendResult
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.platforms.registry import SPECS
from hermes_gateway.store import inbox
from hermes_gateway.store.database import Database
from hermes_gateway.system import net
from hermes_gateway.system.health import Faults, wait_for_success
from hermes_gateway.system.tasks import start_task

CONNECT_TIMEOUT = 20
#: A local model may have to be loaded first.
MODEL_TIMEOUT = 90


class ProbeFailed(Exception):
    """A probe did not succeed. The text gives the cause and the cure."""


async def try_model(settings: Settings, providers: Mapping[str, Provider] | None = None) -> str:
    """Ask the model one short question, and return a sentence that says which model answered."""
    once = msgspec.structs.replace(settings, agent=msgspec.structs.replace(settings.agent, api_max_retries=0))
    async with _explained("the model", MODEL_TIMEOUT), net.open_session() as http:
        if (model := build_model(once, http, "", providers)) is None:
            raise ProbeFailed("No model is configured. Run `hermes setup`.")
        await model.complete(Request("Answer in one word.", [Message("user", "Say OK.")], max_tokens=64))
        return f"{model.name} answers."


async def try_platform(settings: PlatformSettings) -> str:
    """Try a built-in platform's credentials. Messages that wait at the platform stay there."""
    async with _explained(settings.name, CONNECT_TIMEOUT), net.open_session() as http:
        if probe := SPECS[settings.name].probe:
            return await probe(settings, http)
        host = _ProbeHost(http)
        adapter = _build_adapter(settings, host)
        await _listen_until(adapter, wait_for_success(adapter.receiving, after=0), host.was_offered.wait())
        return f"The credentials work. {adapter.unfinished_setup}".rstrip()


async def learn_sender(home: Home, settings: PlatformSettings, code: str, timeout: float) -> Source:
    """Wait until somebody sends `code` to the bot, and return who. Writing first would prove nothing.

    Other messages go to the inbox, where the gateway's next start finds them and applies its access rules.
    """
    senders: list[Source] = []
    has_arrived = asyncio.Event()
    database = Database(home.database, Faults())

    async def take(message: Inbound) -> None:
        if inbox.was_seen(database.reader, key := f"{message.source.platform}:{message.key}"):
            return
        seen = inbox.mark_seen(key, time.time())
        if code in message.text and message.source.user_id and not message.source.is_bot:
            await database.commit(seen)
            senders.append(message.source)
            has_arrived.set()
        else:
            await database.commit(seen, inbox.add(inbox.Item(database.new_id(), inbox.Accepted(message))))

    try:
        async with _explained("the message", timeout), net.open_session() as http:
            await _listen_until(_build_adapter(settings, _ProbeHost(http, take)), has_arrived.wait())
    finally:
        await database.close()
    return senders[0]


@contextlib.asynccontextmanager
async def _explained(what: str, timeout: float) -> AsyncIterator[None]:
    """Turn the failures that a probe expects, a timeout among them, into `ProbeFailed`."""
    try:
        async with asyncio.timeout(timeout):
            yield
    except (ConfigError, ModelError, PlatformError) as error:
        raise ProbeFailed(str(error)) from None
    except TimeoutError:
        raise ProbeFailed(f"Waited {timeout:g} s for {what}. Check the network, and try again.") from None


def _build_adapter(settings: PlatformSettings, host: Host) -> BasePlatformAdapter:
    spec = SPECS[settings.name]
    extra = settings.extra | spec.probe_options
    return spec.adapter_class()(msgspec.structs.replace(settings, extra=extra), host)


async def _listen_until(adapter: BasePlatformAdapter, *waits: Coroutine[Any, Any, object]) -> None:
    """Keep the adapter listening until one of `waits` returns, or it fails. Then close it."""

    async def listen() -> None:
        while True:
            await adapter.listen()
            # An adapter that returns without having waited must not keep the loop to itself.
            await asyncio.sleep(0)

    listening = start_task(listen(), platform=adapter.name)
    tasks: list[asyncio.Task[Any]] = [listening, *map(start_task, waits)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if listening.done():
            listening.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await adapter.close()


class _ProbeHost:
    """An adapter's host outside a gateway. Without `take` it lets no message be acknowledged."""

    def __init__(
        self, http: aiohttp.ClientSession, take: Callable[[Inbound], Awaitable[None]] | None = None
    ) -> None:
        self.http = http
        self.was_offered = asyncio.Event()
        self._take = take

    async def accept(self, messages: Sequence[Inbound]) -> None:
        for message in messages:
            self.was_offered.set()
            if self._take is None:
                await asyncio.Future()
            else:
                await self._take(message)

    async def serves(self, source: Source) -> bool:
        return False

    async def has_accepted(self, key: str) -> bool:
        return False

    async def logged_text(self, message: Inbound) -> str | None:
        return None

    def recall(self, key: str) -> Any:
        return None

    def recall_all(self, prefix: str) -> dict[str, Any]:
        return {}

    def remember(self, key: str, value: Any) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.Future()
        done.set_result(None)
        return done

    async def chat_moved(self, old_id: str, new_id: str) -> None:
        return

    def commands(self) -> Mapping[str, str]:
        return {}

    async def take_send(
        self, chat_id: str, content: str, reply_to: str | None, metadata: Mapping[str, Any] | None
    ) -> SendResult:
        return SendResult(False, error="No gateway is running.")
