"""A damaged database, or a disk that cannot be written, is named as that, and the cure works."""

import asyncio
import contextlib
import json
import random
import re
import shutil
import sqlite3
import sys
from datetime import UTC, datetime

import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.health import verdict
from hermes_gateway.store import state
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.store.search import transcript_search
from hermes_gateway.store.search.text_index import TextIndex
from hermes_gateway.store.sqlite import integrity
from hermes_gateway.store.sqlite.connection import Connection
from hermes_gateway.store.sqlite.failures import Damaged
from hermes_gateway.store.sqlite.repair import rebuilding

PAGE = 4096


def zero_page(path, number):
    with path.open("r+b") as file:
        file.seek((number - 1) * PAGE)
        file.write(bytes(PAGE))


def zero_first_page_of(path, table):
    with contextlib.closing(sqlite3.connect(path)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    zero_page(path, page)


def rebuild(path, keep_as):
    with rebuilding(path, keep_as) as (_, tables):
        return tables


@pytest.mark.slow
async def test_a_damaged_page_is_named_everywhere_and_repair_keeps_the_conversation(gateway, telegram, model):
    async def problems():
        return verdict.problems(await gateway.status())

    await gateway.start()
    await telegram.ask("one")
    await gateway.stop()
    zero_first_page_of(gateway.home / "gateway.db", "events")
    await gateway.start()
    await telegram.say("two")
    await gateway.logged("No message is acknowledged")
    assert "gateway.db is damaged" in (await problems())["database"]
    doctor, refused = await asyncio.gather(gateway.cli("doctor", "--offline"), gateway.cli("repair"))
    assert (doctor.code, refused.code) == (1, 1)
    assert "gateway.db is damaged" in doctor.out
    assert "hermes gateway stop" in refused.err
    await gateway.stop()

    assert "Part of events is lost" in (await gateway.cli("repair")).out
    await gateway.start()
    assert (await telegram.next_message()).text == "echo: two"
    assert model.requests[-1].messages[1]["content"] == "echo: one"
    assert await problems() == {}
    assert len(list(gateway.home.glob("gateway.db-damaged-*[0-9]"))) == 1


@pytest.mark.slow
async def test_a_zeroed_end_of_a_long_message_is_found_and_the_conversation_goes_on(gateway, telegram, model):
    await gateway.start()
    model.will_call("todo", {"todos": [{"id": "1", "status": "pending", "content": "a" * 9000 + "END"}]})
    model.will_say("Noted.")
    await telegram.ask("one")
    await gateway.stop()
    content = (path := gateway.home / "gateway.db").read_bytes()
    for found in re.finditer(b"aEND", content):
        zero_page(path, found.start() // PAGE + 1)
    assert "is partly overwritten" in (await gateway.cli("doctor", "--offline")).out
    assert "Part of messages is lost" in (await gateway.cli("repair")).out
    await gateway.start()
    assert await telegram.ask("two") == "echo: two"
    assert "Noted." in [each["content"] for each in model.requests[-1].messages]


@pytest.mark.slow
async def test_after_a_repair_a_turn_goes_on_if_its_record_is_whole(gateway, telegram):
    connect(path := gateway.home / "gateway.db").close()
    zero_first_page_of(path, "usage")
    await gateway.start()
    await telegram.say("one")
    await gateway.logged("gateway.db is damaged")
    await gateway.kill()
    assert "Part of usage is lost" in (await gateway.cli("repair")).out
    await gateway.start()
    assert (await telegram.next_message()).text == "echo: one"


@pytest.mark.slow
async def test_a_job_whose_record_is_lost_in_a_repair_does_not_run_again(gateway):
    gateway.write("scripts/count.sh", f"echo ran >> {gateway.folder}/job.txt")
    schedule = {"kind": "once", "run_at": datetime.now(UTC).isoformat()}
    job = {"id": "once", "schedule": schedule, "script": "count.sh", "no_agent": True}
    gateway.write("cron/jobs.json", json.dumps({"jobs": [job]}))
    await gateway.start()
    await gateway.lines("job.txt")
    await gateway.stop()
    zero_first_page_of(gateway.home / "gateway.db", "state")
    assert "job once" in (await gateway.cli("repair")).out
    (listed,) = json.loads((await gateway.cli("cron", "list", "--all", "--json")).out)
    assert listed["next_run_at"] is None


async def test_a_start_or_a_command_that_meets_damage_says_so_without_a_traceback(gateway):
    connect(path := gateway.home / "gateway.db").close()
    for table in ("inbox", "sessions"):
        zero_first_page_of(path, table)
    for ended in await asyncio.gather(gateway.cli("gateway", "run"), gateway.cli("sessions", "list")):
        assert ended.code == 78
        assert "gateway.db is damaged" in ended.err
        assert "Traceback" not in ended.err


def test_repair_keeps_every_row_that_is_not_on_a_damaged_page(tmp_path):
    whole, chance = tmp_path / "whole.db", random.Random(1)
    ids = sorted(chance.sample(range(1, 2**52), 600))
    texts = {id_: f"<{id_}>".ljust(200, "x") for id_ in ids}
    with contextlib.closing(connect(whole)) as database:
        transact(database, [("INSERT INTO outbox (id, body) VALUES (?, ?)", list(texts.items()))])
        transact(database, [state.put("t", f"{key:04}", f"[{key}]".ljust(200)) for key in range(300)])
    content = whole.read_bytes()
    pages = {number + 1: content[number * PAGE :][:PAGE] for number in range(len(content) // PAGE)}
    of_outbox = [number for number, page in pages.items() if page[0] == 13 and b"xxx" in page]
    of_state = [number for number, page in pages.items() if page[0] == 10 and b"]   " in page]
    for attempt in range(12):
        shutil.copy(whole, path := tmp_path / f"{attempt}.db")
        zeroed = [*chance.sample(of_outbox, 4), chance.choice(of_state)]
        for number in zeroed:
            zero_page(path, number)
        assert isinstance(integrity.examine(path), Damaged)
        tables = rebuild(path, tmp_path / f"{attempt}.kept")
        assert {each.table for each in tables if not each.is_whole} == {"outbox", "state"}
        assert integrity.examine(path, with_indexes=True) is None
        gone = b"".join(pages[number] for number in zeroed)
        with contextlib.closing(connect(path)) as database:
            kept = dict(database.execute("SELECT id, body FROM outbox"))
            assert kept == {id_: text for id_, text in texts.items() if b"<%d>" % id_ not in gone}
            assert state.get_all(database, "t").keys() == {
                f"{key:04}" for key in range(300) if b"[%d]" % key not in gone
            }


def test_repair_takes_a_file_that_was_cut_short_and_leaves_one_that_is_no_database(tmp_path):
    with contextlib.closing(connect(path := tmp_path / "gateway.db")) as database:
        transact(database, [("INSERT INTO outbox (id, body) VALUES (?, ?)", [(1, "kept")])])
        transact(database, [state.put("t", "large", "x" * 50_000)])
    path.write_bytes(path.read_bytes()[: -3 * PAGE])
    rebuild(path, tmp_path / "kept")
    with contextlib.closing(connect(path)) as database:
        assert database.execute("SELECT body FROM outbox").fetchall() == [("kept",)]
    zero_page(path, 1)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match="Not even the list of tables"):
        rebuild(path, tmp_path / "kept again")
    assert path.read_bytes() == before


async def test_memories_are_found_again_after_a_repair(gateway):
    with contextlib.closing(TextIndex(path := gateway.home / "memory.db")) as index, index.transaction():
        index.put("me", "cat", "The cat is called Alpha.")
    zero_first_page_of(path, "hermes_terms_data")
    assert isinstance(integrity.examine(path), Damaged)
    with contextlib.closing(Connection(path)):
        assert "memory.db open" in (await gateway.cli("repair")).err
    assert "Every row could be read" in (await gateway.cli("repair")).out
    with contextlib.closing(TextIndex(path)) as index:
        assert index.search(["me"], "alpha", 5) == [("cat", "The cat is called Alpha.")]


def test_a_damaged_search_index_is_built_again(tmp_path):
    (tmp_path / transcript_search.FILE).write_bytes(b"garbage" * 1000)
    traits_of = load_settings(Home(tmp_path)).traits_of
    with contextlib.closing(connect(tmp_path / "gateway.db")) as database:
        found = transcript_search.search(database, tmp_path, "anything", ["here"], traits_of=traits_of)
    assert found == ([], False)
    assert integrity.examine(tmp_path / transcript_search.FILE) is None


@pytest.mark.real
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("cat /dev/zero > fill 2>/dev/null", "the disk is full"),
        ("n=0; while touch $((n += 1)) 2>/dev/null; do :; done", "the disk is full"),
        ("mount -o remount,ro .", "the file system is read-only"),
        ("chown -R nobody .; as='setpriv --bounding-set -dac_override'", "you lack the permission"),
    ],
)
async def test_a_disk_that_cannot_be_written_is_named_as_the_cause(gateway, mishap, cause, has_run):
    """The home folder is a small disk that only this test's processes see, which needs root."""
    hermes = f"{sys.executable} -m hermes_gateway"
    script = f"""
        mount -t tmpfs -o size=4m,nr_inodes=64,mode=755 tmpfs .hermes && cd .hermes || exit
        {f"echo hello | {hermes} chat >/dev/null" if has_run else ""}
        {mishap}
        for command in "gateway run" "sessions list" "chat hello" "doctor --offline"; do
            $as {hermes} $command 2>&1 </dev/null; echo "$command ended with $?"
        done
    """
    process = await asyncio.create_subprocess_exec(
        *("unshare", "-m", "bash", "-c", script),
        env=gateway.environment,
        cwd=gateway.folder,
        stdout=asyncio.subprocess.PIPE,
    )
    said = (await process.communicate())[0].decode()
    assert "Traceback" not in said
    *outputs, _ = said.split(" ended with ")
    assert [cause in output for output in outputs] == [True] * 4, said
    assert "gateway run ended with 74" in said
    assert outputs[-1].count(cause) == 1
