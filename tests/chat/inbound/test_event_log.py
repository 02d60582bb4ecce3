import contextlib

from hermes_gateway.store import events
from hermes_gateway.store.schema import connect


async def test_the_log_refers_to_a_message_and_gives_back_the_typed_words(gateway, telegram, waiting):
    await gateway.start()
    await telegram.ask("first")
    await telegram.say("unmistakable", quote=telegram.shown[-1])
    await telegram.next_message()
    await waiting()
    with contextlib.closing(connect(gateway.home / "gateway.db")) as database:
        logged = events.after(database, 0, 1000)
        assert not [event.name for event in logged if b"unmistakable" in event.payload]
        inbound = [events.expand(database, event) for event in logged if event.name == "message:inbound"]
    assert [event["text"] for event in inbound] == ["first", "unmistakable"]
