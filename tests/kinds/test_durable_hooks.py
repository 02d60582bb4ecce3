import contextlib
import hmac
import json
import random
import re
import time

import pytest

from hermes_gateway.store import cursors, events
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.testing.waiting import until
from tests.hooks.recording import extension

pytestmark = pytest.mark.slow

RECORD = """
    import json, os

    def handle(event, context):
        if os.path.exists("refuse") and "bad" in context.get("message", ""):
            raise OSError("the disk said no")
        with open("seen", "a") as file:
            print(json.dumps([event, context]), file=file)
"""


async def messages(gateway, count):
    return [json.loads(line)[1]["message"] for line in await gateway.lines("seen", count)]


@pytest.fixture
def database(gateway):
    with contextlib.closing(connect(gateway.home / "gateway.db")) as connection:
        yield connection


async def test_every_one_of_1000_events_arrives_in_order_despite_failures_and_kills(gateway, model, database):
    source = """
        import itertools
        calls = itertools.count()

        def handle(event, context):
            if next(calls) % 3 == 1:
                raise OSError("flaky")
            with open("seen", "a") as file:
                file.write(f"{context['event_id']} {event}\\n")
    """
    gateway.add_hook("audit", ["*"], source, durable=True)
    chance, kills = random.Random(3), 4
    for run in range(kills):
        await gateway.start()
        for number in range(25):
            await gateway.call("fake.post", text=f"{run} {number}", chat=f"chat{number % 5}")
        await gateway.lines("seen", 200 * run + chance.randrange(20, 150))
        await gateway.kill()
    await gateway.start()
    await until(lambda: len(model.requests) >= 100, "every turn")
    assert await gateway.say("last") == "echo: last"
    logged = [f"{each.id} {each.name}" for each in events.after(database, 0, 10_000)]
    await until(lambda: logged[-1] in (gateway.folder / "seen").read_text(), "the hook to catch up")

    seen = await gateway.lines("seen")
    once = [line for line, before in zip(seen, [None, *seen], strict=False) if line != before]
    assert len(logged) >= 1000 and once[: len(logged)] == logged
    assert len(seen) - len(once) <= kills
    assert gateway.log.count("Error in handler") >= 450 and not cursors.dead_letters(database)


async def test_events_wait_for_a_version_that_loads_and_come_from_hermes_chat_too(gateway, model):
    gateway.add_hook("audit", ["agent:start", "pre_llm_call", "command:reset"], "def handle(:", durable=True)
    await gateway.start()
    await gateway.say(f"my key is {model.api_key}")
    await gateway.say("/reset")
    assert (await extension(gateway, "audit"))["durable"]["lag"] > 0
    await gateway.kill()

    await gateway.start()
    gateway.write("hooks/audit/handler.py", RECORD + "        return 'only observed'\n")
    await gateway.reload()
    await gateway.cli("chat", "--quiet", "from the terminal")

    start, call, command, chat = map(json.loads, await gateway.lines("seen", 4))
    assert (start[0], start[1]["message"]) == ("agent:start", "my key is [redacted]")
    assert call[0] == "pre_llm_call" and call[1]["event_id"] > start[1]["event_id"]
    assert command[0] == "command:reset" and chat[1]["user_message"] == "from the terminal"
    assert await gateway.say("again") == "echo: again"

    async def has_caught_up():
        return (await extension(gateway, "audit"))["durable"] == {"lag": 0, "dead_letters": 0}

    await until(has_caught_up)


async def test_an_event_that_keeps_failing_is_set_aside_and_can_be_retried(gateway, model, database):
    gateway.add_hook("audit", ["agent:start"], RECORD, durable=True, max_attempts=2, when={"user": "owner"})
    (gateway.folder / "refuse").touch()
    await gateway.start()
    for text in ("one", "bad", "three"):
        await gateway.say(text)

    assert await messages(gateway, 2) == ["one", "three"]
    assert re.search(
        r"audit +\d+ +agent:start .*the disk said no", (await gateway.cli("hooks", "failed")).out
    )
    (letter,) = cursors.dead_letters(database)
    assert cursors.oldest(database, [letter.extension]).event_id == letter.event_id - 1
    for durable in (False, True):
        gateway.add_hook("audit", ["agent:start"], RECORD, durable=durable, max_attempts=2)
        await gateway.reload()
    (gateway.folder / "refuse").unlink()
    assert "To be retried: 1" in (await gateway.cli("hooks", "retry", "audit")).out
    assert await messages(gateway, 3) == ["one", "three", "bad"]
    await until(lambda: not cursors.dead_letters(database))

    # With the list full, it waits rather than lose an event.
    full = [cursors.DeadLetter("hook:audit", -n, "audit", "x", "", 0) for n in range(1000)]
    transact(database, map(cursors.put_dead_letter, full))
    (gateway.folder / "refuse").touch()
    await gateway.say("bad again")
    await gateway.say("five")

    async def is_reported():
        return "dead letters are full" in str((await gateway.status())["faults"])

    await until(is_reported)
    (gateway.folder / "refuse").unlink()
    assert (await messages(gateway, 5))[3:] == ["bad again", "five"]


