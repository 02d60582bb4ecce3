"""`vision_analyze` in a real gateway: what it may open and fetch, which model looks, and who pays."""

import base64
import json

import pytest
from aiohttp import web

from hermes_gateway.models.clients.images import MAX_BYTES
from hermes_gateway.system.net import serve
from hermes_gateway.testing.model import MockModel, Step

PNG = b"\x89PNG\r\n\x1a\n" + b"a red square"
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


class Looker:
    """A model that calls the tool once in each turn, and answers with the tool's result."""

    def __init__(self, gateway, model):
        self.gateway, self.image, self.result = gateway, "", {}
        model.respond = self.respond

    def respond(self, seen):
        if seen.images:
            return f"A red square. You asked: {seen.user_text}"
        if seen.tool_results:
            self.result = json.loads(seen.tool_results[0])
            return "Done."
        return Step(calls=[("vision_analyze", {"image_url": self.image, "question": "What colour?"})])

    async def look(self, image, words="Look.", **who):
        """Return the analysis, the error, or the question for approval, which is denied."""
        self.image = image
        if "Approval needed" in (shown := await self.gateway.say(words, **who)):
            await self.gateway.say("/deny", **who)
            await self.gateway.say("/title", **who)
            return shown
        return self.result.get("analysis") or self.result["error"]


@pytest.fixture
async def site():
    fetched = []

    async def answer(request):
        fetched.append(request.path_qs)
        if request.path == "/moved":
            raise web.HTTPFound("/a.png")
        return web.Response(body=PNG if request.path == "/a.png" else b"<html>", content_type="image/png")

    async with serve("127.0.0.1", 0, [web.get("/{path:.*}", answer)]) as port:
        yield f"http://127.0.0.1:{port}", fetched


@pytest.mark.slow
async def test_files_and_urls_are_looked_at_under_the_usual_rules(gateway, model, site):
    url, fetched = site
    gateway.configure(roles={"guest": {"users": ["fake:gus"], "tools": ["vision"]}})
    (gateway.workspace / "a b.png").write_bytes(PNG)
    (gateway.workspace / "huge.png").write_bytes(PNG + bytes(MAX_BYTES))
    (gateway.folder / ".ssh").mkdir()
    (gateway.folder / ".ssh/key.png").write_bytes(PNG)
    look = Looker(gateway, model).look
    await gateway.start()

    assert await look("a b.png") == "A red square. You asked: What colour?"
    assert (model.requests[1].images, model.requests[1].tools) == ([PNG_URL], [])
    assert "red square" in await look((gateway.workspace / "a b.png").as_uri())
    assert "red square" in await look(PNG_URL)
    assert "No such file" in await look("gone.png")
    assert "larger than 14 MiB" in await look("huge.png")
    assert "Approval needed" in await look("~/.ssh/key.png")
    assert "needs the `file` toolset" in await look("a b.png", user="gus")

    assert "is a private address" in await look(f"{url}/a.png", f"See {url}/a.png")
    gateway.configure(web={"allowed_addresses": ["127.0.0.1"]})
    await gateway.reload()
    assert "Approval needed" in await look(f"{url}/a.png?secret=1")
    assert fetched == []
    assert "red square" in await look(f"{url}/moved", f"See {url}/moved", user="gus")
    assert "not a PNG, JPEG, GIF or WebP" in await look(f"{url}/page", f"See {url}/page")

    model.accepts_images = False
    refusal = await look("a b.png")
    assert "does not support image input" in refusal
    assert "auxiliary.vision.model" in refusal


@pytest.mark.slow
async def test_the_configured_model_looks_and_the_sender_pays(gateway, model):
    (gateway.workspace / "a.png").write_bytes(PNG + bytes(400_000))
    model.will_call("vision_analyze", {"image_url": "a.png"})
    async with MockModel("anthropic_messages") as eyes:
        eyes.respond = lambda seen: "Red."
        vision = {"provider": "auto", "model": "eyes", "base_url": eyes.base_url, "api_key": eyes.api_key}
        gateway.configure(
            auxiliary={"vision": vision | {"api_mode": eyes.api_mode, "download_timeout": 30}},
            limits={"daily_tokens_per_user": 100_000},
        )
        await gateway.start()
        # The look uses up the cap, so the turn's next call is refused.
        assert "daily limit of 100,000 tokens is used up" in await gateway.say("Look.")
    assert [seen.body["model"] for seen in eyes.requests] == ["eyes"]
    assert len(model.requests) == 1
