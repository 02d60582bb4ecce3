"""What every context engine must do, through a running gateway, and what each does besides."""

import asyncio
import json

import pytest

from hermes_gateway.agent.context.compressor import HEADING
from hermes_gateway.testing.model import Step
from tests.memory.servers import LOCAL_MODEL
from tests.memory.talk import faults

pytestmark = pytest.mark.slow

PLUGIN = """
    import os
    from agent.context_engine import ContextEngine

    class Halver(ContextEngine):
        name = "halver"
        threshold_percent = 0.3

        def update_from_response(self, usage):
            self.last_prompt_tokens = usage["prompt_tokens"]

        def should_compress(self, prompt_tokens=None):
            return self.last_prompt_tokens > self.threshold_tokens

        def compress(self, messages, current_tokens=None):
            if os.path.exists("broken"):
                raise OSError("it is broken")
            self.last_prompt_tokens = 0
            return [{"role": "system", "content": "Halved."}, *messages[len(messages) // 2 :]]

        def on_session_end(self, session_id, messages):
            with open("ended.txt", "a") as file:
                print(messages[0]["content"][:6], file=file)

    def register(ctx):
        ctx.register_context_engine(Halver())
"""
COUNTER = """
    def handle(name, context):
        with open("compressions.txt", "a") as file:
            print(context["compression_count"], file=file)
"""
WINDOW = 6000
FILLER = " and so on" * 50


def is_summary_request(seen):
    return "running summary" in seen.system


def chats(model):
    return [seen for seen in model.requests if not is_summary_request(seen)]


def respond(seen):
    if is_summary_request(seen):
        return f"Summary of {seen.user_text.count('user: turn')} turns."
    if "look" in seen.user_text[:20] and not seen.tool_results:
        return Step(calls=[("read_file", {"path": seen.user_text.split()[3]})] * 2)
    return "Fine."


@pytest.fixture(autouse=True)
def small_window(gateway, model):
    gateway.configure(model={"context_length": WINDOW}, platform_toolsets={"fake": ["read_file"]})
    gateway.configure(context={"turns": 4, "timeout": 20}, compression={"protect_last_n": 4})
    gateway.write("workspace/small", "some text " * 30)
    gateway.write("workspace/huge", "very much text\n" * 3000 + "x" * 1900)
    model.context_limit, model.respond = WINDOW, respond
    yield
    assert not model.refused


@pytest.mark.parametrize("engine", ["compressor", "window", "retrieval", "halver"])
async def test_a_long_chat_fits_survives_a_crash_and_is_stored_whole(gateway, model, engine):
    gateway.configure(context={"engine": engine}, embeddings={"model": "mock-embedder"})
    gateway.write("plugins/halver/plugin.yaml", "name: halver\n")
    gateway.write("plugins/halver/__init__.py", PLUGIN)
    gateway.add_hook("counter", ["session:compress"], COUNTER)
    await gateway.start()
    assert await gateway.say("/compress") == "There is nothing to compress yet."

    for number in range(24):
        action = "look huge" if number == 15 else "look small" if number % 3 == 0 else "rest"
        assert await gateway.say(f"turn {number} {action}{FILLER}") == "Fine."
        assert chats(model)[-1].user_text.startswith(f"turn {number} ")
    assert max(seen.tokens for seen in model.requests) <= WINDOW
    assert (await gateway.lines("compressions.txt", 2))[:2] == ["1", "2"]

    mark = {"compressor": "Summary of", "retrieval": "<earlier-conversation>", "halver": "Halved."}.get(
        engine
    )
    assert not mark or any(mark in json.dumps(seen.messages) for seen in chats(model))
    assert (await gateway.say("/compact")).startswith("Compressed")
    await gateway.kill()
    await gateway.start()
    await gateway.say("turn 24")
    assert "turn 23" in json.dumps(chats(model)[-1].messages[:-1])
    assert "turn 8 " not in json.dumps(chats(model)[-1].messages[:-1])
    assert not await faults(gateway)
    stored = json.loads((await gateway.cli("sessions", "export")).out)["messages"]
    assert [int(it["content"].split()[1]) for it in stored if it["role"] == "user"] == list(range(25))

    if engine == "halver":
        (gateway.folder / "broken").touch()
        for number in range(22):
            assert await gateway.say(f"more {number}{FILLER * 2}") == "Fine."
        assert "it is broken" in await faults(gateway)
    await gateway.say("/new")
    await gateway.say("hello")
    assert chats(model)[-1].messages == [{"role": "user", "content": "hello"}]
    if engine == "halver":
        assert await gateway.lines("ended.txt") == ["turn 0"]


