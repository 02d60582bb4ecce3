"""Receiving events over a socket that the gateway opens. An event is acknowledged once it is stored."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Annotated

import aiohttp
import structlog
from msgspec import Meta, Struct
from yarl import URL

from hermes_gateway import outside_json
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.errors import Conflict, PlatformError
from hermes_gateway.platforms.feishu import frames
from hermes_gateway.platforms.feishu.api import Api
from hermes_gateway.system.health import Direction
from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.feishu")

_TOO_MANY_CONNECTIONS = "1000040350"


class _ClientConfig(Struct, frozen=True, rename="pascal"):
    ping_interval: Annotated[float, Meta(ge=0)] = 0


class _Endpoint(Struct, rename={"url": "URL", "config": "ClientConfig"}):
    url: str
    config: _ClientConfig = _ClientConfig()


class _EndpointAnswer(Struct):
    data: _Endpoint


class LongConnection:
    """Holds the socket, pings it as often as Feishu asks, and passes each whole event to `on_event`."""

    def __init__(self, api: Api, receiving: Direction, on_event: Callable[[bytes], Awaitable[None]]) -> None:
        self._api = api
        self._receiving = receiving
        self._on_event = on_event
        self._joiner = frames.Joiner()
        self._ping_interval = 120.0

    async def listen(self, http: aiohttp.ClientSession) -> None:
        endpoint = (await self._api.socket_endpoint()).json(_EndpointAnswer).data
        self._configure(endpoint.config)
        service = int(URL(endpoint.url).query.get("service_id", 0))
        try:
            async with transport.open_socket(http, endpoint.url) as socket:
                self._receiving.succeeded()
                pinging = start_task(self._ping(socket, service))
                try:
                    await transport.handle_frames(socket, lambda data: self._handle(socket, data))
                finally:
                    pinging.cancel()
        except transport.UpgradeRefused as refusal:
            if refusal.headers.get("handshake-autherrcode") == _TOO_MANY_CONNECTIONS:
                raise Conflict("other programs hold all 50 connections of this app") from None
            raise PlatformError(f"{refusal}: {refusal.headers.get('handshake-msg', 'no reason')}") from None
        raise PlatformError("the socket closed")

    def _configure(self, config: _ClientConfig) -> None:
        self._ping_interval = config.ping_interval or self._ping_interval

    async def _ping(self, socket: transport.Socket, service: int) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                await socket.send_bytes(frames.encode(frames.CONTROL, service, {"type": "ping"}))
                await asyncio.sleep(self._ping_interval)

    async def _handle(self, socket: transport.Socket, data: bytes | str) -> None:
        began = time.monotonic()
        self._receiving.succeeded()
        try:
            frame, headers = frames.decode(data)
            if frame.method != frames.DATA:
                if headers.get("type") == "pong" and frame.payload:
                    self._configure(outside_json.decode(frame.payload, _ClientConfig))
                return
            payload = self._joiner.add(headers, frame.payload)
        except transport.UNREADABLE as error:
            log.warning("Skipped a frame that cannot be read", reason=str(error)[:200])
            return
        if payload is not None:
            await self._on_event(payload)
            await socket.send_bytes(frames.acknowledgement(frame, int((time.monotonic() - began) * 1000)))
