"""A turn that waits for a slow tool holds up no other chat, and the limits on turns still hold."""

import asyncio

import pytest

from hermes_gateway.testing.model.script import Step
from hermes_gateway.testing.waiting import until


@pytest.fixture
def slow_tool(gateway, model):
    """Has "wait NAME" call a command that runs until the returned function is called with NAME."""

    def respond(seen):
        verb, _, name = seen.user_text.partition(" ")
        if verb == "wait" and not seen.tool_results:
            command = f"touch {name}.began; until [ -e {name}.done ]; do sleep 0.02; done"
            return Step(calls=[("terminal", {"command": command})])
        return None

    model.respond = respond
    gateway.configure(approvals={"mode": "off"}, internal_limits={"slow_tool_seconds": 0.01})
    return lambda name: (gateway.workspace / f"{name}.done").touch()


async def begin_waiting(gateway, user):
    """Returns the task that gets the answer, once the user's slow command has begun."""
    answer = asyncio.create_task(gateway.say(f"wait {user}", user=user))
    await until((gateway.workspace / f"{user}.began").exists, f"the command of {user}")
    return answer


@pytest.mark.parametrize(
    "limit",
    [{"max_history_mb": 0.00001}, pytest.param({"max_concurrent_turns": 1}, marks=pytest.mark.slow)],
    ids=str,
)
async def test_slow_tools_hold_up_no_other_chat(gateway, model, history, slow_tool, limit):
    gateway.configure(gateway=limit)
    await gateway.start()
    await gateway.say("earlier", user="ada")
    ada = await begin_waiting(gateway, "ada")
    sent_before = model.requests[-1].body["messages"]
    bob = await begin_waiting(gateway, "bob")
    assert await gateway.say("hello") == "echo: hello"

    # Ada's tool ends while another turn has the only slot, so her next model call waits for that turn.
    model.gate.clear()
    asked = len(model.requests)
    other = asyncio.create_task(gateway.say("again"))
    await model.asked(asked + 1)
    gateway.add_hook("ended", ["post_tool_call"], "def handle(*_): open('ended', 'w').close()")
    await gateway.reload()
    slow_tool("ada")
    await until((gateway.folder / "ended").exists, "the end of the tool")
    assert await gateway.say("/stop", user="bob") == "Stopped."
    await bob
    assert len(model.requests) == asked + 1

    model.gate.set()
    assert (await other, await ada) == ("echo: again", "echo: wait ada")
    # Her history was read back from disk, exactly as it was.
    assert model.requests[-1].body["messages"][:-2] == sent_before
    await gateway.say("and now?", user="bob")
    assert history()[0] == "wait bob"


async def test_turns_past_the_limit_on_waiting_keep_their_slot_until_there_is_room(gateway, model, slow_tool):
    gateway.configure(gateway={"max_concurrent_turns": 1}, internal_limits={"turns_waiting_for_tools": 1})
    await gateway.start()
    ada = await begin_waiting(gateway, "ada")
    bob = await begin_waiting(gateway, "bob")
    hello = asyncio.create_task(gateway.say("hello"))
    assert not (await asyncio.wait([hello], timeout=0.2))[0]

    assert await gateway.say("/stop", user="ada") == "Stopped."
    assert await hello == "echo: hello"
    slow_tool("bob")
    assert await bob == "echo: wait bob"
    await ada
