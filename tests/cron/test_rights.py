"""A job gets no tool that the turn which wrote its prompt did not have, and works in its own folder."""

import json

import pytest

from hermes_gateway.testing.model import Step
from tests.cron.test_in_the_gateway import act, due, ended, use_tool, write_jobs

pytestmark = pytest.mark.slow


def last_offered(model):
    return {tool["function"]["name"] for tool in model.requests[-1].body.get("tools", ())}


async def test_a_job_that_is_made_outside_a_chat(gateway, model):
    gateway.configure(platform_toolsets={"cli": ["cronjob"]})
    model.will_call("cronjob", {"action": "create", "name": "a", "schedule": "every 1d", "prompt": "Go."})
    await gateway.cli("chat", "-q", "please")
    job_id = json.loads(model.requests[-1].tool_results[0])["job_id"]
    act(gateway, "run", job_id)
    await gateway.start()
    await ended(gateway, job_id)
    assert last_offered(model) == {"cronjob"}


async def test_a_job_from_hermes_agent_that_is_rewritten_in_a_chat(gateway, model):
    gateway.configure(platform_toolsets={"fake": ["cronjob"], "cron": ["file"]})
    origin = {"platform": "fake", "chat_id": "owner", "user_id": "owner"}
    write_jobs(
        gateway,
        due("a", prompt="Go.", origin=origin, paused_at=None, enabled_toolsets=["terminal", "cronjob"]),
    )
    await gateway.start()
    await ended(gateway, "a")
    assert "terminal" in last_offered(model)
    await use_tool(gateway, model, action="update", job_id="a", prompt="Run a command.")
    act(gateway, "run", "a")
    await ended(gateway, "a", 2)
    assert last_offered(model) == {"cronjob"}


async def test_tools_start_in_the_workdir_and_gain_no_rights_there(gateway, model):
    gateway.write("workspace/site/notes.txt", "marmot")
    gateway.write("workspace/other.txt", "marmot")
    calls = [
        ("read_file", {"path": "notes.txt"}),
        ("terminal", {"command": "pwd"}),
        ("search_files", {"pattern": "marmot", "path": ".."}),
    ]
    model.will(Step(calls=calls))
    write_jobs(gateway, due("a", prompt="Go.", workdir="site"))
    await gateway.start()
    await ended(gateway, "a")
    read, folder, found = model.requests[-1].tool_results
    assert ("marmot" in read, "/workspace/site" in folder) == (True, True)
    assert ("/workspace/other.txt" in found, "site/notes.txt" in found) == (True, False)

    (elsewhere := gateway.folder / "elsewhere").mkdir()
    model.will_call("write_file", {"path": "new.txt", "content": "x"})
    write_jobs(gateway, due("b", prompt="Go.", workdir=str(elsewhere)))
    await ended(gateway, "b")
    assert list(gateway.folder.rglob("new.txt")) == []
