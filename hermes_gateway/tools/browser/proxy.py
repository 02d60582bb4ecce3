"""The port through which one window reaches the network. It is served by the proxy of confined commands."""

import asyncio
import contextvars
import os
import sys
from collections.abc import Awaitable, Callable

from hermes_gateway.system.process_tree import read_proc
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
        self._is_own = sys.platform != "linux"

    async def approve(self, to: Destination, client: ProxyConnection) -> None:
        self.to, self.allowed = None, self.proxy.allowed
        if not self._is_own:
            port = self.writer.get_extra_info("peername")[1]
            self._is_own = await asyncio.to_thread(_is_own_client, port, self.proxy.port)
        if not self._is_own:
            raise Refusal(403, "This proxy serves only the gateway's own browser.")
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


def _is_own_client(port: int, proxy_port: int) -> bool:
    """Whether the gateway's user owns the other end of a connection.

    A password will not do, since Playwright would also offer it to sites, and would switch the cache off.
    """
    loopback = int.from_bytes(bytes((127, 0, 0, 1)), sys.byteorder)
    # The state 01 is "established". In later ones, the kernel lists every socket as root's.
    row = f" {loopback:08X}:{port:04X} {loopback:08X}:{proxy_port:04X} 01 ".encode()
    for _ in range(3):  # A row can be missed while other sockets close.
        if rest := read_proc("self", "net/tcp").partition(row)[2]:
            return int(rest.split(maxsplit=4)[3]) == os.geteuid()
    return False
