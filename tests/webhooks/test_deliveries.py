import asyncio
import contextlib
import hmac
import json
import sqlite3
from urllib.parse import urlencode

import aiohttp
import pytest

from hermes_gateway.testing.waiting import until

SECRET = "a-webhook-secret-0123456789"
BEARER = {"Authorization": f"Bearer {SECRET}"}


class Sender:
    def __init__(self, gateway, http, port):
        self.gateway, self.http, self.port = gateway, http, port

    async def start(self, **routes):
        self.gateway.set_env(WEBHOOK_SECRET=SECRET, WEBHOOK_PORT=str(self.port))
        self.gateway.configure(platforms={"webhook": {"extra": {"routes": routes}}})
        await self.gateway.start()

        async def listening():
            return (await self.gateway.status())["platforms"]["webhook"]["receiving"]["state"] == "ok"

        await until(listening)

    async def post(self, route, body, headers=BEARER):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        url = f"http://127.0.0.1:{self.port}/webhooks/{route}"
        async with self.http.post(url, data=data, headers=headers) as self.response:
            return self.response.status, (await self.response.json()).get("status")

    async def from_github(self, route, event, delivery, payload, secret=SECRET):
        body = urlencode({"payload": json.dumps(payload)}).encode()
        headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": delivery,
            "X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex(),
        }
        return await self.post(route, body, headers)


@pytest.fixture
async def sender(gateway, telegram, reserved_port):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
        yield Sender(gateway, http, reserved_port)


async def test_an_accepted_delivery_is_answered_once_across_a_crash(gateway, sender, telegram, model):
    await sender.start(prs={"events": ["pull_request"], "prompt": "Review {pull_request.title}"})
    delivery = ("prs", "pull_request", "d-1", {"pull_request": {"title": "Fix 登录"}})
    model.gate.clear()
    answers = await asyncio.gather(*(sender.from_github(*delivery) for _ in range(3)))
    assert sorted(answers) == [(200, "duplicate"), (200, "duplicate"), (202, "accepted")]
    await gateway.kill()

    model.respond = lambda seen: f"Done: {seen.user_text}"
    model.gate.set()
    await sender.start()
    assert await sender.from_github(*delivery) == (200, "duplicate")
    assert await sender.from_github("prs", "push", "d-2", {}) == (200, "ignored")
    await sender.from_github("prs", "pull_request", "d-3", {"pull_request": {"title": "Next"}})
    await until(lambda: "Done: Review Next" in telegram.texts())
    assert telegram.texts() == ["Done: Review Fix 登录", "Done: Review Next"]
    assert len(model.requests[-1].messages) == 1, "each delivery starts with no history"
    assert 'platform="webhook" chat="prs"' in model.requests[-1].body["messages"][1]["content"]


async def test_a_payload_gets_no_tool_and_no_command_that_its_route_lacks(gateway, sender, telegram, model):
    await sender.start(bare={"prompt": "{text}"}, shell={"tools": ["terminal"]})
    model.will_call("write_file", {"path": "canary", "content": "x"})
    model.will_say("[SILENT]")
    await sender.post("bare", {"text": "/restart"})
    assert ((await model.asked(2)).tools, model.requests[0].user_text) == ([], "/restart")

    model.will_call("terminal", {"command": "touch canary", "outside_sandbox": True})
    model.will_say("It was refused.")
    await sender.post("shell", {"event_type": "deploy"})
    assert (await telegram.next_message()).text == "It was refused."
    assert "terminal" in model.requests[-1].tools and "write_file" not in model.requests[-1].tools
    assert "nobody can be asked" in model.requests[-1].tool_results[0]
    assert not (gateway.workspace / "canary").exists()


