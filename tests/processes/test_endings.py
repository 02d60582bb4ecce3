"""A conversation learns how its background commands ended, whatever happens to the gateway."""

import json

import pytest

from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until
from tests.processes.conftest import running

IMPORTANT = "[IMPORTANT: Background process "
AFTER_GO = "until [ -e go ]; do sleep 0.01; done"


def job(command, **options):
    return "terminal", {"command": command, "background": True, **options}


def endings(model):
    """Return the messages about background commands in the latest request."""
    said = [each["content"] for each in model.requests[-1].messages if each["role"] == "user"]
    return [each for each in said if "Background process proc_" in each]


async def start_and_then(model, telegram, call, *actions):
    """In one turn, start a command, pause until the workspace has `done`, and act on the command."""
    steps = iter(actions)

    def act(request):
        results = [json.loads(each["content"]) for each in request.messages if each["role"] == "tool"]
        command_id = next(each["session_id"] for each in reversed(results) if "session_id" in each)
        action = next(steps, None)
        return Step(calls=[("process", {"action": action, "session_id": command_id})]) if action else "Done."

    model.will_call(*call)
    model.will_call("terminal", {"command": "until [ -e done ]; do sleep 0.01; done"})
    model.respond = act
    assert await telegram.ask("Go.") == "Done."
    model.respond = None


async def test_an_ending_gets_one_turn_unless_the_agent_has_seen_it(gateway, model, telegram, chat):
    gateway.configure(approvals={"mode": "off"})
    await gateway.start()
    notify = {"notify_on_complete": True}

    await start_and_then(model, telegram, job("touch done", **notify), "wait")
    await start_and_then(model, telegram, job("true"), "wait")
    await start_and_then(model, telegram, job("sleep 300", **notify), "kill")
    [started] = await chat.calls(job(f"{AFTER_GO}; seq 3000; echo disk full; exit 4", **notify))
    assert not endings(model)

    model.will_say("It failed.")
    (gateway.workspace / "go").touch()
    assert (await telegram.next_message()).text == "It failed."
    [ending] = endings(model)
    assert f"{IMPORTANT}{started['session_id']} ended with exit code 4" in ending and AFTER_GO in ending
    assert "\n3000\ndisk full" in ending and "\n2700\n" in ending and "\n2500\n" not in ending

    # Without the flag there is no turn, but the next message finds the ending in the history.
    await chat.calls(job("echo no such host; exit 6"))

    async def has_learnt():
        assert await telegram.ask("Why?") == "echo: Why?"
        return len(endings(model)) == 2

    await until(has_learnt)
    assert "exit code 6" in endings(model)[1] and IMPORTANT not in endings(model)[1]

    # One that ends during its own turn, unseen, gets a turn after that.
    (gateway.workspace / "done").unlink()
    model.will_call(*job("touch done; exit 9", **notify))
    await chat.calls(("terminal", {"command": "until [ -e done ]; do sleep 0.01; done"}))
    assert "exit code 9" in (await telegram.next_message()).text and len(endings(model)) == 3


@pytest.mark.slow
async def test_a_command_that_ends_with_the_gateway_is_reported_once(gateway, model, telegram, chat):
    gateway.configure(approvals={"mode": "off"})
    await gateway.start()
    for count, end in enumerate((gateway.kill, gateway.stop), 1):
        await chat.calls(job("sleep 300", notify_on_complete=True, pty=True), job("sleep 301"))
        assert running(gateway.workspace)
        await end()
        await until(lambda: not running(gateway.workspace), "the commands to end")
        model.will_say("It was cut short.")
        await gateway.start()
        while (await telegram.next_message()).text != "It was cut short.":
            pass
        assert await telegram.ask("And?") == "echo: And?"
        assert len(endings(model)) == 2 * count
        quiet, loud = sorted(endings(model)[-2:])
        assert "sleep 301" in quiet and IMPORTANT not in quiet
        assert IMPORTANT in loud and "sleep 300" in loud and "restart or crash" in loud


@pytest.mark.slow
async def test_input_outside_the_sandbox_asks_and_a_message_cuts_a_wait_short(gateway, model, telegram, chat):
    gateway.configure(terminal={"sandbox": False})
    await gateway.start()
    [started] = await chat.calls(job("sh", pty=True))

    def act(action, **arguments):
        return "process", {"action": action, "session_id": started["session_id"], **arguments}

    [refused] = await chat.calls(act("submit", data="touch refused"), answer="/deny")
    assert "did not approve" in refused["error"] and "touch refused" in chat.questions[-1].text
    await chat.calls(act("submit", data="touch approved"))
    await until((gateway.workspace / "approved").exists)
    assert not (gateway.workspace / "refused").exists()

    count = len(model.requests)
    model.will_call(*act("wait"))
    model.will_say("Finished.")
    await telegram.say("Wait for it.")
    await model.asked(count + 1)
    await telegram.say("/steer Never mind.")
    [waited] = await chat.until_finished(1, "")
    assert waited["status"] == "interrupted"
