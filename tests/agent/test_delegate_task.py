"""Children that their parent waits for, as in a job or `hermes chat`, in a real agent with a mock model."""

import asyncio
import json

import pytest

from hermes_gateway.cli.chat import resuming
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Source
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.model.script import Step
from hermes_gateway.testing.waiting import until
from tests.tools.test_context import rig  # noqa: F401


@pytest.fixture
def agent(rig):  # noqa: F811
    """Adds `events`, and `delegate`, which returns the result of one call in a turn of its own."""

    async def delegate(arguments, *later_calls, **options):
        rig.events = []
        rig.core.recorder.subscribe(note := lambda name, event, _: rig.events.append((name, event)))
        rig.model.will_call("delegate_task", arguments)
        for call in later_calls:
            rig.model.will_call(*call)
        rig.turn = rig.core.headless_turns.prepare("go", Source("cli", "cli", "ada"), **options)
        await rig.core.headless_turns.run(rig.turn)
        rig.core.recorder.unsubscribe(note)
        return json.loads(rig.turn.session.messages[2].content)

    rig.delegate = delegate
    rig.stops = lambda: [event for name, event in rig.events if name == "subagent_stop"]
    return rig


async def test_arguments_as_models_send_them(agent):
    async with agent.running(None):
        for given, goals in [
            ({"goal": "a", "tasks": [], "role": None, "max_iterations": 9}, ["a"]),
            ({"tasks": '[{"goal": "a", "context": null}, "b"]'}, ["a", "b"]),
            ({"tasks": {"goal": "a", "context": "own"}, "context": "all"}, ["a\n\nContext:\nall\n\nown"]),
        ]:
            answer = await agent.delegate(given)
            assert [each["summary"] for each in answer["results"]] == [f"echo: {each}" for each in goals]
        assert list(answer) == ["results", "total_duration_seconds"]
        assert list(answer["results"][0]) == [
            "task_index",
            "status",
            "summary",
            "api_calls",
            "duration_seconds",
        ]
        for given, error in [
            ({}, "has no goal"),
            ({"tasks": ["a", {"goal": " "}]}, "tasks[1] has no goal"),
            ({"tasks": list("abcd")}, "max_concurrent_children` is 3"),
            ({"tasks": [["a"]]}, "Bad arguments"),
            ({"goal": "a", "role": "boss"}, "Bad arguments"),
            ({"goal": "a" * 100_001}, "in a file"),
        ]:
            assert error in str(await agent.delegate(given))
            assert not agent.stops()


async def test_a_child_has_its_parents_rights_less_the_withheld_tools(agent):
    asked, outside = [], agent.files.folder / "outside" / "a.txt"

    async def approver(_turn, _request, concern):
        asked.append(concern.reason)
        return "session"

    write = ("write_file", {"path": str(outside), "content": "x"})
    role = Role("helper", tools=("delegation", "file", "memory", "messaging", "cronjob"), approves=True)
    async with agent.running(None):
        await agent.delegate({"goal": "a", "role": "orchestrator"}, ("nothing",), role=role)
        offered = agent.model.requests[2].tool_results[0].partition("The tools are: ")[2]
        assert offered == 'read_file, write_file, patch, search_files."}'
        assert len(agent.model.requests[1].messages) == 1

        await agent.delegate({"goal": "a"}, write)
        assert not outside.exists() and "hermes approvals allow" in agent.turn.report("")

        await agent.delegate({"goal": "a"}, write, approver=approver)
        assert outside.exists() and agent.turn.changed_paths == [str(outside)]
        # The answer holds for the parent's session, and so for its next child.
        outside.unlink()
        agent.model.will_call("delegate_task", {"goal": "b"})
        agent.model.will_call(*write)
        turns = agent.core.headless_turns
        await turns.run(turns.prepare("go", agent.turn.source, session=agent.turn.session, approver=approver))
    assert outside.exists() and len(asked) == 1 and asked[0].endswith("(subtask 1)")


async def test_auto_approval_gives_only_what_the_person_could(agent):
    async def approver(*_):
        return "deny"

    agent.files.configure(delegation={"subagent_auto_approve": True})
    outside = agent.files.folder / "outside" / "a.txt"
    write = ("write_file", {"path": str(outside), "content": "x"})
    async with agent.running(None):
        await agent.delegate({"goal": "a"}, write)
        await agent.delegate({"goal": "a"}, write, approver=approver, role=Role("kid", tools=("*",)))
        assert not outside.exists()
        await agent.delegate({"goal": "a"}, write, approver=approver)
    assert outside.exists()


