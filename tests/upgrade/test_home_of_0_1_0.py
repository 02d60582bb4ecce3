"""A home folder that version 0.1.0 left behind when it was killed opens whole. make_home.py wrote it."""

import contextlib
import json
import shutil
import sqlite3
import tarfile
from pathlib import Path

import pytest
import yaml

from hermes_gateway.store.schema import connect

FIXTURE = Path(__file__).with_name("home-0.1.0.tar.gz")


@pytest.fixture
def old_home(gateway):
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(gateway.home, filter="data")
    return gateway.home


@pytest.fixture
def upgraded(old_home, gateway, model, telegram):
    """The old settings, with the addresses of today's mocks. Telegram's updates go on from a later number."""
    with tarfile.open(FIXTURE) as archive:
        gateway.configure(**yaml.safe_load(archive.extractfile("config.yaml")))
    gateway.use(model, telegram)
    telegram.updates.next_id += 1000
    return gateway


async def as_json(gateway, *command):
    finished = await gateway.cli(*command, "--json")
    assert finished.code == 0, finished.err
    return json.loads(finished.out)


def test_no_stored_value_changes_when_the_database_is_migrated(old_home):
    def rows(connection, queries):
        return [connection.execute(query).fetchall() for query in queries]

    with contextlib.closing(sqlite3.connect(old_home / "gateway.db")) as old:
        assert old.execute("PRAGMA user_version").fetchone() == (8,)
        columns = """SELECT 'SELECT ' || group_concat(c.name) || ' FROM ' || t.name
            FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' GROUP BY t.name"""
        queries = [query for (query,) in old.execute(columns)]
        before = rows(old, queries)
    with contextlib.closing(connect(old_home / "gateway.db")) as new:
        assert rows(new, queries) == before
    assert sum(map(len, before)) > 100


async def test_unfinished_work_goes_on_and_all_that_was_stored_is_there(upgraded, model, telegram):
    gateway = upgraded

    async def result_of(name, **arguments):
        model.will_call(name, arguments)
        model.will_say("Done.")
        assert await telegram.ask(f"Use {name}") == "Done."
        return model.requests[-1].tool_results[-1]

    await gateway.start()
    assert (await telegram.next_message(telegram.friend)).text == "echo: This reply is not sent yet"
    question, report = sorted(
        [await telegram.next_message() for _ in range(2)], key=lambda it: not it.buttons
    )
    assert ("mkdir asked" in question.text, "Write the daily digest" in report.text) == (True, True)
    await telegram.press(question, next(iter(question.buttons)))
    while (await telegram.next_message()).text != "echo: This message waits":
        pass
    assert (gateway.workspace / "asked").is_dir()

    request = model.requests[-1]
    assert "patient librarian" in request.system
    calls = [call["function"]["name"] for each in request.messages for call in each.get("tool_calls", ())]
    assert calls == ["memory", "memory", "session_search", "terminal", "terminal"]
    assert "The marmot likes tea." in await result_of(
        "memory", action="search", target="archive", content="marmot"
    )
    assert "opens at dawn 🌅" in await result_of("session_search", query="harbour")
    await result_of("terminal", command="touch first.txt")
    assert await telegram.ask("/count") == "Counted 2."
    assert await telegram.ask("Am I in?", user=telegram.stranger) == "echo: Am I in?"
    assert "Harbour" in await telegram.ask("/sessions")
    await telegram.ask("/new")
    await telegram.ask("What do I like?")
    assert "Likes rye bread." in model.requests[-1].system

    assert (await gateway.lines("ledger.txt", 3))[:3] == [
        "This reply is not sent yet",
        "Make a folder",
        "This message waits",
    ]
    assert "cannot be booked" in (await gateway.cli("hooks", "failed")).out
    (parked,) = await as_json(gateway, "outbox", "list")
    await gateway.call("outbox.retry", ids=[parked["id"]])
    assert (await telegram.next_message(telegram.friend)).text == "echo: This reply is refused"

    states = [job["state"] for job in await as_json(gateway, "cron", "list", "--all")]
    assert states == ["completed", "scheduled", "paused", "scheduled"]
    assert not (gateway.folder / "jobs.txt").exists()
    assert "Traceback" not in gateway.output


async def test_its_backup_folder_restores_a_lost_home(old_home, gateway):
    (folder,) = (old_home / "backups").iterdir()
    folder = shutil.move(folder, gateway.folder)
    shutil.rmtree(old_home)
    restored = await gateway.cli("restore", folder)
    assert (restored.code, "(digest): was due at 2020-03-03" in restored.out) == (0, True)
    assert "opens at dawn" in (await gateway.cli("sessions", "search", "harbour")).out
    assert len(json.loads((old_home / "cron/jobs.json").read_text())["jobs"]) == 4
    assert b"The marmot likes tea." in (old_home / "memory.db").read_bytes()