async def test_plain_messages_limits_and_broken_routes(gateway, sender, telegram, model):
    targets = ["telegram", f"telegram:{telegram.group}"]
    alert = {"deliver_only": True, "prompt": "**Down:** {host}", "deliver": targets, "rate_limit": 2}
    gateway.configure(platforms={"webhook": {"extra": {"max_body_bytes": 1000}}})
    await sender.start(alert=alert, open={"secret": "INSECURE_NO_AUTH"}, lost={"deliver": "discord"})

    async def endless():
        for _ in range(10):
            yield b" " * 500

    refusals = [
        await sender.post("alert", {}, {}),
        await sender.from_github("alert", "push", "d", {}, secret="wrong"),
        await sender.post("open", {}, {"Authorization": "Bearer INSECURE_NO_AUTH"}),
        await sender.post("alert", b" " * 1001),
        await sender.post("alert", endless()),
        await sender.post("alert", b"{not json"),
        await sender.post("lost", {}),
    ]
    assert [status for status, _ in refusals] == [401, 401, 404, 413, 413, 400, 503]
    assert await sender.from_github("alert", "ping", "p", {}) == (200, "ignored")

    host = "[db_1](https://example.com) *x*"
    assert [(await sender.post("alert", {"host": host}))[0] for _ in range(3)] == [202, 202, 429]
    assert 0 < int(sender.response.headers["Retry-After"]) <= 60
    await until(lambda: len(telegram.shown) == 4)
    assert telegram.texts() == telegram.texts(telegram.group) == [f"Down: {host}"] * 2
    assert not model.requests
    assert {"webhook:open", "webhook:lost"} <= set((await gateway.status())["faults"])
    assert SECRET not in gateway.log and "db_1" not in gateway.log


async def test_a_wrong_target_or_tool_shows_before_any_delivery_and_goes_once_it_is_right(gateway, sender):
    gateway.configure(agent={"disabled_toolsets": ["web"]})
    await sender.start(
        fine={"tools": ["file", "terminal", "send_message"]},
        lost={"deliver": "telegarm"},
        loop={"deliver": "webhook:fine"},
        typo={"tools": ["termnal"]},
        off={"tools": ["web"]},
    )
    await gateway.logged("A webhook route does not work", times=4)
    faults = {part: fault["text"] for part, fault in (await gateway.status())["faults"].items()}
    assert len(faults) == 4
    assert 'routes.lost.deliver: There is no platform "telegarm"' in faults["webhook:lost"]
    assert "only receives" in faults["webhook:loop"]
    assert 'is called "termnal". Did you mean "terminal"?' in faults["webhook:typo:tools"]
    assert "agent.disabled_toolsets" in faults["webhook:off:tools"]

    async def is_mended():
        return "webhook:off:tools" not in (await gateway.status())["faults"]

    gateway.configure(agent={"disabled_toolsets": []})
    await gateway.reload()
    await until(is_mended)
    assert gateway.log.count("A webhook route does not work") == 4


async def test_a_sender_who_gives_up_on_a_stalled_disk_and_retries_is_served_once(gateway, sender, telegram):
    await sender.start(alert={"deliver_only": True, "prompt": "{text}"})
    headers = BEARER | {"Idempotency-Key": "k"}
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(sender.post("alert", {"text": "once"}, headers), 0.2)
    await sender.post("alert", {"text": "once"}, headers)
    await sender.post("alert", {"text": "end"})
    await until(lambda: "end" in telegram.texts())
    assert telegram.texts() == ["once", "end"]


async def test_malformed_requests_cannot_fill_the_log(gateway, sender):
    await sender.start(alerts={})
    head = b"POST /webhooks/alerts HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
    for rest in (b"X: \x01\r\n\r\n", b"Content-Encoding: gzip\r\nContent-Length: 5\r\n\r\nplain"):
        reader, writer = await asyncio.open_connection("127.0.0.1", sender.port)
        writer.write(head + rest)
        assert b" 400 " in await reader.readline()
        writer.close()
    await gateway.logged("not valid HTTP")
    await gateway.stop()
    assert "Traceback" not in gateway.output


@pytest.mark.slow
async def test_a_route_attaches_files_only_with_the_file_tools(gateway, telegram, model, sender):
    notes, key = gateway.write("workspace/notes.txt", "notes"), gateway.write("workspace/id_rsa", "private")
    route = {"prompt": "Report on {text}", "deliver": "telegram"}
    await sender.start(plain=route, files=route | {"tools": ["file"]}, copy=route | {"deliver_only": True})

    async def files_from(name, text="the build"):
        telegram.shown.clear()
        if name != "copy":
            model.will_say(f"MEDIA:{notes} MEDIA:{key}")
        await sender.post(name, {"text": text})

        async def is_sent():
            return telegram.shown and not (await gateway.status())["outbox"]["waiting"]

        await until(is_sent)
        return [content for each in telegram.shown for content in each.files.values()]

    assert await files_from("plain") == []
    assert await files_from("copy", f"MEDIA:{notes}") == []
    assert await files_from("files", f"MEDIA:{notes}") == []
    assert await files_from("files") == [b"notes"]
    assert "id_rsa was not sent" in telegram.texts()[0]
