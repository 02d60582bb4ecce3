"""The port through which one window reaches the network. It is served by the proxy of confined commands."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable

from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.policy.hosts import Networks
from hermes_gateway.tools.sandbox.network.destination import Destination
from hermes_gateway.tools.sandbox.network.outbound import check_without_lookup
from hermes_gateway.tools.sandbox.network.proxy import ProxyConnection
from hermes_gateway.tools.sandbox.network.refusal import Refusal

#: For all windows together. Each takes two of the gateway's descriptors.
MAX_CONNECTIONS = 256
MAX_FAILURES = 50
#: Chromium calls this from the window after a bad certificate, and may open the answer in a new tab.
_PORTAL_CHECK = "connectivitycheck.gstatic.com"


class Connection:
    """The `Gate` of one connection, which remembers where that leads."""

    task: asyncio.Task[None]

    def __init__(self, proxy: "WindowProxy", writer: asyncio.StreamWriter) -> None:
        self.proxy, self.writer = proxy, writer
        self.allowed = proxy.allowed
        self.to: Destination | None = None

    async def approve(self, to: Destination, client: ProxyConnection) -> None:
        self.to, self.allowed = None, self.proxy.allowed
        if to.host == _PORTAL_CHECK:
            raise Refusal(403, "The browser's check for a captive portal is not passed on.")
        check_without_lookup(to.host, self.allowed)
        if self.proxy.admit:
            await self.proxy.admit(to)
        self.to = to

    def note(self, text: str) -> None:
        if self.to and len(self.proxy.failures) < MAX_FAILURES:
            self.proxy.failures[self.to] = text


class WindowProxy:
    """Listens on loopback from `start` until `close`."""

    port: int
    _server: asyncio.Server

    def __init__(
        self,
        connections: list[Connection],
        allowed: Networks,
        admit: Callable[[Destination], Awaitable[None]] | None = None,
    ) -> None:
        """All windows share `connections`. `admit` raises `Refusal` for a host that is out of reach."""
        self._connections = connections
        #: The private addresses that may be reached.
        self.allowed = allowed
        self.admit = admit
        #: Why connections to admitted hosts failed, since this was last cleared.
        self.failures: dict[Destination, str] = {}
        self._tasks = TaskSet()

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=MAX_CONNECTIONS)
        self.port = self._server.sockets[0].getsockname()[1]

    def hang_up(self, unless: Callable[[Destination], bool]) -> None:
        """Close the open connections to other hosts, which the browser would go on using."""
        for connection in self._own():
            if connection.to and not unless(connection.to):
                self._drop(connection)

    def close(self) -> None:
        self._server.close()
        for connection in self._own():
            self._drop(connection)

    def _own(self) -> list[Connection]:
        return [connection for connection in self._connections if connection.proxy is self]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            # The oldest most likely lies idle in a window that nobody looks at.
            self._drop(self._connections[0])
        self._connections.append(connection := Connection(self, writer))
        serving = ProxyConnection(reader, writer, connection).serve()
        connection.task = self._tasks.start(serving, context=contextvars.Context())
        connection.task.add_done_callback(lambda _: self._drop(connection))

    def _drop(self, connection: Connection) -> None:
        if connection in self._connections:
            self._connections.remove(connection)
            connection.writer.transport.abort()
            connection.task.cancel()
