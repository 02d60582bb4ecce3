"""Watching a real gateway: tail, stats, trace, replay and the console's server."""

import asyncio
import contextlib
import json
import time

import aiohttp
import pytest

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.console.server import Dashboard
from hermes_gateway.hooks.events import GatewayShutdown
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.control import client, tail
from hermes_gateway.store import events, hook_calls
from hermes_gateway.store.database import Database
from hermes_gateway.store.hook_calls import HourlyTotals
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.system.health import Faults
from hermes_gateway.testing.waiting import until
from hermes_gateway.workbench import history
from hermes_gateway.workbench.stats import stats
from tests.database import rows

TELLER = """
    from tools.send_message_tool import send_message_tool

    def handle(event_type, context):
        if "boom" in context["message"]:
            raise ValueError("it went boom")
        send_message_tool({"target": "fake:ops", "message": context["response"]})
    """


async def test_turns_are_tailed_counted_traced_replayed_and_forgotten(gateway, model):
    gateway.add_hook("teller", ["agent:end"], TELLER)
    gateway.add_hook("guard", ["pre_tool_call"], "def handle(*_): return {'action': 'block'}")
    gateway.add_hook("idle", ["session:compress"], "def handle(*_): ...")
    gateway.add_hook("archive", ["agent:start"], "def handle(*_): ...", durable=True)
    # A name that is no UTF-8 must not upset the loading or counting of the others.
    gateway.write("hooks/caf\udce9/HOOK.yaml", "events: [agent:start]")
    gateway.write("hooks/caf\udce9/handler.py", "def handle(*_): ...")
    await gateway.start()
    pipe = asyncio.subprocess.PIPE
    viewer = await gateway._hermes(["hooks", "tail", "agent:end"], pipe, pipe)
    try:
        await viewer.stderr.readline()
        model.will_say("Fine.")
        await gateway.say("boom \x1b[2J")
        tailed = [(await viewer.stdout.readline()).decode() for _ in range(2)]
    finally:
        viewer.kill()
        await viewer.wait()
    assert 'agent:end  message="boom \\u001b[2J"' in tailed[0]
    assert "-> teller" in tailed[1] and "error  ValueError: it went boom" in tailed[1]

    model.will_fail(503)
    model.will_call("terminal", {"command": "ls"})
    model.will_say("It was blocked.")
    await gateway.say("list \x1b[2J")
    await until(lambda: len(rows(gateway, "SELECT id FROM events WHERE name = 'message:sent'")) == 3)
    traced = json.loads((await gateway.cli("trace", "--json")).out)
    steps = [(it["kind"], it["name"], it["result"]) for it in traced["spans"]]
    assert {("hook", "guard", "block"), ("tool", "terminal", "blocked"), ("delivery", "fake", "ok")} < {
        *steps
    }
    assert sorted(result for kind, _, result in steps if kind == "model") == ["error", "ok", "ok"]
    assert "> list \\x1b[2J" in (await gateway.cli("trace", traced["turn"])).out

    await gateway.stop()
    counted = {it["name"]: it for it in json.loads((await gateway.cli("hooks", "stats", "--json")).out)}
    assert [counted["teller"][key] for key in ("calls", "errors", "timeouts")] == [2, 1, 0]
    assert (counted["archive"]["calls"], counted["idle"]["last_fired"]) == (2, None)

    tables = (
        "SELECT * FROM events",
        "SELECT * FROM outbox",
        "SELECT * FROM hook_hours",
        "SELECT * FROM cursors",
    )
    before = [rows(gateway, each) for each in tables]
    replayed, durable = await asyncio.gather(
        gateway.cli("hooks", "replay", "teller"), gateway.cli("hooks", "replay", "archive", "--json")
    )
    assert "ValueError: it went boom" in replayed.out
    assert '=> would send to fake:ops: "It was blocked."' in replayed.out
    assert (replayed.code, replayed.out.splitlines()[-1]) == (1, "Events replayed: 2. Failed: 1.")
    assert [json.loads(it)["payload"]["message"][:4] for it in durable.out.splitlines()] == ["boom", "list"]
    assert [rows(gateway, each) for each in tables] == before

    assert rows(gateway, "SELECT id FROM hook_spans")
    await gateway.cli("sessions", "delete", traced["session_id"], "--yes")
    assert not rows(gateway, "SELECT id FROM hook_spans")


async def test_a_viewer_that_stalls_holds_up_nothing_and_is_told_what_it_missed(tmp_path):
    settings, database = LiveSettings(load_settings(Home(tmp_path))), Database(tmp_path / "db", Faults())
    hooks = HookRegistry(settings)
    recorder = EventRecorder(settings, hooks, database)
    async with contextlib.aclosing(tail.tail(settings, recorder, hooks)) as viewer:
        await anext(viewer)
        for _ in range(tail.MAX_UNREAD + 7):
            recorder.begin().record(GatewayShutdown(reason="x" * 1000))
        *kept, last = await anext(viewer)
    assert (len(kept), last["count"], len(kept[0]["payload"]["reason"])) == (tail.MAX_UNREAD, 7, 301)
    assert not recorder._subscribers and not hooks._subscribers
    await database.close()


