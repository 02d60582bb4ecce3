import asyncio
import re
import sqlite3
from contextlib import closing

from hermes_gateway.testing.waiting import until
from tests.hooks.recording import RECORDER, seen


async def test_messages_queue_in_order_while_other_chats_and_urgent_commands_go_on(gateway, telegram, model):
    release = asyncio.Event()

    async def respond(request):
        if request.user_text == "0":
            await release.wait()

    model.respond = respond
    await gateway.start()
    for number in range(5):
        await telegram.say(str(number))
    assert await telegram.ask("other", user=telegram.friend) == "echo: other"
    assert "working, with 4 more queued" in await telegram.ask("/status")
    await until(lambda: telegram.called("sendChatAction"))
    release.set()
    assert [(await telegram.next_message()).text for _ in range(5)] == [f"echo: {n}" for n in range(5)]
    assert [message["content"] for message in model.requests[-1].messages][::2] == list("01234")
    assert len({request.system for request in model.requests}) == 1
    assert model.requests[0].tokens < 2000


async def test_a_session_survives_restarts_until_it_is_reset(gateway, telegram, model):
    gateway.write("SOUL.md", "You are a pirate.")
    await gateway.start()
    await telegram.ask("one")
    assert re.search(r"Session: \d{8}_\d{6}_[0-9a-f]{8}, 2 messages", await telegram.ask("/status"))
    model.gate.clear()
    await telegram.say("two")
    await model.asked(2)
    assert await gateway.stop() == 0
    model.gate.set()

    await gateway.start()
    assert (await telegram.next_message()).text == "echo: two"
    assert [message["content"] for message in model.requests[-1].messages] == ["one", "echo: one", "two"]
    assert model.requests[-1].system.startswith("You are a pirate.")
    await telegram.ask("/new")
    await telegram.ask("three")
    assert len(model.requests[-1].messages) == 1
    assert "no command /nwe" in await telegram.ask("/nwe")
    assert await telegram.ask("/tmp is full") == "echo: /tmp is full"
    assert "home channel" in await telegram.ask("/sethome")
    assert (await gateway.call("send", target="telegram", text="hi", origin="cli"))[
        "chat_id"
    ] == telegram.owner


async def test_an_idle_session_ends_once_without_waiting_for_a_message(gateway, model):
    gateway.configure(session_reset={"mode": "idle", "idle_minutes": 0.01})
    gateway.add_hook("record", ["session:start", "session:end"], RECORDER)
    await gateway.start()
    await gateway.say("one")
    (_, began), (name, ended) = await seen(gateway, 2)
    assert (name, ended["session_id"], ended["reason"]) == ("session:end", began["session_id"], "idle")

    assert (
        await gateway.say("two")
        == "The last conversation was idle for a while, so this is a new one.\necho: two"
    )
    assert len(model.requests[-1].messages) == 1
    assert [name for name, _ in await seen(gateway, 3)][:3] == [
        "session:start",
        "session:end",
        "session:start",
    ]


async def test_a_tool_that_is_stopped_or_killed_never_runs_again(gateway, telegram, model, waiting):
    slow = {"command": "echo ran >> runs.txt; sleep 600"}
    await gateway.start()
    model.will_call("terminal", slow)
    await telegram.say("go")
    await gateway.lines(".hermes/workspace/runs.txt", 1)
    assert await telegram.ask("/stop") == "Stopped."
    assert await telegram.ask("next") == "echo: next"
    assert "interrupted" in model.requests[-1].messages[2]["content"]

    model.will_call_all(("terminal", slow), ("terminal", {"command": "echo quick"}))
    await telegram.say("go again")
    await gateway.lines(".hermes/workspace/runs.txt", 2)

    await until(lambda: _has_messages(telegram, 8))
    # A status that is still on the wire at the kill would come again.
    await waiting(1)
    await gateway.kill()
    await gateway.start()
    assert (await telegram.next_message()).text == "echo: go again"
    cut, quick = model.requests[-1].tool_results
    assert "quick" in quick
    assert "outcome is unknown" in cut
    assert (gateway.workspace / "runs.txt").read_text() == "ran\nran\n"
    assert not model.refused


async def _has_messages(telegram, count):
    return f"{count} messages" in await telegram.ask("/status")


async def test_a_message_that_keeps_killing_the_gateway_is_parked(gateway, telegram):
    source = """
        import os

        def handle(event_type, context):
            if context["text"] == "poison":
                os._exit(9)
    """
    gateway.add_hook("fatal", ["message:inbound"], source)
    gateway.configure(gateway={"max_retry_delay": 0.02})
    await telegram.say("poison")
    await telegram.say("behind it")
    # The first crash may come before the message is on disk, and then does not count.
    for _ in range(10):
        await gateway.spawn()
        await until(lambda: gateway.process.returncode == 9 or telegram.shown)
        if telegram.shown:
            break
    assert telegram.shown, "it is still crashing"
    assert "It is set aside" in (await telegram.next_message()).text
    assert (await telegram.next_message()).text == "echo: behind it"
    assert (await gateway.status())["inbox"]["parked"] == 1


async def test_secrets_never_leave_and_failures_end_only_their_turn(gateway, telegram, model):
    secret = "no-well-known-prefix-42"
    gateway.set_env(WAREHOUSE_PASSWORD=secret)
    gateway.configure(agent={"max_turns": 2})
    await gateway.start()
    model.will_say(f"It is {secret}.")
    assert await telegram.ask("a-private-question") == "It is [redacted]."

    model.will_call("no_such_tool")
    model.will_call("read_file", "{not json")
    assert "I stopped after 2 steps" in await telegram.ask("loop")
    model.will_fail(401)
    assert "The model could not answer" in await telegram.ask("fail")
    model.will_say("[SILENT]")
    await telegram.say("hush")
    assert await telegram.ask("still there?") == "echo: still there?"
    results = [message["content"] for message in model.requests[-1].messages if message["role"] == "tool"]
    assert "no tool called no_such_tool" in results[0]
    assert "not a JSON object" in results[1]
    assert secret not in gateway.log
    assert "a-private-question" not in gateway.log
    assert gateway.log.count("Turn answered") == 3


async def test_the_daily_reset_ends_a_session_from_before_its_hour(gateway, model):
    gateway.configure(session_reset={"mode": "daily"})
    gateway.add_hook("record", ["session:end"], RECORDER)
    await gateway.start()
    await gateway.say("yesterday")
    await gateway.stop()
    with closing(sqlite3.connect(gateway.home / "gateway.db")) as database, database:
        database.execute("UPDATE messages SET at = at - 25 * 3600")
    await gateway.start()
    assert "start over each day" in await gateway.say("today")
    assert len(model.requests[-1].messages) == 1
    assert [context["reason"] for _, context in await seen(gateway)] == ["daily"]
