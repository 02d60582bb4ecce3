import contextlib
import json
import sqlite3
from pathlib import Path

from hermes_gateway.hooks import reference
from hermes_gateway.hooks.catalog import EVENTS, event_named
from hermes_gateway.store import events as event_log
from hermes_gateway.testing.waiting import until
from tests.hooks.recording import RECORDER, seen


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[2] / "docs/reference/events.md").read_text() == reference.page()


async def test_every_event_fires_with_its_keys_and_can_be_read_back_from_the_log(gateway, model):
    gateway.add_hook("record", ["*", "pre_gateway_dispatch"], RECORDER)
    await gateway.start()
    model.will_fail(500)
    model.will_call("write_file", {"path": "notes.txt", "content": "hello"})
    model.will_call("terminal", {"command": "touch x", "outside_sandbox": True})
    model.will_say("a long answer " * 2000)
    await gateway.say("work")
    await gateway.say("/approve")
    model.will_call("delegate_task", {"goal": "help"})
    await gateway.say("share the work")
    await until(lambda: "ASYNC DELEGATION" in model.requests[-1].user_text)
    model.context_limit = 4000
    await gateway.say("again")
    await gateway.say("/new")
    overdue = {"schedule": "every 1d", "prompt": "report", "next_run_at": "2020-01-01T00:00"}
    gateway.write("cron/jobs.json", json.dumps([overdue]))
    gateway.add_hook("late", ["agent:end"], "def handle(*_): pass")
    await gateway.reload()

    def missing():
        lines = (gateway.folder / "seen.jsonl").read_text().splitlines(keepends=True)
        fired = {event_named(json.loads(line)[0]).name for line in lines if line.endswith("\n")}
        return set(EVENTS) - fired

    with contextlib.suppress(AssertionError):
        await until(lambda: missing() == {"gateway:shutdown"})
    await gateway.stop()
    assert not missing()
    live = await seen(gateway)
    for name, context in live:
        assert list(context) == list(reference.keys_of(event_named(name))), name

    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        rows = event_log.after(database, 0, 10_000)
        logged = [(row.name, event_log.expand(database, row)) for row in rows]
    assert not any(b"a long answer a long answer" in row.payload for row in rows)
    for name in ("agent:start", "agent:end", "pre_tool_call", "post_tool_call", "message:outbound"):
        assert sorted(map(str, (each for each in logged if each[0] == name))) == sorted(
            map(str, (each for each in live if each[0] == name))
        )
