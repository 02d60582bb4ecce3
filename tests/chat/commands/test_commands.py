import asyncio
import json

import pytest

from hermes_gateway import __version__
from hermes_gateway.app.commands import MENU_ORDER
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until


async def test_commands_that_change_the_conversation(gateway, model, history, record_events):
    record_events("command:*")
    await gateway.start()
    say = gateway.say
    assert (await say("/retry"), await say("/undo")) == (
        "There is nothing to retry.",
        "There is nothing to undo.",
    )
    for text in ("one", "two", "three"):
        await say(text)
    model.will_say("better")
    assert await say("/retry") == "better"
    assert history() == ["one", "echo: one", "two", "echo: two", "three"]
    assert "number" in await say("/undo -1")
    assert "`two`" in await say("/undo 2")
    assert "now uses `other`" in await say("/model other")
    await say("/title Trip")
    assert await say("/q /new is a command") == "echo: /new is a command"
    assert (history(), model.requests[-1].body["model"]) == (
        ["one", "echo: one", "/new is a command"],
        "other",
    )

    await say("/new")
    await say("fresh")
    assert model.requests[-1].body["model"] == model.name
    first, second = (await say("/sessions")).splitlines()[:2]
    assert first.startswith("1. `fresh`") and first.endswith("(current)") and second.startswith("2. `Trip`")
    assert "no such conversation" in await say("/resume trip", user="other")
    await say("/resume trip")
    await say("back")
    assert (history()[0], model.requests[-1].body["model"]) == ("one", "other")
    await say("/model default")
    await say("/resume 2")
    await say("again")
    assert history() == ["fresh", "echo: fresh", "again"]

    listed = [line.split()[0] for line in (await say("/help")).splitlines()]
    ordered = [f"/{name}" for name in MENU_ORDER.split() if name != "start"]
    assert listed[: len(ordered)] == ordered
    assert __version__ in await say("/version")
    assert "This conversation:" in await say("/usage")
    assert await say("/steer idle") == "echo: idle"
    assert await say("/bg") == "Send /background with the task."
    await say("/yolo")
    names = "retry undo model title q new sessions resume help version usage steer bg yolo"
    assert set(await gateway.lines("events.txt", 20)) == {f"command:{name}" for name in names.split()}


async def test_quick_commands(gateway, model):
    quick = {
        "Greet": {"type": "exec", "command": 'echo "hello $1 $MOCK_MODEL_API_KEY"; exit 3'},
        "crash": {"type": "exec", "command": "echo ran >> ran.txt; kill -9 $HERMES_GATEWAY_PID"},
        "big": {"type": "alias", "target": "/model large"},
        "loop": {"type": "alias", "target": "loop"},
    }
    gateway.configure(quick_commands=quick, roles={"guest": {"users": ["fake:guest"]}})
    await gateway.start()
    assert await gateway.say("/greet $(touch a)") == "```\nhello $(touch a)\n```\n\nExit status 3."
    assert "now uses `large`" in await gateway.say("/big")
    assert "stands for no command" in await gateway.say("/loop")
    for text in ("/greet", "/big"):
        assert "not available" in await gateway.say(text, user="guest")

    await gateway.call("fake.post", text="/crash")
    await gateway.process.wait()
    await gateway.start()
    assert "echo: after" in await gateway.say("after")
    assert (gateway.workspace / "ran.txt").read_text() == "ran\n"


