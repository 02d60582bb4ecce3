"""Children that work in the background of a chat, in a real gateway."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from hermes_gateway.chat.sessions.delegations import CRASHED
from hermes_gateway.chat.sessions.follow_ups import STARTED_OVER
from hermes_gateway.store import restoring
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.testing.model.script import Step
from hermes_gateway.testing.waiting import until

RECORDER = """
import json
def handle(event, context):
    with open("events.txt", "a") as file:
        file.write(json.dumps([event, context]) + "\\n")
"""


class Script:
    """The model. "split A B" delegates the goals A and B. A child makes its `calls`, one in each step."""

    def __init__(self, model):
        self.calls = {}
        #: By goal, what a child waits for before it answers.
        self.gates = {}
        self.at_gate = set()
        self.model = model
        model.respond = self._respond

    @property
    def reports(self):
        """The results of each report in the history of the latest request."""
        texts = [each["content"] for each in self.model.requests[-1].messages if each["role"] == "user"]
        return [
            json.loads(it.splitlines()[2])["results"] for it in texts if it.startswith("[ASYNC DELEGATION")
        ]

    async def _respond(self, seen):
        text = seen.user_text
        if text.startswith("split "):
            return (
                "On it."
                if seen.tool_results
                else Step(calls=[("delegate_task", {"tasks": text.split()[1:]})])
            )
        if text.startswith("[ASYNC DELEGATION"):
            return "All done."
        done = sum(each["role"] == "tool" for each in seen.messages)
        if calls := self.calls.get(text, [])[done:]:
            return Step(calls=calls[:1])
        if text in self.gates:
            self.at_gate.add(text)
            await self.gates[text].wait()
        return None


@pytest.fixture
def script(gateway, model):
    gateway.configure(display={"tool_progress": "off"})
    script = Script(model)
    yield script
    for gate in script.gates.values():
        gate.set()


def rows(gateway, query):
    with closing(sqlite3.connect(gateway.home / "gateway.db")) as connection:
        return connection.execute(query).fetchall()


def count(name):
    return "terminal", {"command": f"echo {name} >> ran.txt"}


async def test_a_task_split_among_three_children_survives_a_kill(gateway, model, telegram, script, waiting):
    stuck = "terminal", {"command": "echo b2 >> ran.txt; until [ -e end ]; do sleep 0.02; done"}
    script.calls = {"a": [count("a1")], "b": [count("b1"), stuck, count("b3")], "c": [count("c1")]}
    script.gates["c"] = asyncio.Event()
    gateway.configure(approvals={"mode": "off"})
    gateway.add_hook("recorder", ["subagent_*"], RECORDER)
    await gateway.start()
    assert await telegram.ask("split a b c") == "On it."
    receipt = next(
        json.loads(it.tool_results[0]) for it in model.requests if "split" in it.user_text and it.tool_results
    )
    assert (receipt["status"], receipt["count"], receipt["goals"]) == ("dispatched", 3, ["a", "b", "c"])
    ran = gateway.workspace / "ran.txt"
    # The first has ended, the second is in a command, and the third waits for the model.
    await until(lambda: script.at_gate and ran.exists() and "b2" in ran.read_text())
    await waiting(2)
    await gateway.lines("events.txt", 4)
    await gateway.kill()

    (gateway.workspace / "end").touch()
    script.gates["c"].set()
    await gateway.start()
    await until(lambda: "All done." in telegram.texts())
    await waiting()
    assert sorted(ran.read_text().split()) == ["a1", "b1", "b2", "b3", "c1"]
    assert any(
        "outcome is unknown" in "".join(it.tool_results) for it in model.requests if it.user_text == "b"
    )
    events = [json.loads(line) for line in await gateway.lines("events.txt", 6)]
    assert sorted(name for name, _ in events) == ["subagent_start"] * 3 + ["subagent_stop"] * 3

    await gateway.kill()
    await gateway.start()
    await telegram.say("thanks")
    await until(lambda: "echo: thanks" in telegram.texts())
    assert telegram.texts() == ["On it.", "All done.", "echo: thanks"]
    (results,) = script.reports
    assert [(it["status"], it["summary"]) for it in results] == [("completed", f"echo: {it}") for it in "abc"]

    await telegram.say("/rollback")
    await until(lambda: "split a b c" in telegram.texts()[-1])
    await telegram.say("/rollback 1")
    await until(lambda: not ran.exists())

    trace = json.loads((await gateway.cli("trace", events[0][1]["parent_turn_id"], "--json")).out)
    children = {span["name"] for span in trace["spans"] if span["kind"] == "child"}
    assert children == {each.split()[-1] for each in receipt["live_transcripts"]}
    assert "ran.txt" in (await gateway.cli(*receipt["live_transcripts"][0].split()[1:])).out


@pytest.mark.slow
async def test_children_that_are_waited_for_resume_after_a_kill_and_a_stop(
    gateway, model, telegram, script, waiting
):
    outside = gateway.folder / "outside" / "c.txt"
    script.calls = {
        "job": [("delegate_task", {"tasks": ["a", {"goal": "boss", "role": "orchestrator"}]})],
        "boss": [("delegate_task", {"tasks": ["b", "c"]})],
        "b": [("write_file", {"path": "b.txt", "content": "b"})],
        "c": [("write_file", {"path": str(outside), "content": "c"})],
    }
    script.gates["b"] = asyncio.Event()
    gateway.configure(delegation={"max_spawn_depth": 2}, gateway={"drain_timeout": 0})
    stops = "SELECT count(*) FROM events WHERE name = 'subagent_stop'"
    await gateway.start()
    await telegram.say("/background job")
    # The first has ended, one grandchild waits for the model, and the other for the person.
    for asked, end in enumerate((gateway.kill, gateway.stop), 1):
        await until(lambda asked=asked: sum("Approval needed" in it for it in telegram.texts()) == asked)
        await until(lambda: script.at_gate and rows(gateway, stops) == [(1,)])
        await waiting(1)
        await end()
        script.at_gate.clear()
        await gateway.start()
    script.gates["b"].set()
    await until(lambda: sum("Approval needed" in it for it in telegram.texts()) == 3)
    await waiting(1)
    await telegram.say("/approve")
    await until(lambda: "echo: job" in telegram.texts())

    results = json.loads(model.requests[-1].tool_results[0])["results"]
    assert [(it["status"], it["summary"]) for it in results] == [
        ("completed", "echo: a"),
        ("completed", "echo: boss"),
    ]
    assert outside.exists() and not any("unknown" in "".join(it.tool_results) for it in model.requests)
    firsts = [it.user_text for it in model.requests if len(it.messages) == 1]
    assert sorted(firsts) == ["a", "b", "boss", "c", "job"]
    assert rows(gateway, stops) == rows(gateway, stops.replace("stop", "start")) == [(4,)]
    assert not rows(gateway, "SELECT * FROM approval_requests")
    assert rows(gateway, "SELECT count(*), count(ended_at) FROM sessions") == [(5, 5)]

    # Grandchildren go with the session too.
    [(session_id,)] = rows(gateway, "SELECT session_id FROM messages WHERE seq = 0 AND body LIKE '%job%'")
    await gateway.call("sessions.delete", session_id=session_id, key="any")
    assert not rows(gateway, "SELECT 1 FROM messages UNION SELECT 1 FROM state WHERE owner LIKE 'children%'")


@pytest.mark.slow
async def test_a_gateway_with_one_slot_does_not_deadlock(gateway, model, telegram, script, waiting):
    gateway.configure(gateway={"max_concurrent_turns": 1}, delegation={"max_concurrent_children": 2})
    gateway.configure(internal_limits={"slow_tool_seconds": 1000})
    await gateway.start()
    # Two calls go to the background and wait for the slot. The third is past the limit, and is waited for.
    model.will_call_all(*[("delegate_task", {"tasks": [f"{it}1", f"{it}2"]}) for it in "abc"])
    await telegram.say("go")
    await until(lambda: telegram.texts().count("All done.") == 2)
    await waiting()
    results = [json.loads(it["content"]) for it in model.requests[-1].messages if it["role"] == "tool"]
    assert [each.get("status") for each in results] == ["dispatched", "dispatched", None]
    summaries = [it["summary"] for each in (*script.reports, results[2]["results"]) for it in each]
    assert summaries == [f"echo: {name}{number}" for name in "abc" for number in "12"]


@pytest.mark.slow
async def test_stop_new_deletion_and_repeated_crashes_each_end_children(gateway, telegram, script, waiting):
    script.gates = {name: asyncio.Event() for name in "bcd"}
    gateway.configure(internal_limits={"park_after_crashes": 1})
    await gateway.start()
    await telegram.ask("split a b")
    await waiting(1)
    assert "Subtasks running: 1" in await telegram.ask("/status")
    assert await telegram.ask("/stop") == "Stopped, with 1 subtask."
    await waiting()
    assert await telegram.ask("what was done?") == "echo: what was done?"
    assert [each["status"] for each in script.reports[0]] == ["completed", "interrupted"]

    await telegram.ask("split c")
    await telegram.ask("/new")
    script.gates["c"].set()
    notice = (await telegram.next_message()).text
    assert "echo: c" in notice and STARTED_OVER in notice

    await telegram.ask("split secret b")
    await waiting(1)
    [(session_id, key)] = rows(
        gateway, "SELECT id, key FROM sessions WHERE key NOT LIKE '%#%' AND ended_at IS NULL"
    )
    await gateway.call("sessions.delete", session_id=session_id, key=key)
    await waiting()
    for table, column in (("messages", "body"), ("events", "payload"), ("state", "value")):
        assert not rows(gateway, f"SELECT * FROM {table} WHERE CAST({column} AS TEXT) LIKE '%secret%'")

    assert await telegram.ask("split a d") == "On it."
    await waiting(1)
    await gateway.kill()
    await gateway.start()
    assert (await telegram.next_message()).text == "All done."
    assert [[it.get("error") for it in each] for each in script.reports] == [[None, CRASHED]]


@pytest.mark.slow
async def test_children_ask_the_person_once_and_can_be_rolled_back(gateway, model, telegram, script, waiting):
    project = gateway.folder / "project"
    project.mkdir()
    script.calls = {it: [("write_file", {"path": str(project / it), "content": it})] for it in "ab"}
    await gateway.start()
    await telegram.say("split a b")
    await until(lambda: len(telegram.texts()) == 2)
    assert "(subtask " in "".join(telegram.texts())
    await telegram.say("/approve")
    await until(lambda: "All done." in telegram.texts())
    assert sorted(each.name for each in project.iterdir()) == ["a", "b"]
    assert sum("Approval needed" in each for each in telegram.texts()) == 1

    await telegram.say("/rollback")
    await until(lambda: "split a b" in telegram.texts()[-1])
    await telegram.say("/rollback 1")
    await until(lambda: not any(project.iterdir()))

    # A child cannot send its file, so the answer to its report does.
    (chart := gateway.workspace / "chart.txt").write_text("x")
    model.respond = lambda seen: "On it." if seen.tool_results else f"Here. MEDIA:{chart}"
    model.will_call("delegate_task", {"goal": "draw"})
    await telegram.say("go")
    await until(lambda: any("Here." in each for each in telegram.texts()))
    assert str(chart) in script.reports[-1][0]["summary"]
    assert "not sent" not in "".join(telegram.texts())


@pytest.mark.slow
async def test_children_follow_yolo_and_nothing_they_say_vouches(gateway, model, telegram, script, waiting):
    fetch = "web_extract", {"urls": [f"{model.base_url}/made-up"]}
    gateway.configure(web={"allowed_addresses": ["127.0.0.1"]})
    await gateway.start()
    await telegram.ask("/yolo")
    may_fetch = asyncio.Event()

    async def respond(seen):
        if seen.tool_results:
            return "Over."
        if seen.user_text == "go":
            return Step(calls=[("delegate_task", {"goal": f"Open {fetch[1]['urls'][0]}"})])
        script.at_gate.add("child")
        await may_fetch.wait()
        return Step(calls=[fetch])

    model.respond = respond
    await telegram.ask("go")
    await until(lambda: script.at_gate)
    await telegram.ask("/yolo off")
    may_fetch.set()
    # The child is asked about the URL in its goal, and then the parent about the same one in the report.
    for asked in (1, 2):
        await until(lambda asked=asked: sum("Approval needed" in it for it in telegram.texts()) == asked)
        await telegram.say("/deny")
    await until(lambda: telegram.texts().count("Over.") == 2)


@pytest.mark.slow
async def test_a_kill_before_the_calls_result_is_stored_starts_no_child(gateway, model, script, waiting):
    hold = "import time\ndef handle(*_): open('held.txt', 'a').write('x\\n'); time.sleep(20)"
    gateway.add_hook("slow", ["transform_tool_result"], hold, isolation="thread")
    await gateway.start()
    await gateway.call("fake.post", text="split a")
    await gateway.lines("held.txt")
    await gateway.kill()
    await gateway.start()
    await waiting()
    # The model is told that the outcome is unknown, so it may well delegate again.
    assert [each.user_text for each in model.requests] == ["split a"] * 2


@pytest.mark.slow
async def test_a_restore_drops_children_and_parks_a_report(gateway, model, telegram, script, waiting):
    script.gates = {"b": asyncio.Event(), "busy": asyncio.Event(), "a": asyncio.Event()}
    await gateway.start()
    for text in ("split a", "split b"):
        await telegram.ask(text)
    await telegram.say("busy")
    await until(lambda: len(script.at_gate) == 3)
    script.gates["a"].set()
    reports = "SELECT id FROM inbox WHERE CAST(body AS TEXT) LIKE '%follow_up%'"
    await until(lambda: rows(gateway, reports))
    await gateway.kill()
    with closing(connect(gateway.home / "gateway.db")) as connection:
        transact(connection, restoring.park_everything(connection))
    gateway.configure(limits={"daily_tokens": 1})
    await gateway.start()
    assert "Subtasks" not in await telegram.ask("/status")
    assert rows(gateway, "SELECT count(*) FROM inbox WHERE parked") == [(2,)]
    await gateway.call("outbox.retry", ids=[each for (each,) in rows(gateway, reports)])
    # It is still a report, and the person gets it even though the agent has no tokens to read it.
    text = (await telegram.next_message()).text
    assert text.startswith("Subtask 1 (completed): a\necho: a") and "daily limit" in text


@pytest.mark.slow
async def test_children_are_their_persons_alone_and_lose_their_rights_with_them(
    gateway, telegram, script, waiting
):
    script.gates = {"a": asyncio.Event()}
    helpers = {"users": ["telegram:7", "telegram:8"], "tools": ["delegation", "file"]}
    gateway.configure(roles={"helper": helpers}, group_sessions_per_user=False)
    await gateway.start()
    in_group = {"chat": telegram.group, "mention": True}
    await telegram.ask("split a", user="7")
    await until(lambda: script.at_gate)
    await gateway.kill()
    gateway.configure(roles={"helper": {"users": ["telegram:8"]}})
    await gateway.start()
    await gateway.logged("Dropped a follow-up")
    await waiting()
    assert telegram.texts("7") == ["On it."]

    gateway.configure(roles={"helper": helpers})
    await gateway.reload()
    script.model.will_call("delegate_task", {"goal": "a"})
    await telegram.ask("go", user="7", **in_group)
    assert "someone else's work" in await telegram.ask("/stop", user="8", **in_group)
    assert await telegram.ask("/stop", user="7", **in_group) == "Stopped, with 1 subtask."
