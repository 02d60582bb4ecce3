import asyncio
import contextlib
import json
import re

import pytest
from aiohttp import web

from hermes_gateway.system import process_tree
from hermes_gateway.system.net import serve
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

    def at(self, host):
        """Return the requests that a host got."""
        return [each for each in self.seen if each.startswith(f"http://{host}/") and "favicon" not in each]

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


def command_line(pid):
    """It is empty once the process has ended."""
    with contextlib.suppress(OSError):
        return process_tree.read_proc(pid, "cmdline").decode()
    return ""


@pytest.fixture
async def sites(gateway):
    async def refuse_tunnel(reader, writer):
        running.seen.append((await reader.readline()).decode().strip())
        writer.close()

    async with Web().running() as running, await asyncio.start_server(refuse_tunnel, "127.0.0.1") as tunnels:
        gateway.environment |= {
            "HTTP_PROXY": running.url,
            "HTTPS_PROXY": f"http://127.0.0.1:{tunnels.sockets[0].getsockname()[1]}",
            "NO_PROXY": "127.0.0.1,127.0.0.2",
        }
        yield running
    # Chromium's own calls home stay inside.
    assert [
        each
        for each in running.seen
        if not re.match(r"(http://|CONNECT )([\w.]+\.test\b|127\.0\.0\.1:)", each)
    ] == []


@pytest.fixture
async def browser(gateway, model, sites):
    yield Browsing(gateway, model)
    if gateway.process and gateway.process.returncode is None:
        await gateway.stop()
    assert "Traceback" not in gateway.output