@pytest.mark.slow
async def test_turns_go_on_while_a_viewer_leaves_its_socket_unread(gateway):
    for number in range(10):
        gateway.add_hook(f"h{number}", ["*"], "def handle(*_): ...")
    await gateway.start()
    viewer = client.stream(Home(gateway.home), "hooks.tail", timeout=30)
    with contextlib.closing(viewer):
        assert next(viewer) == []
        for number in range(100):
            assert f"You said: {number}" in await gateway.say(str(number))
        assert any(item["type"] == "missed" for batch in viewer for item in batch)


def test_totals_and_timings_are_bounded_and_the_last_firing_is_remembered(tmp_path):
    log, now = connect(tmp_path / "db"), int(time.time() // 3600)
    # 99 calls of about 1 ms, and one of about 1 s.
    busy = [
        {"hook:busy": HourlyTotals(now - n, "busy", 100, last_at=n, buckets={79: 99, 159: 1})}
        for n in range(400)
    ]
    rare = [{"hook:rare": HourlyTotals(now - n, "rare", 1, last_at=n)} for n in (500, 600)]
    transact(log, [*map(hook_calls.put_hours, busy + rare), hook_calls.prune_hours(now)])
    transact(log, hook_calls.add_spans(dict.fromkeys(range(hook_calls.KEPT_SPAN_ROWS + 5), ())))

    busy, rare = stats(log, [{"kind": "hook", "id": "busy"}, {"kind": "hook", "id": "rare"}], {}, 3600)

    assert (busy["p50_ms"], busy["p99_ms"]) == (pytest.approx(1, rel=0.05),) * 2
    assert (rare["calls"], rare["last_fired"]) == (0, 500)
    counts = log.execute("SELECT (SELECT count(*) FROM hook_hours), count(*) FROM hook_spans").fetchone()
    assert counts == (hook_calls.KEPT_HOURS + 2, hook_calls.KEPT_SPAN_ROWS)


def test_paging_finds_every_event_once_however_rare(tmp_path):
    limits = history.PageLimits(shown=30, searched=40)
    log, names = connect(tmp_path / "db"), {7: "command:new", 8: "command:stop", 150: "command:new"}
    transact(
        log,
        [events.add([(n, names.get(n, "agent:end"), None, "", "", "", "", b"{}", "") for n in range(200)])],
    )

    def times(pattern):
        page = {"older": 0}
        while True:
            page = history.event_page(log, pattern, page["older"], str, limits)
            yield from (each["at"] for each in page["events"])
            if not page["older"]:
                return

    assert list(times("command:n*")) == [150, 7]
    assert list(times("*")) == list(range(200))[::-1]
    assert [events.first_id_since(log, at) for at in (-1, 99.5, 500)] == [0, 101, 201]


async def test_the_console_refuses_all_but_its_own_link(tmp_path):
    async with Dashboard(Home(tmp_path)).serving(0) as link, aiohttp.ClientSession() as http:
        base, token = link.split("#token=")
        key = {"Authorization": f"Bearer {token}"}

        async def status(path, headers, method="GET"):
            async with http.request(method, base + path, headers=headers, json={"text": "hi"}) as response:
                return response.status

        for path, method in (("api/turns", "GET"), ("api/stream", "GET"), ("api/say", "POST")):
            assert await status(path, {}, method) == 401
            assert await status(path, {"Authorization": "Bearer é"}, method) == 401
            for origin in ("https://example.com", "http://127.0.0.1:1", "null"):
                assert await status(path, key | {"Origin": origin}, method) == 403
            assert await status(path, key | {"Host": "localhost.example.com"}, method) == 403
        assert await status("api/turns", key | {"Origin": base.rstrip("/")}) == 200
        assert await status("api/trace?turn=zz", key) == 400
        assert await status("api/health", key) == 503


@pytest.mark.slow
async def test_the_console_takes_half_an_emoji_and_shows_a_path_that_is_not_utf8(gateway, model, tmp_path):
    async def ask(home, method, path, **options):
        async with Dashboard(Home(home)).serving(0) as link, aiohttp.ClientSession() as http:
            base, token = link.split("#token=")
            key = {"Authorization": f"Bearer {token}"}
            async with http.request(method, base + path, headers=key, **options) as response:
                return response.status, await response.json()

    await gateway.start()
    assert await ask(gateway.home, "POST", "api/say", json={"text": "cut \ud83d"}) == (200, {})
    assert (await model.asked()).messages[-1]["content"].endswith("cut \ufffd")

    status, answer = await ask(tmp_path / "caf\udce9", "GET", "api/health")
    assert (status, "caf\ufffd" in answer["error"]) == (503, True)
