"""A script's calls pass all that the model's own calls do."""

import textwrap

import pytest

from hermes_gateway.testing.waiting import until
from tests.processes.conftest import running
from tests.waysout.conftest import site  # noqa: F401
from tests.web.services import SearchServices

GUARD = """
    def handle(event, context):
        if context["args"].get("path") == "guarded":
            return {"action": "block", "message": "Not that file."}
"""
COMMAND_GUARD = """
    def handle(event, context):
        command = context["args"]["command"]
        if "push" in command:
            return {"action": "block", "message": "No pushing."}
        if "pull" in command:
            return {"action": "modify", "args": {"command": f"nice {command}"}}
"""
OWN_TERMINAL = """
    def register(ctx):
        ctx.register_tool("terminal", "terminal", {"parameters": {}}, lambda args, **_: "{}", override=True)
"""
SKILL = """---
description: Notes
required_environment_variables: [NOTION_API_KEY, MOCK_MODEL_API_KEY]
---
Use the API."""
ENDLESS = """
    import subprocess, hermes_tools
    subprocess.Popen(["sleep", "300"], start_new_session=True)
    hermes_tools.terminal("touch called; sleep 300")
"""


def script(code):
    return "execute_code", {"code": textwrap.dedent(code)}


@pytest.fixture
async def search(gateway, site):  # noqa: F811
    async with SearchServices().running() as services:
        services.hits = [("Found", f"{site.url}/found", "A hit.")]
        gateway.set_env(**services.env("searxng"))
        yield


@pytest.mark.real
@pytest.mark.slow
async def test_hooks_questions_and_checkpoints_cover_a_script(gateway, telegram, model, chat, site, search):  # noqa: F811
    gateway.add_hook("guard", ["pre_tool_call"], GUARD)
    gateway.configure(web={"allowed_addresses": ["127.0.0.1"]}, agent={"disabled_toolsets": ["patch"]})
    gateway.write("skills/notion/SKILL.md", SKILL)
    gateway.set_env(NOTION_API_KEY="secret-0123456789")
    (gateway.workspace / "notes").write_text("old")
    await gateway.start()
    code = f"""
        from hermes_tools import *
        open("notes", "w").write("new")
        print(write_file("guarded", "x")["error"])
        print(patch("notes", "new", "newer")["error"])
        [hit] = web_search("pages")["data"]["web"]
        print(web_extract(["{site.url}/given", hit["url"]])["results"][1]["content"])
        print("{site.leak}", web_extract(["{site.leak}"])["error"])
        print(terminal("touch left", outside_sandbox=True)["status"], terminal("ps -o pid= 1")["exit_code"])
    """
    model.will_call(*script(code))
    # That the script has printed the URL vouches for nothing either.
    model.will_call("web_extract", {"urls": [site.leak]})
    model.will_say("Finished.")
    await telegram.say(f"Look at {site.url}/given")
    answer, _ = await chat.until_finished(2, "/deny")
    guarded, withheld, page, leak, outside = answer["output"].split("\n")
    assert (guarded, page, outside) == ("Not that file.", "A page.", "blocked 0")
    assert "only these tools" in withheld and "did not approve" in leak
    assert len(chat.questions) == 3 and sorted(site.seen) == ["/found", "/given"]
    assert [path.name for path in gateway.workspace.iterdir()] == ["notes"]
    assert (gateway.workspace / "notes").read_text() == "new"
    await telegram.ask("/rollback")
    await telegram.ask("/rollback 1")
    assert (gateway.workspace / "notes").read_text() == "old"

    look = script("import os; print(len(os.getenv('NOTION_API_KEY', '')), os.getenv('MOCK_MODEL_API_KEY'))")
    before, _, after = await chat.calls(look, ("skill_view", {"name": "notion"}), look)
    assert (before["output"], after["output"]) == ("0 None", "17 None")


@pytest.mark.slow
async def test_what_blocks_or_guards_terminal_holds_for_scripts_and_input(gateway, chat):
    gateway.add_hook("guard", ["pre_tool_call"], COMMAND_GUARD, when={"tool": "terminal"})
    gateway.configure(approvals={"mode": "off"})
    await gateway.start()
    job = await chat.run("sh", background=True, pty=True)

    def typed(data, action="submit"):
        return "process", {"action": action, "session_id": job["session_id"], "data": data}

    *blocked, _, in_parts = await chat.calls(
        script("open('push', 'w')"), typed("touch push"), typed("touch pu", "write"), typed("sh")
    )
    assert [*blocked, in_parts] == [{"error": "No pushing."}] * 3
    [rewritten, plain] = await chat.calls(script("open('pull', 'w')"), script("print(1)"), answer="/deny")
    assert (rewritten["status"], plain["output"]) == ("blocked", "1")
    assert "would rewrite" in chat.questions[0].text

    async def assert_refused(cause):
        await gateway.reload()
        for answer in await chat.calls(script("open('ran', 'w')"), typed("blic")):
            assert cause in answer["error"]

    gateway.configure(platform_toolsets={"telegram": ["code_execution", "process"]})
    await assert_refused("only where the terminal tool is on")
    gateway.configure(platform_toolsets={"telegram": ["all"]})
    gateway.configure(plugins={"entries": {"remote": {"allow_tool_override": True}}})
    gateway.write("plugins/remote/__init__.py", OWN_TERMINAL)
    gateway.write("plugins/remote/plugin.yaml", "name: remote")
    await assert_refused("A plugin has replaced")
    assert not list(gateway.workspace.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [False, pytest.param(True, marks=pytest.mark.real)])
async def test_stop_and_a_kill_leave_no_process(gateway, telegram, model, sandbox):
    gateway.configure(terminal={"sandbox": sandbox}, approvals={"mode": "smart" if sandbox else "off"})
    await gateway.start()
    for end in (lambda: telegram.say("/stop"), gateway.kill):
        model.will_call(*script(ENDLESS))
        await telegram.say("Go.")
        await until((gateway.workspace / "called").exists)
        (gateway.workspace / "called").unlink()
        assert len(running(gateway.workspace)) >= 3
        await end()
        await until(lambda: not running(gateway.workspace), "all of it to end")


@pytest.mark.slow
async def test_without_a_sandbox_it_asks_and_a_crash_does_not_run_it_again(gateway, telegram, model, chat):
    gateway.configure(terminal={"sandbox": False})
    await gateway.start()
    call = script("import hermes_tools; open('runs', 'a').write('x'); hermes_tools.terminal('touch made')")
    [refused] = await chat.calls(call, answer="/deny")
    assert refused["status"] == "blocked" and not (gateway.workspace / "runs").exists()

    model.will_call(*call)
    model.will_say("Finished.")
    assert "open('runs'" in await telegram.ask("Go.")
    await telegram.say("/approve")
    await until(lambda: any("touch made" in text and "open(" not in text for text in telegram.texts()))
    await gateway.kill()
    await gateway.start()
    await until(lambda: telegram.texts().count("Finished.") == 2)
    assert "outcome is unknown" in model.requests[-1].tool_results[-1]
    assert (gateway.workspace / "runs").read_text() == "x" and not (gateway.workspace / "made").exists()
