"""Version 0.1.0 stored a Telegram message under its update's number, and kept no digest of its words."""

import contextlib
import sqlite3
import time

import pytest

from hermes_gateway.testing.telegram import BOT
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow


async def test_its_updates_are_not_repeated_and_its_messages_can_be_edited(gateway, telegram, model):
    await gateway.start()
    written = {"date": int(time.time()) - 60}
    liked, changed = await telegram.say("pay the bill", **written), await telegram.say("teh plan", **written)
    await telegram.say("unconfirmed", **written)
    updates = list(telegram.updates.pending)
    await until(lambda: len(telegram.texts()) == 3, "three answers")
    await gateway.stop()
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database, database:
        database.execute("DELETE FROM state WHERE key = 'wordings_since'")
        database.execute("DELETE FROM seen")
        keys = [(f"telegram:{BOT['id']}:{update['update_id']}", int(time.time())) for update in updates]
        database.executemany("INSERT INTO seen VALUES (?, ?)", keys)
    # No gateway ever received this one.
    unknown = await telegram.say("answered by hermes-agent", **written)
    telegram.updates.pending[:] = updates[-1:]

    await gateway.start()
    for message in (liked, unknown):
        telegram.touch(message)
    telegram.edit(changed, "the plan")
    telegram.touch(changed)
    await telegram.say("done")
    await until(lambda: "echo: done" in telegram.texts(), "the last answer")
    assert [request.user_text[:8] for request in model.requests[3:]] == ["the plan", "done"]