async def test_orchestrators_delegate_down_to_the_depth_limit(agent):
    agent.files.configure(delegation={"max_spawn_depth": 2})
    deeper = ("delegate_task", {"goal": "deeper", "role": "orchestrator"})
    async with agent.running(None):
        await agent.delegate({"goal": "a", "role": "orchestrator"}, deeper, deeper)
        child, grandchild = [event for name, event in agent.events if name == "subagent_start"]
        assert (child.child_role, grandchild.child_role) == ("orchestrator", "leaf")
        assert (child.parent_subagent_id, grandchild.parent_subagent_id) == (None, child.child_subagent_id)
        assert "no tool called delegate_task" in agent.model.requests[3].tool_results[0]
        await agent.delegate({"goal": "a"}, deeper)
        assert len(agent.stops()) == 1
    agent.files.configure(delegation={"orchestrator_enabled": False})
    async with agent.running(None):
        await agent.delegate({"goal": "a", "role": "orchestrator"}, deeper)
        assert len(agent.stops()) == 1


async def test_each_way_of_ending_has_its_status_and_spares_the_siblings(agent):
    steps = {
        "loops": Step("so far", calls=[("read_file", {"path": "a"})]),
        "breaks": Step("No such model.", status=404),
    }
    agent.model.respond = lambda seen: steps.get(seen.user_text)
    agent.files.configure(delegation={"max_iterations": 2})
    async with agent.running(None):
        loops, breaks, fine = (await agent.delegate({"tasks": [*steps, "fine"]}))["results"]
    assert (loops["status"], loops["summary"], loops["api_calls"]) == ("failed", "so far", 2)
    assert breaks["status"] == "error" and "No such model" in breaks["error"]
    assert fine["status"] == "completed"


async def test_children_time_out_and_stop_with_their_parent(agent):
    agent.model.respond = lambda seen: (
        Step("a long answer", breaks="stall") if seen.user_text == "a" else None
    )
    agent.files.configure(delegation={"child_timeout_seconds": 0.05})
    async with agent.running(None):
        assert (await agent.delegate({"goal": "a"}))["results"][0]["status"] == "timeout"
    agent.files.configure(delegation={"child_timeout_seconds": 0})
    agent.model.requests.clear()
    async with agent.running(None), asyncio.TaskGroup() as group:
        call = group.create_task(agent.delegate({"tasks": ["a", "a"]}))
        await until(lambda: len(agent.model.requests) == 3)
        # This is what `hermes chat --continue` would find after a kill.
        await agent.core.database.commit()
        assert resuming.find(agent.core.database.reader, "").id == agent.turn.session.id
        agent.turn.stop()
        await call
    assert [each.child_status for each in agent.stops()] == ["interrupted"] * 2


async def test_children_use_the_model_of_the_settings_and_their_parents_budget(agent):
    async with MockModel() as other:
        server = {"base_url": other.base_url, "api_key": other.api_key}
        own = {"model": "small", "reasoning_effort": "low", "max_summary_chars": 4}
        agent.files.configure(delegation=own | server, timezone="UTC")
        async with agent.running(None):
            answer = await agent.delegate({"goal": "a"})
            accounts = agent.core.database.reader.execute("SELECT DISTINCT account FROM usage").fetchall()
    assert [(each.body["model"], each.body["reasoning_effort"]) for each in other.requests] == [
        ("small", "low")
    ]
    assert "reasoning_effort" not in agent.model.requests[-1].body
    assert answer["results"][0]["summary"].startswith("echo\n[3 more characters")
    assert accounts == [("cli:ada",)]

    agent.files.configure(delegation={"base_url": "", "api_key": "", "provider": "nowhere"})
    async with agent.running(None):
        assert "nowhere" in (await agent.delegate({"goal": "a"}))["error"]

    agent.files.configure(delegation={"provider": ""}, limits={"daily_tokens_per_user": 1})
    async with agent.running(None):
        answer = await agent.delegate({"goal": "a"}, payer=Source("fake", user_id="bo"))
    assert "daily limit" in answer["results"][0]["error"]
