"""Trying a platform's credentials and the model for real, without a gateway."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any

import aiohttp
import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.models.base import Message, ModelError, Request
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.providers import Provider
from hermes_gateway.platforms.base import BasePlatformAdapter, SendResult
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.platforms.registry import adapter_class
from hermes_gateway.store import inbox
from hermes_gateway.store.database import Database
from hermes_gateway.system import net
from hermes_gateway.system.health import Faults

CONNECT_PATIENCE = 20
#: A local model may have to be loaded first.
MODEL_PATIENCE = 90


class ProbeFailed(Exception):
    """The text gives cause and cure."""


async def try_model(settings: Settings, providers: Mapping[str, Provider] | None = None) -> str:
    """Asks it one short question, and says which model answered."""
    once = msgspec.structs.replace(settings, agent=msgspec.structs.replace(settings.agent, api_max_retries=0))
    async with _explained("the model", MODEL_PATIENCE), net.open_session() as http:
        if (model := build_model(once, http, "", providers)) is None:
            raise ProbeFailed("No model is configured. Run `hermes setup`.")
        await model.complete(Request("Answer in one word.", [Message("user", "Say OK.")], max_tokens=64))
        return f"{model.name} answers."


async def try_platform(settings: PlatformSettings) -> str:
    """Takes no message: whatever waits at the platform stays there."""
    async with _explained(settings.name, CONNECT_PATIENCE), net.open_session() as http:
        if settings.name == "telegram":
            return await _ask_telegram(settings, http)
        host = _Visitor(http)
        async with _listening(settings, host) as (adapter, wait):
            await wait(lambda: adapter.receiving.state == "ok" or host.was_offered)
        return f"The credentials work. {adapter.unfinished_setup}".rstrip()


async def learn_sender(home: Home, settings: PlatformSettings, code: str, patience: float) -> Source:
    """Who sends `code` to the bot. Anyone can write to a bot, so being first proves nothing.

    Other messages go to the inbox, where the gateway's next start finds them and applies its access rules.
    """
    senders: list[Source] = []
    database = Database(home.database, Faults())

    async def take(message: Inbound) -> None:
        if inbox.was_seen(database.reader, key := f"{message.source.platform}:{message.key}"):
            return
        seen = inbox.mark_seen(key, time.time())
        if code in message.text and message.source.user_id and not message.source.is_bot:
            await database.commit(seen)
            senders.append(message.source)
        else:
            await database.commit(seen, inbox.add(inbox.Item(database.new_id(), inbox.Accepted(message))))

    try:
        async with (
            _explained("the message", patience),
            net.open_session() as http,
            _listening(settings, _Visitor(http, take)) as (_, wait),
        ):
            await wait(lambda: bool(senders))
    finally:
        await database.close()
    return senders[0]


async def _ask_telegram(settings: PlatformSettings, http: aiohttp.ClientSession) -> str:
    """Not by polling, which would remove a webhook or cut off a gateway on another machine."""
    from hermes_gateway.platforms.telegram.api import BotApi
    from hermes_gateway.platforms.telegram.options import checked_options

    bot = outside_json.decode(await BotApi(settings.token, checked_options(settings), http).call("getMe", {}))
    return f"The token works: the bot is @{bot['username']}."


@contextlib.asynccontextmanager
async def _explained(what: str, patience: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(patience):
            yield
    except (ConfigError, ModelError, PlatformError) as error:
        raise ProbeFailed(str(error)) from None
    except TimeoutError:
        raise ProbeFailed(f"Waited {patience:g} s for {what}. Check the network, and try again.") from None


@contextlib.asynccontextmanager
async def _listening(
    settings: PlatformSettings, host: "_Visitor"
) -> AsyncIterator[tuple[BasePlatformAdapter, Callable[[Callable[[], bool]], Any]]]:
    # The bot's command menu is the gateway's to write.
    extra = settings.extra | {"command_menu": False, "slash_commands": False}
    adapter = adapter_class(settings.name)(msgspec.structs.replace(settings, extra=extra), host)
    listening = asyncio.create_task(adapter.listen())

    async def wait(condition: Callable[[], bool]) -> None:
        nonlocal listening
        while not condition():
            await asyncio.wait([listening], timeout=0.02)
            if listening.done():
                listening.result()
                listening = asyncio.create_task(adapter.listen())

    try:
        yield adapter, wait
    finally:
        listening.cancel()
        await asyncio.gather(listening, return_exceptions=True)
        await adapter.close()


class _Visitor:
    """An adapter's host outside a gateway. Without `take` it lets no message be acknowledged."""

    def __init__(
        self, http: aiohttp.ClientSession, take: Callable[[Inbound], Awaitable[None]] | None = None
    ) -> None:
        self.http = http
        self.was_offered = False
        self._take = take

    async def accept(self, messages: Sequence[Inbound]) -> None:
        for message in messages:
            self.was_offered = True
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
