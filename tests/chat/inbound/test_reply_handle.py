"""The handle of an accepted message, which `hermes fake say` follows."""

import asyncio
import weakref

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.inbound.reply_handle import ReplyHandle
from hermes_gateway.envelope import Address, Inbound, Part, SessionKey, Source

MESSAGE = Inbound("key", Source("fake", "ada", "ada"), "hello")


async def test_a_handle_keeps_its_own_chats_texts_until_it_is_complete():
    activity, finished = ChatActivity(), asyncio.Event()
    handle = ReplyHandle(MESSAGE, SessionKey(), activity, lambda _: finished.is_set())
    activity.add_reader(handle)
    completion = asyncio.create_task(handle.completion())
    activity.part_sent(Address("fake", "ada"), Part("one"))
    activity.part_sent(Address("fake", "bob"), Part("for another"))
    await asyncio.sleep(0)
    assert not completion.done()

    finished.set()
    activity.part_sent(Address("fake", "ada"), Part("two"))
    await completion
    activity.part_sent(Address("fake", "ada"), Part("too late"))
    assert [text async for text in handle.texts()] == ["one", "two"]


def test_a_handle_that_nobody_holds_is_freed():
    activity = ChatActivity()
    handle = ReplyHandle(MESSAGE, SessionKey(), activity, lambda _: False)
    activity.add_reader(handle)
    reference = weakref.ref(handle)
    del handle
    assert reference() is None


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