async def test_an_event_that_kills_the_gateway_or_left_the_log_is_reported(gateway, database):
    source = RECORD.replace('raise OSError("the disk said no")', "os._exit(1)")
    gateway.add_hook("audit", ["agent:start"], source, durable=True)
    (gateway.folder / "refuse").touch()
    payloads = [json.dumps({"message": text}).encode() for text in ("deleted", "bad", "good")]
    rows = [(time.time(), "agent:start", None, "", "", "", "", payload, "") for payload in payloads]
    transact(database, [events.add(rows), cursors.put(cursors.Cursor("hook:audit", 0, deaths=4))])
    database.execute("DELETE FROM events WHERE id = 1")

    assert await (await gateway.spawn()).wait() == 1
    assert "1 events left the log before hook audit had them" in gateway.log
    await gateway.start()

    assert await messages(gateway, 1) == ["good"]
    assert "kept dying" in cursors.dead_letters(database)[0].error


async def test_shell_and_isolated_hooks_get_an_event_again_after_they_fail(gateway, model):
    source = RECORD.replace('raise OSError("the disk said no")', 'os.remove("refuse"); os._exit(1)')
    gateway.add_hook("isolated", ["agent:start"], source, durable=True, isolation="process")
    command = "sh -c 'cat >> inputs; test -e failed || { touch failed; exit 1; }'"
    gateway.configure(hooks={"agent:start": [{"command": command, "durable": True}]})
    (gateway.folder / "refuse").touch()
    await gateway.start()
    await gateway.say("bad")
    await gateway.say("good")

    assert await messages(gateway, 2) == ["bad", "good"]
    first, again, second = (json.loads(line)["extra"] for line in await gateway.lines("inputs", 3))
    assert first == again and second["event_id"] > first["event_id"]


async def test_a_durable_hook_that_answers_its_own_messages_is_cut_off(gateway, model):
    source = """
        from tools.send_message_tool import send_message_tool

        def handle(event, context):
            send_message_tool({"target": "fake:elsewhere", "message": "sent!"})
    """
    gateway.add_hook("echo", ["message:sent"], source, durable=True)
    await gateway.start()
    await gateway.say("hi")
    await gateway.logged("a loop was cut: echo (message:sent) -> echo (message:sent) -> echo")


async def test_webhooks_are_signed_and_outlast_an_outage_and_a_crash(gateway, model, receiver):
    gateway.set_env(HOOK_SECRET="a-long-shared-secret")
    entry = {"url": receiver.url, "events": ["agent:start"], "secret_env": "HOOK_SECRET", "max_attempts": 1}
    unsigned = entry | {"secret_env": "NOT_SET", "name": "unsigned"}
    gateway.configure(hooks={"outbound": [entry, unsigned, {"url": "ftp://x", "events": "*", "name": "ftp"}]})
    receiver.statuses = {"one": 503, "refused": 400, "redirected": 307}
    await gateway.start()
    for text in ("one", "refused", "redirected", "four"):
        await gateway.say(text)
    await until(lambda: len(receiver.requests) >= 2)
    assert "nothing is sent unsigned" in (await extension(gateway, "unsigned"))["problems"][0]
    assert "http://" in (await extension(gateway, "ftp"))["problems"][0]
    assert "private-path" not in str(await gateway.status()) + gateway.log
    await gateway.kill()

    del receiver.statuses["one"]
    await gateway.start()
    await until(lambda: receiver.bodies[-1]["extra"]["message"] == "four")

    *first, refused, redirected, _ = receiver.bodies
    assert first[0]["extra"]["message"] == "one" and all(body == first[0] for body in first)
    assert (refused["extra"]["message"], redirected["extra"]["message"]) == ("refused", "redirected")
    assert len({body["delivery_id"] for body in receiver.bodies}) == 4
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", refused["timestamp"])
    for headers, body in receiver.requests:
        signature = hmac.digest(b"a-long-shared-secret", body, "sha256").hex()
        assert headers["X-Hermes-Signature-256"] == f"sha256={signature}"
        assert headers["X-Hermes-Delivery"] == json.loads(body)["delivery_id"]
        assert (headers["X-Hermes-Event"], headers["Content-Type"]) == ("agent:start", "application/json")
    letters = json.loads((await gateway.cli("hooks", "failed", "--json")).out)
    assert [re.search(r"answered (\d+)", each["error"])[1] for each in letters] == ["400", "307"]
    assert "Discarded: 2" in (await gateway.cli("hooks", "failed", "--discard")).out
