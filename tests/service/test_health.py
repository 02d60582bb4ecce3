"""Ways of being deaf or broken that no platform's connection shows."""

import contextlib
import sqlite3

from hermes_gateway.service.health import verdict
from hermes_gateway.testing.waiting import until


async def test_a_parked_message_is_a_problem(gateway):
    await gateway.start()
    assert verdict.problems(await gateway.status()) == {}
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db", timeout=30)) as database, database:
        database.execute("INSERT INTO inbox (id, body, parked) VALUES (1, '', 1)")
    assert list(verdict.problems(await gateway.status())) == ["inbox:parked"]


async def test_a_guard_whose_failures_block_every_message_is_a_problem_until_it_works(gateway, model):
    guard = 'def handle(event, context): assert context["text"] == "fine"'
    gateway.add_hook("guard", ["message:inbound"], guard, fail_closed=True)
    await gateway.start()
    await gateway.say("hello")
    assert model.requests == []
    assert "keeps failing" in verdict.problems(await gateway.status())["hook:guard"]
    assert await gateway.say("fine") == "echo: fine"
    assert verdict.problems(await gateway.status()) == {}


async def test_a_gateway_whose_backlog_is_full_is_not_ready(gateway, telegram):
    gateway.configure(internal_limits={"backlog_messages": 1})
    telegram.fail_sends("down")
    await gateway.start()
    await telegram.say("hello")

    async def is_full():
        return "backlog" in verdict.blocking_parts(await gateway.status())

    await until(is_full)
