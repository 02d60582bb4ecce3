import asyncio
import base64
import contextlib
import hashlib
import json
import re
import ssl
import subprocess

import pytest
from aiohttp import web

from hermes_gateway.system import process_tree
from hermes_gateway.system.net import serve
from hermes_gateway.testing.waiting import until
from tests.waysout.conftest import Conversation


class Web:
    """Every site under `.test`. The gateway has it as its HTTP_PROXY, so no name is ever looked up."""

    def __init__(self):
        #: By URL without the query. A page is HTML, or a function that takes the request.
        self.pages = {}
        self.seen = []

    @contextlib.asynccontextmanager
    async def running(self, address="127.0.0.1"):
        async with serve(address, 0, [web.route("*", "/{path:.*}", self._answer)]) as port:
            self.url = f"http://{address}:{port}"
            yield self

    @contextlib.asynccontextmanager
    async def tunnels(self, trusted, forged):
        """Be the HTTPS_PROXY too, and yield its URL. `forged.test` has a certificate that nobody trusts."""

        async def relay(source, sink):
            with contextlib.suppress(OSError), contextlib.closing(sink):
                while data := await source.read(1 << 16):
                    sink.write(data)

        async def tunnel(reader, writer):
            self.seen.append(line := (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[0])
            inner = await asyncio.open_connection(*runner.addresses["forged.test" in line])
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(relay(reader, inner[1]), relay(inner[0], writer))

        runner = web.ServerRunner(web.Server(self._answer), shutdown_timeout=0.1)
        await runner.setup()
        for context in (trusted, forged):
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        async with await asyncio.start_server(tunnel, "127.0.0.1") as server:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            await runner.cleanup()

    def at(self, host):
        """Return the requests that a host got."""
        return [each for each in self.seen if re.match(f"https?://{host}/(?!favicon)", each)]

    async def _answer(self, request):
        self.seen.append(f"{request.url} {await request.text()}".strip())
        if to := request.query.get("redirect"):
            raise web.HTTPFound(to)
        page = request.query.get("echo") or self.pages.get(str(request.url.with_query(None)), "A page.")
        if callable(page):
            return await page(request)
        return web.Response(text=page, content_type="text/html", headers={"Access-Control-Allow-Origin": "*"})


class Browsing(Conversation):
    """Calls the browser's tools, and keeps the question that the latest call raised."""

    question = snapshot = ""

    async def do(self, tool, *, after="Go on.", answer="/deny", user="owner", chat="", **arguments):
        options = {"after": after, "answer": answer, "user": user, "chat": chat}
        self.question = await self.call(f"browser_{tool}", arguments, **options)
        result = json.loads(self.result)
        self.snapshot = result.get("snapshot", self.snapshot)
        return result

    async def unasked(self, tool, **arguments):
        result = await self.do(tool, **arguments)
        assert (self.question, result.get("error")) == ("", None)
        return result

    async def open(self, url, **options):
        """Open a URL that the person has written."""
        return await self.unasked("navigate", url=url, after=f"Look at {url} please.", **options)

    def ref(self, name):
        return re.search(rf'"{name}" \[(@\w+)\]', self.snapshot)[1]

    def processes(self):
        """Return the command line of each living process of the gateway's browser, by its id."""
        family = {pid: command_line(pid) for pid in process_tree.tree_members(self.gateway.process.pid)}
        return {
            pid: line for pid, line in family.items() if re.search("browser.worker|playwright|chrom", line)
        }


async def gone(processes):
    assert any("chrom" in line for line in processes.values())
    await until(lambda: not any(map(command_line, processes)), "the browser's processes to end")


def command_line(pid):
    """It is empty once the process has ended."""
    with contextlib.suppress(OSError):
        return process_tree.read_proc(pid, "cmdline").decode()
    return ""


def certificate(folder):
    """Return a server's context, and the hash by which Chromium can be told to trust it."""

    def openssl(line):
        return subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True).stdout

    openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout key -out cert")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert", folder / "key")
    digest = hashlib.sha256(openssl("pkey -in key -pubout -outform der")).digest()
    return context, base64.b64encode(digest).decode()


@pytest.fixture
async def sites(gateway, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    (trusted, key), (forged, _) = certificate(folder), certificate(folder)
    chromium = folder / "chromium"
    chromium.write_text(f'#!/bin/sh\nexec chromium --ignore-certificate-errors-spki-list={key} "$@"')
    chromium.chmod(0o755)
    gateway.configure(browser={"executable_path": str(chromium)})
    async with Web().running() as running, running.tunnels(trusted, forged) as tunnels:
        gateway.environment |= {
            "HTTP_PROXY": running.url,
            "HTTPS_PROXY": tunnels,
            "NO_PROXY": "127.0.0.1,127.0.0.2",
        }
        yield running
    # Chromium's own calls home stay inside.
    own = r"(https?://|CONNECT )([\w.]+\.test\b|127\.0\.0\.1:)"
    assert [each for each in running.seen if not re.match(own, each)] == []


@pytest.fixture
async def browser(gateway, model, sites):
    yield Browsing(gateway, model)
    if gateway.process and gateway.process.returncode is None:
        await gateway.stop()
    assert "Traceback" not in gateway.output
