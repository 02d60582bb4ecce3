"""The handle of an accepted message, which `hermes fake say` follows."""

import asyncio
import json
import weakref

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.inbound.inbox import FAILED
from hermes_gateway.chat.inbound.reply_handle import ReplyHandle
from hermes_gateway.envelope import Address, Inbound, Part, SessionKey, Source
from hermes_gateway.testing.model.script import Step

ADA, BOB = Address("fake", "ada"), Address("fake", "bob")
MESSAGE = Inbound("key", Source("fake", "ada", "ada"), "hello")

#: Before each `say`, this accepts messages of every kind, and writes down what their handles gave.
FOLLOWER = """
import asyncio, json, time
from msgspec.structs import replace
from hermes_gateway.chat.inbound.ingress import Ingress

accept_one = Ingress.accept_one

async def follow_many(self, said):
    async def send(text, **changes):
        return await accept_one(self, replace(said, text=text, key=text, sent_at=time.time(), **changes))

    async def read(name, handle):
        results[name] = [await handle.completion(), *[text async for text in handle.texts()]]

    results = {}
    await read("plain", await send("hello"))
    await read("repeat", await send("hello"))
    await read("stranger", await send("hi", source=replace(said.source, user_id="eve")))
    await read("dropped", await send("drop me"))
    await read("command", await send("/nonsense"))
    first, second = await send("one", continues=True), await send("two")
    await asyncio.gather(read("first piece", first), read("second piece", second))
    stuck = await send("hang")
    await send("/stop")
    results["stopped"] = [await stuck.completion()]
    await read("asking", await send("ask"))
    await read("denied", await send("/deny"))
    self._screening._screening.screen = None
    await read("parked", await send("break"))
    del self._screening._screening.screen
    open("results.json", "w").write(json.dumps(results))
    return await accept_one(self, said)

Ingress.accept_one = follow_many

def handle(event, context):
    return {"action": "block"} if context["text"] == "drop me" else None
"""


async def test_a_handle_gives_the_reply_and_how_the_message_ended(gateway, model):
    def respond(seen):
        if seen.user_text == "ask":
            calls = (
                []
                if seen.tool_results
                else [("terminal", {"command": "rm -rf notes", "outside_sandbox": True})]
            )
            return Step("As you wish.", calls)
        return asyncio.Future() if seen.user_text == "hang" else None

    model.respond = respond
    gateway.configure(platforms={"fake": {"enabled": True, "allow_from": ["owner"]}})
    gateway.configure(unauthorized_dm_behavior="ignore")
    gateway.add_hook("follower", ["message:inbound"], FOLLOWER, isolation="thread")
    await gateway.start()
    await gateway.say("begin")
    await gateway.logged("A hook dropped a message hook=follower chat=fake:owner platform=fake\n")
    results = json.loads((gateway.folder / "results.json").read_text())
    outcome, question = results.pop("asking")
    assert outcome is None
    assert "Approval needed" in question
    assert results == {
        "plain": ["answered", "echo: hello"],
        "repeat": ["duplicate"],
        "stranger": ["ignored"],
        "dropped": ["ignored"],
        "command": ["answered", "There is no command /nonsense. /help lists them."],
        "first piece": ["answered", "echo: one\ntwo"],
        "second piece": ["answered", "echo: one\ntwo"],
        "stopped": ["stopped"],
        "denied": ["answered", "Denied.", "As you wish."],
        "parked": ["parked", FAILED],
    }


async def test_a_handle_hears_only_of_its_own_chat_and_only_until_it_is_complete():
    activity, checks = ChatActivity(), []

    def is_due(handle):
        checks.append(handle.outcome)
        return handle.outcome is not None

    handle = ReplyHandle(MESSAGE, SessionKey(), is_due)
    activity.follow(handle, ADA, 7)
    completion = asyncio.create_task(handle.completion())
    await asyncio.sleep(0)
    activity.part_sent(BOB, Part("for another"))
    activity.message_ended(8, "stopped")
    activity.notify(BOB)
    await asyncio.sleep(0)
    assert checks == [None]

    activity.part_sent(ADA, Part("one"))
    activity.message_ended(7, "answered")
    assert await completion == "answered"
    activity.part_sent(ADA, Part("too late"))
    assert [text async for text in handle.texts()] == ["one"]


def test_nothing_is_kept_of_a_handle_that_nobody_holds():
    activity = ChatActivity()
    handle = ReplyHandle(MESSAGE, SessionKey(), lambda _: False)
    activity.follow(handle, ADA)
    kept = weakref.ref(handle), weakref.ref(handle.topics[ADA])
    del handle
    assert [reference() for reference in kept] == [None, None]


async def test_say_follows_a_message_that_waits_on_disk(gateway, model, waiting):
    gateway.configure(internal_limits={"messages_per_chat": 1})
    model.gate.clear()
    await gateway.start()
    for text in ("one", "two"):
        await gateway.call("fake.post", text=text)
    shown = asyncio.create_task(gateway.say("three"))
    await waiting(3)
    await gateway.logged("wait their turn on disk")
    model.gate.set()
    assert await shown == "echo: one\necho: two\necho: three"
