import contextlib
import json

import pytest
from aiohttp import web

from hermes_gateway.system import net


@pytest.fixture
def call_tool(gateway, model):
    """Have the model call a tool. Returns the result that it is shown."""

    async def call(name, **arguments):
        model.will_call(name, arguments)
        model.will_say("done")
        assert await gateway.say("go") == "done"
        return model.requests[-1].tool_results[0]

    return call


class Receiver:
    """A webhook's other end. It answers 200, unless `statuses` has another for the event's message."""

    def __init__(self):
        self.url = ""
        self.statuses = {}
        self.requests = []

    @property
    def bodies(self):
        return [json.loads(body) for _, body in self.requests]

    async def receive(self, request):
        self.requests.append((request.headers, await request.read()))
        status = self.statuses.get(self.bodies[-1]["extra"].get("message"), 200)
        return web.json_response({"action": "block"}, status=status, headers={"Location": self.url})


@pytest.fixture
async def receiver():
    async with contextlib.AsyncExitStack() as stack:
        end = Receiver()
        port = await stack.enter_async_context(net.serve("127.0.0.1", 0, [web.post("/{_:.*}", end.receive)]))
        end.url = f"http://127.0.0.1:{port}/in/private-path"
        yield end