async def test_a_message_during_a_turn(gateway, telegram, model, history, waiting):
    async def during_a_turn(text, step=None, interrupts=False):
        shown = len(telegram.shown)
        await telegram.say("/new")
        await until(lambda: telegram.shown[shown:])
        model.gate.clear()
        model.will(*filter(None, [step]))
        asked, shown = len(model.requests), len(telegram.shown)
        await telegram.say("first")
        await model.asked(asked + 1)
        await telegram.say(text)
        await telegram.say("/version")  # It overtakes the turn, but not the message before it.
        await until(lambda: __version__ in telegram.texts()[-1])
        await model.asked(asked + 1 + interrupts)
        model.gate.set()
        await waiting()
        return [text for text in telegram.texts()[shown:] if __version__ not in text]

    look = Step(calls=[("search_files", {"pattern": "x"})])
    await gateway.start()
    assert await during_a_turn("second") == ["echo: first", "echo: second"]
    assert await during_a_turn("/steer second", look) == ["echo: second"]
    roles = [each["role"] for each in model.requests[-1].messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]

    gateway.configure(display={"busy_input_mode": "steer"})
    await gateway.reload()
    assert await during_a_turn("second", look) == ["echo: second"]
    assert await during_a_turn("too late") == ["echo: first", "echo: too late"]

    gateway.configure(display={"busy_input_mode": "interrupt"})
    await gateway.reload()
    assert await during_a_turn("second", interrupts=True) == ["echo: second"]
    assert history() == ["first", "[Interrupted before answering.]", "second"]
    assert await during_a_turn("/queue second", Step("done")) == ["done", "echo: second"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["steer", "interrupt"])
async def test_no_text_is_lost_or_doubled_by_a_kill(gateway, telegram, model, waiting, mode):
    gateway.configure(display={"busy_input_mode": mode})
    look = Step(calls=[("search_files", {"pattern": "x"})], pause=asyncio.Event())
    model.will(look)
    await gateway.start()
    await telegram.say("first")
    await model.asked()
    model.gate.clear()
    await telegram.say("second")
    await telegram.ask("/version")
    look.pause.set()
    await model.asked(2)
    for text in ("/queue third", "/steer fourth", "/background aside"):
        await telegram.say(text)
    assert (await telegram.next_message()).text == "Started in the background."
    await waiting(4 + (mode == "steer"))
    await gateway.kill()

    model.gate.set()
    await gateway.start()
    await waiting()
    await telegram.say("last")
    await until(lambda: "echo: last" in telegram.texts())
    said = [each["content"] for each in model.requests[-1].messages if each["role"] == "user"]
    assert [each for each in said if "aside" not in each] == ["first", "second", "third", "fourth", "last"]
    assert sum("aside" in each for each in said) == 1
    assert [telegram.texts().count(text) for text in ("echo: aside", "Started in the background.")] == [1, 1]


async def test_background_tasks_are_bounded_and_can_be_stopped(gateway, model, waiting):
    await gateway.start()
    model.gate.clear()
    for _ in range(3):
        await gateway.call("fake.post", text="/background slow")
    await model.asked(3)
    assert "running already" in await gateway.say("/background more")
    assert "Stopped what ran in the background." in await gateway.say("/stop")
    await waiting()


@pytest.mark.slow
async def test_daily_caps_hold_for_every_turn(gateway, model):
    gateway.configure(limits={"daily_tokens_per_user": 1})
    await gateway.start()
    model.will_call("search_files", {"pattern": "x"})
    assert "Your daily limit of 1 tokens" in await gateway.say("a turn of two calls")
    await gateway.kill()
    await gateway.start()
    assert "Your daily limit" in await gateway.say("after a restart")
    assert await gateway.say("hello", user="other") == "echo: hello"
    assert len(model.requests) == 2

    spent = json.loads((await gateway.cli("usage", "--json")).out)
    assert {row["account"]: row["prompt_tokens"] for row in spent} == {
        "fake:owner": model.requests[0].tokens,
        "fake:other": model.requests[1].tokens,
    }
    total = sum(row["prompt_tokens"] + row["output_tokens"] for row in spent)
    assert f"Everyone, today: {total:,} tokens" in await gateway.say("/usage")
    assert (await gateway.cli("usage", "--turns", "2")).out.count("fake:") == 2

    gateway.configure(limits={"daily_tokens": total})
    refused = await gateway.cli("chat", "-q", "from the command line")
    assert "This bot's daily limit" in refused.out + refused.err and len(model.requests) == 2
