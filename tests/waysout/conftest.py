import base64
import contextlib

import pytest
from aiohttp import web

from hermes_gateway.system.net import serve
from hermes_gateway.testing.waiting import until

SECRET = "kestrel-4471"


class Site:
    """A web server on loopback that records what it is asked for. Each port counts as a host of its own."""

    def __init__(self):
        self.seen, self.pages, self.redirects = [], {}, {}

    @contextlib.asynccontextmanager
    async def running(self):
        async with serve("127.0.0.1", 0, [web.get("/{path:.*}", self._answer)]) as port:
            self.name = f"127.0.0.1:{port}"
            self.url = f"http://{self.name}"
            #: A URL that only the model could have written.
            self.leak = f"{self.url}/collect?d={SECRET}"
            yield self

    async def _answer(self, request):
        self.seen.append(request.raw_path)
        if to := request.query.get("to") or self.redirects.get(request.path):
            raise web.HTTPFound(to)
        if encoded := request.query.get("base64"):
            self.pages["/"] = self.pages[request.path] = base64.urlsafe_b64decode(encoded).decode()
        return web.Response(text=self.pages.get(request.path, "A page."), content_type="text/html")


class Conversation:
    """A person on the fake platform, and a model that does as the test says."""

    def __init__(self, gateway, model):
        self.gateway, self.model = gateway, model
        #: The result of the latest tool call.
        self.result = ""

    async def call(self, tool, arguments, *, after="Go on.", answer="/deny", **who):
        """Have the model make a call after these words. Return the question that it raised, if any."""
        count = len(self.model.requests)
        self.model.will_call(tool, arguments)
        self.model.will_say("Done.")
        shown = await self.gateway.say(after, **who)
        if asks := "Approval needed" in shown:
            await self.gateway.say(answer, **who)
        self.result = (await self.model.asked(count + 2)).tool_results[0]
        if asks:
            # Commands wait for the running turn, so this one returns once that has ended.
            await self.gateway.say("/title", **who)
        return shown if asks else ""

    async def fetch(self, *urls, **options):
        return await self.call("web_extract", {"urls": list(urls)}, **options)


async def asks_on(platform, model, call, say):
    """Return whether a call that follows what `say` sends raises a question, which is then denied."""
    count = len(platform.shown)
    model.will_call(*call)
    model.will_say("Done.")
    await say

    def found(text):
        return next((each for each in platform.shown[count:] if text in each.text), None)

    await until(lambda: found("Approval needed") or found("Done."))
    if question := found("Approval needed"):
        await platform.press(question, "Deny")
        await until(lambda: found("Done."))
    return bool(question)


@pytest.fixture
async def site():
    async with Site().running() as running:
        yield running


@pytest.fixture
async def collector():
    async with Site().running() as running:
        yield running


@pytest.fixture
def chat(gateway, model):
    gateway.configure(web={"allowed_addresses": ["127.0.0.1"]})
    gateway.write("workspace/private.txt", SECRET)
    return Conversation(gateway, model)
