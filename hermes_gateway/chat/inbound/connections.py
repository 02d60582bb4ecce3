"""Keeping each platform connected, and being its adapter's host. One platform's trouble is its own."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
import msgspec
import structlog

from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.outbound import wrapped_send
from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, Source
from hermes_gateway.extensions.runtime.cross_thread import on_loop
from hermes_gateway.platforms.base import BasePlatformAdapter, SendResult
from hermes_gateway.platforms.errors import Misconfigured, PlatformError, Throttled
from hermes_gateway.store import events, inbox, state
from hermes_gateway.store.database import Database
from hermes_gateway.store.known_ids import KnownIds
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.system.backoff import backoff
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = structlog.get_logger("hermes.platforms")

#: A connection that lasted this long was not part of the same outage as the one before.
STABLE_SECONDS = 10.0


async def keep_connected(adapter: BasePlatformAdapter, settings: LiveSettings) -> None:
    """Listen to a platform, reconnecting with back-off, until it is found to be misconfigured."""
    failures = 0
    while True:
        opened = time.monotonic()
        wait = 0.0
        try:
            await adapter.listen()
        except Exception as error:
            # An adapter's own bug is retried too: the next message may not meet it.
            known = error if isinstance(error, PlatformError) else None
            reason = settings.shown(str(known) if known else repr(error))
            adapter.receiving.failed(reason, known.state if known else "down")
            if isinstance(error, Misconfigured):
                log.error(f"{adapter.name} is stopped: {reason}")
                return
            failures = 1 if time.monotonic() - opened > STABLE_SECONDS else failures + 1
            wait = backoff(failures, 0.5, settings.now.gateway.max_retry_delay)
            if isinstance(error, Throttled):
                wait = max(wait, error.seconds)
            # A long outage is logged at its 1st, 2nd, 4th, 8th failure, and so on.
            if failures.bit_count() == 1:
                trace = None if known else error
                log.warning(f"{adapter.name} cannot receive: {reason}", failures=failures, exc_info=trace)
        else:
            # A server that asks for a new connection at once, every time, must not make this spin.
            wait = 0.1 if time.monotonic() - opened < 0.1 else 0
        await asyncio.sleep(wait)


class AdapterHost:
    """The gateway as one platform's adapter sees it. `platforms.base.Host` documents the methods."""

    def __init__(
        self,
        platform: str,
        http: aiohttp.ClientSession,
        database: Database,
        ingress: Ingress,
        messenger: Messenger,
        access: AccessControl,
        sessions: SessionManager,
        commands: CommandRegistry,
        known_ids: KnownIds,
    ) -> None:
        self.http = http
        self._platform = platform
        self._owner = f"platform:{platform}"
        self._database = database
        self._ingress = ingress
        self._messenger = messenger
        self._access = access
        self._sessions = sessions
        self._commands = commands
        self._known_ids = known_ids
        self._loop = asyncio.get_running_loop()
        #: What is remembered and not yet on disk.
        self._unsynced: dict[str, Any] = {}

    async def accept(self, messages: Sequence[Inbound]) -> None:
        completed = [
            msgspec.structs.replace(message, source=self._known_ids.as_received(message.source))
            for message in messages
        ]
        await self._ingress.accept(completed)

    async def serves(self, source: Source) -> bool:
        return self._access.role_of(self._known_ids.as_received(source)) is not None

    async def has_accepted(self, key: str) -> bool:
        return inbox.was_seen(self._database.reader, f"{self._platform}:{key}")

    async def logged_text(self, message: Inbound) -> str | None:
        to, message_id = message.source.address, message.message_id
        return await self._database.scan(lambda reader: events.inbound_text(reader, to, message_id))

    def recall(self, key: str) -> Any:
        return (
            self._unsynced[key]
            if key in self._unsynced
            else state.get(self._database.reader, self._owner, key)
        )

    def recall_all(self, prefix: str) -> dict[str, Any]:
        found = state.get_all(self._database.reader, self._owner, prefix) | self._unsynced
        return {key: value for key, value in found.items() if key.startswith(prefix) and value is not None}

    def remember(self, key: str, value: Any) -> asyncio.Future[None]:
        def synced(_: object) -> None:
            if key in self._unsynced and self._unsynced[key] is value:
                del self._unsynced[key]

        self._unsynced[key] = value
        commit = self._database.commit(state.put(self._owner, key, value))
        commit.add_done_callback(synced)
        return commit

    async def chat_moved(self, old_id: str, new_id: str) -> None:
        if not self._known_ids.has_moved(self._platform, new_id):
            log.info("A chat has a new id", platform=self._platform, old=old_id, new=new_id)
            is_in_use = self._sessions.has_any_in_group(self._platform, new_id)
            await self._database.commit(*self._known_ids.add_move(self._platform, old_id, new_id, is_in_use))

    def commands(self) -> Mapping[str, str]:
        return {each.name: each.description for each in self._commands.all() if each.description}

    async def take_send(
        self, chat_id: str, content: str, reply_to: str | None, metadata: Mapping[str, Any] | None
    ) -> SendResult:
        if not isinstance(content, str):
            raise TypeError(f"send takes text, not {type(content).__name__}")
        if wrapped_send.capture(self._platform, chat_id, content):
            return SendResult(True)
        to = Address(self._platform, chat_id, str((metadata or {}).get("thread_id") or ""))
        message = Outgoing(to, content, "extension", reply_to=str(reply_to or ""), was_wrapped=True)
        try:
            return SendResult(True, await on_loop(self._loop, self._messenger.post(message)))
        except Undeliverable as error:
            return SendResult(False, error=str(error))
