import contextlib
import json
import os
import shutil
import sqlite3

from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store.ownership import conversation_owner
from hermes_gateway.store.schema import connect
from hermes_gateway.store.search import transcript_search
from hermes_gateway.testing.waiting import until

REFUSE_DELETION = "CREATE TRIGGER refuse BEFORE DELETE ON sessions BEGIN SELECT raise(ABORT, 'no'); END"


def files_holding(gateway, text):
    return [path.name for path in gateway.home.rglob("*") if path.is_file() and text in path.read_bytes()]


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database, database:
        return database.execute(sql).fetchall()


async def test_conversations_can_be_read_and_deleted_while_it_runs(gateway, model):
    await gateway.start()
    await gateway.say("Grüße from \x1b[2Jthe marmot")
    await gateway.say("other", user="ada")
    newest, mine = json.loads((await gateway.cli("sessions", "list", "--json")).out)
    assert (newest["source"]["user_id"], mine["message_count"]) == ("ada", 2)
    assert (
        "echo: Grüße from \\x1b[2Jthe marmot" in (await gateway.cli("sessions", "show", mine["id"][:-2])).out
    )
    assert (await gateway.cli("sessions", "search", "MARMOT", "GRÜSSE")).out.count(mine["id"]) == 2
    assert not (gateway.home / transcript_search.FILE).exists()
    # The agent's search makes an index, which deleting must wipe as well.
    traits_of = load_settings(Home(gateway.home), config_text="").traits_of
    owner = conversation_owner(Source(**mine["source"]), SessionKey(mine["key"]), traits_of)
    with contextlib.closing(connect(gateway.home / "gateway.db")) as database:
        assert transcript_search.search(database, gateway.home, "marmot", [owner], traits_of=traits_of)[0]
    exported = [json.loads(line) for line in (await gateway.cli("sessions", "export")).out.splitlines()]
    assert [message["content"] for message in exported[0]["messages"]] == ["other", "echo: other"]
    first = exported[0]["messages"][0]
    assert (first["at"],) in query(gateway.home / "gateway.db", "SELECT at FROM messages")

    query(gateway.home / "gateway.db", REFUSE_DELETION)
    refused = await gateway.cli("sessions", "delete", "-y", mine["id"])
    assert (refused.code, "was not deleted" in refused.err) == (1, True)
    query(gateway.home / "gateway.db", "DROP TRIGGER refuse")
    assert (await gateway.cli("sessions", "delete", "-y", mine["id"])).code == 0
    assert files_holding(gateway, b"marmot") == []
    await gateway.say("afresh")
    assert len(model.requests[-1].messages) == 1


async def test_deleting_takes_a_parked_reply_and_an_interrupted_turn_along(gateway, telegram, model):
    telegram.fail_sends("refused")
    await gateway.start()
    await telegram.say("the marmot")
    await until(lambda: query(gateway.home / "gateway.db", "SELECT 1 FROM outbox WHERE parked IS NOT NULL"))
    telegram.fail_sends(None)
    model.will_call("terminal", {"command": "rm -r burrow"})
    await telegram.say("evict the marmot")
    await telegram.next_message()
    await gateway.stop()
    ((session_id,),) = query(gateway.home / "gateway.db", "SELECT id FROM sessions")
    assert (await gateway.cli("sessions", "delete", "-y", session_id)).code == 0
    assert files_holding(gateway, b"marmot") == []
    assert query(gateway.home / "gateway.db", "SELECT * FROM approval_requests") == []


async def test_parked_messages_can_be_listed_retried_and_dropped(gateway, telegram):
    telegram.fail_sends("refused")
    await gateway.start()
    await telegram.say("one")
    await telegram.say("two")

    async def both_are_parked():
        return (await gateway.status())["outbox"]["parked"] == 2

    await until(both_are_parked)
    one, two = json.loads((await gateway.cli("outbox", "list", "--json")).out)
    assert (one["text"], one["chat"]) == ("echo: one", f"telegram:{telegram.owner}")
    telegram.fail_sends(None)
    assert (await gateway.cli("outbox", "drop", str(one["id"]))).out == "Dropped 1.\n"
    assert (await gateway.cli("outbox", "retry", "--all")).out == "Trying 1 again.\n"
    assert (await telegram.next_message()).text == "echo: two"
    assert "Not parked" in (await gateway.cli("outbox", "retry", str(two["id"]))).err


async def test_retention_trims_events_and_attachments_and_passes_no_cursor_silently(gateway):
    database = gateway.home / "gateway.db"
    old, new, mine = (
        gateway.write(f"workspace/{name}", "")
        for name in (f"attachments/{0:013}-1-a", f"attachments/{1:013}-1-b", "attachments/mine")
    )
    for path in (old, mine):
        os.utime(path, (0, 0))
    gateway.configure(retention={"max_events": 20})
    behind = gateway.add_hook("behind", ["agent:start"], "def handle(*_): raise OSError", durable=True)
    await gateway.start()
    for _ in range(5):
        await gateway.say("hi")
    query(database, "UPDATE seen SET at = 0")
    await gateway.call("tidy")
    assert query(database, "SELECT count(*) FROM events") == [(40,)]
    assert "before hook:behind has had them" in (await gateway.status())["faults"]["retention"]["text"]
    assert (old.exists(), new.exists(), mine.exists()) == (False, True, True)
    assert query(database, "SELECT count(*) FROM seen") == [(0,)]

    shutil.rmtree(behind)
    await until(lambda: query(database, "SELECT 1 FROM events WHERE name = 'hooks:reloaded'"))
    query(database, "UPDATE events SET at = 0 WHERE id <= (SELECT max(id) - 5 FROM events)")
    await gateway.call("tidy")
    assert query(database, "SELECT count(*) FROM events") == [(5,)]
    assert query(database, "SELECT count(*) FROM messages") == [(10,)]
