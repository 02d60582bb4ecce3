import asyncio

from hermes_gateway.testing.waiting import until
from tests.chat.inbound.test_backlog import FOR_A_CHAT, answers, flood, set_limits


async def test_a_parked_message_is_not_refused_when_it_is_retried_in_a_full_chat(gateway, telegram, model):
    fatal = "import os\ndef handle(_, it): it['text'] == 'poison' and os._exit(9)"
    gateway.add_hook("fatal", ["message:inbound"], fatal)
    set_limits(gateway, backlog_per_session=1, park_after_crashes=1)
    await gateway.start()
    await gateway.kill()
    await gateway.start()
    await telegram.say("poison")
    assert await gateway.process.wait() == 9
    gateway.add_hook("fatal", ["message:inbound"], "def handle(*_): pass")
    await gateway.start()
    assert "It is set aside" in (await telegram.next_message()).text

    release = asyncio.Event()

    async def respond(_request):
        await release.wait()

    model.respond = respond
    await flood(telegram, FOR_A_CHAT + 1)
    assert "this one is not taken" in await telegram.ask("one too many")
    assert (await gateway.cli("outbox", "retry", "--all")).out == "Trying 1 again.\n"
    release.set()
    await until(lambda: answers(telegram)[-1:] == ["poison"])