async def test_a_summary_that_hangs_can_be_stopped_and_gives_way_to_the_window(gateway, model):
    async def hanging(seen):
        return await asyncio.Event().wait() if is_summary_request(seen) else respond(seen)

    async def stopped(text):
        count = len(model.requests)
        waiting = asyncio.create_task(gateway.say(text))
        assert is_summary_request(await model.asked(count + 1))
        assert await gateway.say("hello", user="friend") == "Fine."
        assert "Stopped." in await gateway.say("/stop")
        await waiting

    await gateway.start()
    for number in range(6):
        await gateway.say(f"turn {number} rest{FILLER}")
    await gateway.say("/compress the boiler")
    assert "the boiler" in model.requests[-1].system
    for number in range(6, 10):
        await gateway.say(
            f"turn {number} look small{FILLER}" if number == 7 else f"turn {number} rest{FILLER}"
        )
    assert model.requests[-1].messages[0]["content"].startswith("turn 0")
    assert model.requests[-1].messages[2]["content"] == HEADING + "Summary of 4 turns."

    model.respond = hanging
    await stopped("/compress")
    await stopped(f"turn 10 rest{FILLER * 9}")

    gateway.configure(compression={"timeout": 0.1})
    await gateway.reload()
    assert await gateway.say("turn 11") == "Fine."
    sent = json.dumps(model.requests[-1].messages)
    assert "Summary of 4 turns." in sent and "turn 6" not in sent
    assert "took too long" in await faults(gateway)
    assert (await gateway.say("/compress")).startswith("Nothing was changed")

    model.respond = respond
    gateway.configure(compression={"timeout": 60})
    await gateway.reload()
    await gateway.say("/compress")
    assert "The summary so far:\nSummary of 4 turns." in model.requests[-1].user_text
    assert not await faults(gateway)


@pytest.mark.parametrize(
    "question",
    [
        "kestrel perch colour",
        pytest.param("What shade did we paint the bird's stand?", marks=pytest.mark.real),
    ],
)
async def test_retrieval_brings_back_what_has_left_the_window(gateway, model, question):
    embeddings = {"model": "mock-embedder"} if "kestrel" in question else {"provider": "local"}
    gateway.configure(context={"engine": "retrieval", "recall_limit": 2}, embeddings=embeddings)
    gateway.set_env(**LOCAL_MODEL)
    await gateway.start()
    await gateway.say("The kestrel perch colour is vermilion")
    await gateway.say("The kestrel perch colour is teal")
    await gateway.say("/undo")
    for topic in ["taxes", "trains", "soup", "chess", "rain", "jazz", "rent", "socks", "maps", "glue"]:
        await gateway.say(f"Let us talk about {topic}")
    assert "vermilion" not in json.dumps(model.requests[-1].messages[:-1])
    await gateway.kill()
    await gateway.start()

    await gateway.say(question)
    assert "vermilion" in model.requests[-1].user_text and "teal" not in model.requests[-1].user_text
    await gateway.say(question, user="friend")
    assert model.requests[-1].user_text == question

    gateway.configure(embeddings={"provider": "local", "model": str(gateway.workspace)})
    await gateway.reload()
    assert await gateway.say(question) == "Fine."
    assert "embeddings.model" in await faults(gateway)
