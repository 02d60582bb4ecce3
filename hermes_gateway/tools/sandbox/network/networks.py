"""The network of each conversation, from its first command until it has been idle for a while.

A server that one command starts is reachable on localhost by the conversation's other commands, and by no
others. Each command is given a loopback address of its own for the proxy. The address that a connection
was made to therefore says whose it is, which needs no help from the client, as a password would.
"""

import asyncio
import contextlib
import contextvars
import ipaddress
import secrets
from functools import partial

from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.sandbox.network.access import NetworkAccess
from hermes_gateway.tools.sandbox.network.namespace import Namespace, create_namespace
from hermes_gateway.tools.sandbox.network.refusal import Refusal

MAX_NETWORKS = 256
#: An idle network holds no process, so it is kept only to spare the next command the making of one.
IDLE_SECONDS, MAX_IDLE = 300, 16
#: For one command, and for all together. Each connection takes two of the gateway's descriptors.
MAX_CONNECTIONS_EACH, MAX_CONNECTIONS = 128, 256
#: Clear of 127.0.x.x, which people use, and of the broadcast address.
_PROXY_ADDRESSES = ipaddress.IPv4Network("127.128.0.0/10")

#: A session, and the user unless that is an owner. Those who share approvals share a network.
_Key = tuple[str, str]


class _Network:
    """A namespace, and the commands that run in it by their proxy addresses."""

    server: asyncio.Server

    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.commands: dict[str, NetworkAccess] = {}
        self.expiry: asyncio.TimerHandle | None = None

    def unused_address(self) -> str:
        while True:
            address = str(_PROXY_ADDRESSES[secrets.randbelow(_PROXY_ADDRESSES.num_addresses)])
            if address not in self.commands:
                return address

    def keep(self) -> None:
        if self.expiry:
            self.expiry.cancel()

    def close(self) -> None:
        self.keep()
        self.server.close()
        self.namespace.close()


class SandboxNetworks:
    """Gives each confined command its conversation's network. It holds nothing until the first `attach`."""

    def __init__(self) -> None:
        #: The one that was used longest ago comes first. Under None is a spare that nobody has used.
        self._networks: dict[_Key | None, _Network] = {}
        self._making = asyncio.Lock()
        self._tasks = TaskSet()
        self._is_closed = False

    async def attach(self, context: ToolContext, command: str = "") -> NetworkAccess:
        """Return the access for one command, which must be released. Raises `OSError` if there is none.

        `command` is what questions about hosts show.
        """
        key = (context.session_id, "" if context.role == "owner" else context.source.user_id)
        if key not in self._networks:
            async with self._making:
                if key not in self._networks:
                    self._networks[key] = await self._take_new()
        network = self._networks[key]
        address = network.unused_address()
        try:
            network.commands[address] = access = NetworkAccess(
                context, command, network.namespace.argv, address, partial(self._detach, key, address)
            )
        finally:
            self._note_use(key)
        return access

    async def close(self) -> None:
        self._is_closed = True
        await self._tasks.close()
        async with self._making:
            for access in self._commands():
                await access.release()
            for key in list(self._networks):
                self._drop(key)

    def _commands(self) -> list[NetworkAccess]:
        return [access for network in self._networks.values() for access in network.commands.values()]

    def _detach(self, key: _Key, address: str) -> None:
        del self._networks[key].commands[address]
        self._note_use(key)
        for idle in self._idle()[:-MAX_IDLE]:
            self._drop(idle)
        # The spare is made now and not earlier, so that it does not slow the command down.
        if not (None in self._networks or self._tasks or self._is_closed):
            self._tasks.start(self._make_spare(), context=contextvars.Context())

    def _note_use(self, key: _Key | None) -> None:
        self._networks[key] = network = self._networks.pop(key)
        network.keep()
        if not network.commands:
            network.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._drop, key)

    def _drop(self, key: _Key | None) -> None:
        self._networks.pop(key).close()

    async def _take_new(self) -> _Network:
        if self._is_closed:
            raise OSError("The gateway is stopping.")
        if None in self._networks:
            return self._networks.pop(None)
        if len(self._networks) >= MAX_NETWORKS:
            if not (idle := self._idle()):
                raise OSError(f"{MAX_NETWORKS} conversations are running commands already. Try again later.")
            self._drop(idle[0])
        return await self._create()

    def _idle(self) -> list[_Key]:
        return [key for key, network in self._networks.items() if key and not network.commands]

    async def _make_spare(self) -> None:
        # If this fails, so will the next `attach`, which reports it.
        with contextlib.suppress(OSError):
            async with self._making:
                if len(self._networks) < MAX_NETWORKS:
                    self._networks[None] = await self._create()
                    self._note_use(None)

    async def _create(self) -> _Network:
        network = _Network(await create_namespace())
        try:
            network.server = await asyncio.start_server(
                partial(self._accept, network), sock=network.namespace.listener, backlog=MAX_CONNECTIONS
            )
        except BaseException:
            network.namespace.close()
            raise
        return network

    def _accept(self, network: _Network, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        access = network.commands.get(writer.get_extra_info("sockname", [""])[0])
        if access is None:
            refusal = Refusal(403, "Each command has its own proxy address. Use $HTTPS_PROXY.")
        elif (
            access.connections >= MAX_CONNECTIONS_EACH
            or sum(each.connections for each in self._commands()) >= MAX_CONNECTIONS
        ):
            refusal = Refusal(503, "Too many connections are open through the proxy. Use fewer at a time.")
            access.note(str(refusal))
        else:
            access.accept(reader, writer)
            return
        writer.write(refusal.as_response())
        writer.close()
