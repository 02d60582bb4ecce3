"""Finished background work reports to the conversation that started it."""

import pytest

from hermes_gateway.chat.sessions.follow_ups import MAX_IN_A_ROW, PAUSED, STARTED_OVER
from hermes_gateway.testing.model.script import Step
from hermes_gateway.testing.waiting import until

#: Gives the gateway a tool that sends a follow-up, at once or when a file appears.
PLUGIN = """
import asyncio, os
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.registry import ToolRegistry

tasks = []

async def run(arguments, context):
    if "calls" in arguments:
        for method, *values in arguments["calls"]:
            await getattr(context.follow_ups, method)(*values)
        return "{}"

    async def later():
        while not os.path.exists(arguments.get("after", ".")):
            await asyncio.sleep(0.01)
        key, text = arguments["key"], arguments["text"]
        await asyncio.gather(*(context.follow_ups.send(key, text, "It ended.") for _ in range(2)))
    tasks.append(asyncio.ensure_future(later()))
    return "{}"

def register(ctx):
    # A plugin's own tools are not given the context.
    tool, others = Tool(ToolSchema("later", "Reports.", {"type": "object"}), "later", run), ToolRegistry.all
    ToolRegistry.all = lambda self: others(self) | {"later": tool}
"""


@pytest.fixture
def sends_follow_ups(gateway):
    gateway.write("plugins/later/plugin.yaml", "name: later\n")
    gateway.write("plugins/later/__init__.py", PLUGIN)
    gateway.configure(plugins={"enabled": ["later"]})


@pytest.mark.slow
@pytest.mark.usefixtures("sends_follow_ups")
async def test_follow_ups_come_once_as_plain_text_and_cannot_loop(gateway, model, telegram, waiting):
    def respond(seen):
        if seen.user_text == "again" and not seen.tool_results:
            return Step(calls=[("later", {"key": str(len(model.requests)), "text": "again"})])
        return None

    model.respond = respond
    gateway.configure(display={"busy_input_mode": "interrupt", "tool_progress": "off"})
    await gateway.start()
    for text in ("first", "second"):
        model.will_call("later", {"key": "one", "text": "/new"})
        await telegram.say(text)
        await until(lambda text=text: f"echo: {text}" in telegram.texts())
        await waiting()
    assert telegram.texts() == ["echo: first", "echo: /new", "echo: second"]

    await telegram.say("again")
    await until(lambda: PAUSED in telegram.texts()[-1])
    assert telegram.texts().count("echo: again") == 1 + MAX_IN_A_ROW

    model.will_call("later", {"key": "two", "text": "late", "after": str(gateway.home / "go")})
    await telegram.say("third")
    await until(lambda: "echo: third" in telegram.texts())
    assert PAUSED in model.requests[-1].messages[-4]["content"]
    await telegram.say("/new")
    await until(lambda: telegram.texts()[-1] != "echo: third")
    (gateway.home / "go").touch()
    await until(lambda: telegram.texts()[-1] == f"It ended.\n\n{STARTED_OVER}")
    await telegram.say("fourth")
    await until(lambda: "echo: fourth" in telegram.texts())
    assert len(model.requests[-1].messages) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("sends_follow_ups")
async def test_results_without_a_turn_join_their_conversation_once(gateway, model, history, waiting):
    await gateway.start()
    calls = [
        *([method, method, "withdrawn", "."] for method in ("send", "note", "on_restart")),
        *(["withdraw", method] for method in ("send", "note", "on_restart")),
        ["on_restart", "ends", "replaced", "."],
        ["note", "ends", "ended", "Noted."],
        ["on_restart", "quiet", "was cut", "Noted.", False],
        ["on_restart", "loud", "was lost", "."],
    ]
    model.will_call("later", {"calls": calls})
    await gateway.say("hello")
    await gateway.say("/background count the stock")
    await waiting()
    await gateway.kill()
    await gateway.start()
    await until(lambda: history()[-1] == "was lost")
    for text in ("how many?", "thanks"):
        await gateway.say(text)
    assert [each.splitlines()[-1] for each in history()[4:]] == [
        *("ended", "Noted.", "count the stock", "echo: count the stock", "was cut", "Noted."),
        *("was lost", "echo: was lost", "how many?", "echo: how many?", "thanks"),
    ]

    await gateway.say("/background count again")
    await waiting()
    await gateway.say("/new")
    await gateway.say("hello")
    assert history() == ["hello"]
