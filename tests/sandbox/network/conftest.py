import asyncio
import contextlib
import os
import socket
import ssl
import subprocess

import pytest
import uvloop

from hermes_gateway.config.settings import Web
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.sandbox.network.access import NetworkAccess
from tests.tools.conftest import Bench


def pytest_asyncio_loop_factories(config, item):
    """The gateway runs on uvloop, whose transports fail in other ways than asyncio's."""
    return {"uvloop": uvloop.new_event_loop}


class Rig(Bench):
    """A person who answers, a resolver for names under `.test`, and servers on loopback."""

    def __init__(self, folder, stack):
        super().__init__(folder)
        self.stack = stack
        self.settings["web"] = Web(allowed_addresses=("127.0.0.1",))
        self.questions, self.denied, self.lookups, self.addresses = [], set(), [], {}
        #: While this is clear, the person takes their time.
        self.answers = asyncio.Event()
        self.answers.set()

    async def require_approval(self, concern):
        (grant,) = concern.grants
        if grant not in self.granted:
            await concern.details()
            self.questions.append(concern)
            await self.answers.wait()
            if grant in self.denied:
                raise ToolError("The user did not approve this, so it did not run.")
            self.granted.append(grant)

    async def getaddrinfo(self, host, port, **_):
        if host.startswith("127.0.0."):
            addresses = [host]
        else:
            self.lookups.append(host)
            addresses = self.addresses.get(host, ["127.0.0.1"])
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in addresses]

    async def listen(self, handle, host="127.0.0.1", **options):
        """Serve each connection with `handle(reader, writer)`, and return the port."""

        async def serve(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
                await handle(reader, writer)

        server = await asyncio.start_server(serve, host, 0, **options)
        self.stack.callback(server.close)
        return server.sockets[0].getsockname()[1]

    async def site(self, answer=b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", **options):
        """Return the port of a server with one answer, and a list of what each connection sent first."""
        heads = []

        async def handle(reader, writer):
            heads.append("")
            heads[-1] = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            writer.write(answer)

        return await self.listen(handle, **options), heads

    async def start_proxy(self, command="make fetch"):
        """Serve one command's proxy on the machine's loopback, which needs no namespace."""
        self.access = access = NetworkAccess(self.context(), command, (), "127.0.0.1", lambda: None)
        server = await asyncio.start_server(access.accept, "127.0.0.1", 0)
        self.stack.push_async_callback(access.release)
        self.stack.callback(server.close)
        self.port = server.sockets[0].getsockname()[1]

    async def send(self, request):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        # This also keeps the writer, which closes its connection when it is collected.
        self.stack.callback(lambda: writer.transport.abort())
        writer.write(request.encode("latin-1"))
        return reader, writer

    async def exchange(self, request):
        """Return all that the proxy answers until it closes the connection."""
        reader, _ = await self.send(request)
        return (await reader.read()).decode("latin-1")

    async def get(self, authority):
        return await self.exchange(f"GET http://{authority}/ HTTP/1.0\r\n\r\n")

    async def tunnel(self, authority, early=""):
        reader, writer = await self.send(f"CONNECT {authority} HTTP/1.0\r\n\r\n{early}")
        assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
        return reader, writer


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with contextlib.AsyncExitStack() as stack:
        rig = Rig(tmp_path, stack)
        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", rig.getaddrinfo)
        await rig.start_proxy()
        # uvloop swallows the exception with which pytest ends a test that hangs.
        timer = asyncio.get_running_loop().call_later(60, lambda: [t.cancel() for t in asyncio.all_tasks()])
        stack.callback(timer.cancel)
        yield rig


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The path of a certificate for `site.test`, `other.test` and 127.0.0.1, and a server's context."""
    folder = tmp_path_factory.mktemp("tls")
    names = "subjectAltName=DNS:site.test,DNS:other.test,IP:127.0.0.1"
    options = f"-x509 -newkey ed25519 -nodes -subj /CN=own -addext {names} -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", "req", *options.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return folder / "cert.pem", context
