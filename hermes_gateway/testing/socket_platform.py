"""What the Feishu and DingTalk mocks share: sockets to push to, tokens, and sends that fail on demand."""

import asyncio
import itertools
import time
from abc import abstractmethod
from collections import defaultdict, deque
from contextlib import AsyncExitStack
from typing import Any, Self

from aiohttp import web

from hermes_gateway.system import net
from hermes_gateway.testing.platform import FailingSends, MockPlatform
from hermes_gateway.testing.waiting import until

Json = dict[str, Any]


def cut(request: web.BaseRequest) -> None:
    """Abort the connection that a request came on."""
    if request.transport:
        request.transport.abort()


class SocketPlatform(MockPlatform):
    """The base of a mock that pushes events over WebSockets, and has an HTTP API with access tokens."""

    def __init__(self, *, rate_limits: bool = True) -> None:
        super().__init__()
        self.url = ""
        self.sockets: dict[web.WebSocketResponse, web.Request] = {}
        #: How many sockets were ever opened.
        self.connections = 0
        #: How many of the next attempts to open one are refused.
        self.refuse_connections = 0
        #: Seconds that every request takes.
        self.delay = 0.0
        #: The access tokens that work. Clear it to revoke them.
        self.tokens: list[str] = []
        self.token_seconds = 7200.0
        self.token_requests = 0
        #: The content review refuses messages that hold it.
        self.forbidden_word = ""
        self._rate_limits = rate_limits
        self._recent: defaultdict[str, deque[float]] = defaultdict(deque)
        self._failing = FailingSends()
        self._token_expires_at = 0.0
        self._numbers = itertools.count(1)
        self._exit = AsyncExitStack()

    @abstractmethod
    def _routes(self) -> list[web.RouteDef]: ...

    async def __aenter__(self) -> Self:
        def delayed(route: web.RouteDef) -> web.RouteDef:
            async def handler(request: web.Request) -> Any:
                if self.delay:
                    await asyncio.sleep(self.delay)
                return await route.handler(request)

            return web.route(route.method, route.path, handler)

        server = net.serve("127.0.0.1", 0, map(delayed, self._routes()), max_body=32 << 20)
        self.url = f"http://127.0.0.1:{await self._exit.enter_async_context(server)}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drop_connections()
        await self._exit.aclose()

    def config(self) -> Json:
        return {"platforms": {self.name: {"extra": {"base_url": self.url}}}}

    async def connected(self) -> None:
        """Wait until the bot has a socket open."""
        await until(lambda: self.sockets, f"a connection to {self.name}")

    async def drop_connections(self) -> None:
        while self.sockets:
            cut(self.sockets.popitem()[1])

    def fail_sends(self, how: str | None, *, chat: str = "", times: int = 0, wait: float = 1.0) -> None:
        self._failing = FailingSends(how, chat, times, wait)

    def _planned_failure(self, chat: str) -> tuple[str, float]:
        """Return how this send is to fail, if at all, and the wait to announce."""
        how = self._failing.next_in(chat)
        return how, self._failing.wait if how else 0.0

    def _rate_limit_wait(self, bucket: str, limit: int, seconds: float) -> float:
        """Count a request and return 0, or return how long the bucket stays full."""
        if not self._rate_limits:
            return 0.0
        recent, now = self._recent[bucket], time.monotonic()
        while recent and recent[0] <= now - seconds:
            recent.popleft()
        if len(recent) >= limit:
            return recent[0] + seconds - now
        recent.append(now)
        return 0.0

    def _new_id(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers):012x}"

    def _issue_token(self) -> tuple[str, float]:
        """Return a token and the seconds it has left. It is reused while a quarter of its life remains."""
        self.token_requests += 1
        now = time.monotonic()
        if not self.tokens or self._token_expires_at - now < self.token_seconds / 4:
            self.tokens[:] = [*self.tokens[-1:], self._new_id("t-")]
            self._token_expires_at = now + self.token_seconds
        return self.tokens[-1], self._token_expires_at - now

    def _token_works(self, token: str) -> bool:
        return token in self.tokens and time.monotonic() < self._token_expires_at

    def _refuses_connection(self) -> bool:
        refuses = self.refuse_connections > 0
        if refuses:
            self.refuse_connections -= 1
        return refuses

    async def _hold_socket(self, request: web.Request) -> web.WebSocketResponse:
        """Accept a WebSocket, and pass on its frames until it closes."""
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        self.sockets[socket] = request
        self.connections += 1
        try:
            await self._opened(socket)
            async for frame in socket:
                await self._heard(socket, frame.data)
        finally:
            self.sockets.pop(socket, None)
        return socket

    async def _opened(self, socket: web.WebSocketResponse) -> None:
        """Called when the bot has opened a socket."""
        return

    @abstractmethod
    async def _heard(self, socket: web.WebSocketResponse, data: Any) -> None:
        """Handle a frame from the bot."""
