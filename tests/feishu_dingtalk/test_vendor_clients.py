"""The vendors' own clients against our mocks, so that mock and adapter cannot share a mistake."""

import asyncio
import base64
import contextlib
import json
import os
from pathlib import Path

import pytest

from hermes_gateway.envelope import Address, Button, Part
from hermes_gateway.platforms.feishu import frames
from hermes_gateway.testing.dingtalk import CLIENT_ID, CLIENT_SECRET
from hermes_gateway.testing.feishu import ENCRYPT_KEY, VERIFICATION_TOKEN
from hermes_gateway.testing.feishu.api import APP_ID, APP_SECRET
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.real

PYTHON = Path(os.environ.get("CI_CACHE", ".ci/cache"), "vendor-clients/bin/python")


@contextlib.asynccontextmanager
async def running(script, *arguments, **environment):
    process = await asyncio.create_subprocess_exec(
        PYTHON, Path(__file__).with_name(script), *arguments, env=environment, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def test_lark_oapi_agrees_on_webhook_crypto_frames_and_the_socket(feishu, make_bot):
    await feishu.say("by webhook 你好")
    feishu.unacknowledged.clear()
    body, headers = feishu.webhook_request(feishu.last_event)
    challenge, _ = feishu.webhook_request(
        {"type": "url_verification", "challenge": "c", "token": VERIFICATION_TOKEN}
    )
    job = {"url": feishu.url, "app_id": APP_ID, "secret": APP_SECRET}
    job |= {"encrypt_key": ENCRYPT_KEY, "token": VERIFICATION_TOKEN}
    job["webhooks"] = [(challenge.decode(), {}), (body.decode(), headers), (body.decode() + " ", headers)]

    async with running("vendor_feishu.py", json.dumps(job)) as process:
        while not (line := await process.stdout.readline()).startswith(b"result "):
            assert line, "the client exited"
        result = json.loads(line.removeprefix(b"result "))
        assert [status for status, _ in result["answers"]] == [200, 200, 500]
        assert result["answers"][0][1] == {"challenge": "c"}
        assert (await feishu.next_message()).text == "ou_owner: by webhook 你好"

        theirs, ping = map(base64.b64decode, result["frames"])
        frame, frame_headers = frames.decode(theirs)
        assert (frame.SeqID, frame.service, frame.method, frame.payload) == (2**63, 7, frames.DATA, b"\0\xff")
        assert (frame_headers, frame.LogIDNew) == ({"type": "事件"}, "n")
        assert frame.SerializeToString() == theirs
        assert frames.encode(frames.CONTROL, 7, {"type": "ping"}) == ping

        feishu.piece_bytes = 100
        assert await feishu.ask("in pieces") == "ou_owner: in pieces"
        card = Part("Run it?", buttons=(Button("Yes", "/approve"),))
        await make_bot(feishu).adapter._deliver(Address("feishu", feishu.owner), card, key="k", reply_to="")
        await feishu.press(await feishu.next_message(), "Yes")
        await until(lambda: "/approve" in feishu.texts())
        await until(lambda: feishu.pings_heard and not feishu.unacknowledged)


async def test_dingtalk_stream_holds_a_conversation(dingtalk):
    async with running(
        "vendor_dingtalk.py", CLIENT_ID, CLIENT_SECRET, DINGTALK_OPENAPI_ENDPOINT=dingtalk.url
    ):
        assert await dingtalk.ask("你好") == "manager101 你好"
        await dingtalk.ask_to_reconnect()
        await dingtalk.say("look", files={"a.png": b"PNG"})
        assert (await dingtalk.next_message()).text.startswith(f"manager101 look {dingtalk.url}/files/")
        assert dingtalk.connections == 2
