import asyncio
import contextlib
import sqlite3
import threading

from hermes_gateway.system.health import Direction, wait_for_success
from hermes_gateway.testing.waiting import until


async def test_a_success_on_an_adapters_own_thread_wakes_the_retry_that_waits_for_it():
    receiving, sending = Direction(), Direction()
    sending.succeeded()
    retry = asyncio.create_task(wait_for_success(receiving, sending, after=1))
    sending.failed("no answer")
    await asyncio.sleep(0)
    assert not retry.done()
    threading.Thread(target=receiving.succeeded).start()
    await asyncio.wait_for(retry, 10)


async def test_sends_that_vanish_in_a_silent_outage_do_not_park_the_reply(gateway, telegram, model, waiting):
    await gateway.start()
    model.gate.clear()
    await telegram.say("patient")
    await model.asked()
    # Telegram's next sign of life is the answer to the poll that is now open.
    await until(lambda: not telegram.updates.webhook_info()["pending_update_count"], "the next poll")
    telegram.fail_sends("unanswered", times=2)
    model.gate.set()
    await gateway.logged("A send failed", times=2)
    telegram.shown.clear()
    await telegram.ask("alive", user=telegram.friend)
    await waiting()
    assert telegram.texts() == ["echo: patient"]
    assert (await gateway.status())["outbox"]["parked"] == 0


async def test_a_plain_turn_imports_no_heavy_library_that_it_does_not_use(gateway, telegram):
    source = "import sys\ndef handle(*_): open('modules.txt', 'w').write(' '.join(sys.modules) + '\\n')"
    gateway.add_hook("modules", ["message:sent"], source)
    await gateway.start()
    await telegram.ask("hello")
    (line,) = await gateway.lines("modules.txt")
    loaded = set(line.split())
    heavy = "cronsim cryptography discord httpx mcp prometheus_client redis ruamel tree_sitter"
    assert "aiohttp" in loaded
    assert loaded & set(heavy.split()) == set()


async def test_an_error_before_the_turn_is_not_met_with_silence(gateway, telegram):
    await gateway.start()
    await telegram.ask("hello")
    await gateway.stop()
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database, database:
        database.execute("""UPDATE messages SET body = '{"role": 1}'""")
    await gateway.start()
    assert "set aside" in await telegram.ask("with a damaged history")
    assert (await gateway.status())["inbox"] == {"waiting": 0, "parked": 1}
    await telegram.ask("/new")
    assert await telegram.ask("better") == "echo: better"


async def test_a_chat_hears_again_of_a_held_message_after_one_got_through(gateway, telegram):
    gateway.add_hook("picky", ["message:outbound"], "def handle(_, it): assert 'odd' not in it['text']")
    await gateway.start()
    assert "is waiting" in await telegram.ask("odd one")
    assert await telegram.ask("plain") == "echo: plain"
    assert "is waiting" in await telegram.ask("odd two")
