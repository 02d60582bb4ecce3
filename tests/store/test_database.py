import asyncio
import contextlib
import resource
import sqlite3

import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import connect
from hermes_gateway.system.health import Faults
from hermes_gateway.testing.waiting import until


async def test_a_bad_transaction_fails_alone_and_a_cancelled_one_still_lands(tmp_path):
    database = Database(tmp_path / "gateway.db", Faults())
    first = asyncio.ensure_future(asyncio.wait_for(database.commit(state.put("t", "a", 1)), 0))
    bad = database.commit(state.put("t", "b", 2), ("INSERT INTO state VALUES (?, NULL, NULL)", [("t",)]))
    await database.commit(state.put("t", "c", 3))
    with pytest.raises(sqlite3.IntegrityError):
        await bad
    await asyncio.gather(first, return_exceptions=True)
    assert state.get_all(database.reader, "t") == {"a": 1, "c": 3}
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    await database.close()


def test_a_newer_or_damaged_database_is_refused_untouched(tmp_path):
    path = tmp_path / "gateway.db"
    with contextlib.closing(connect(path)) as connection:
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)
        connection.execute("PRAGMA user_version = 999")
    with pytest.raises(ConfigError, match="has format 999"):
        connect(path)
    (other := tmp_path / "other.db").write_text("not a database" * 100)
    with pytest.raises(ConfigError, match="Restore a backup"):
        connect(other)
    assert other.read_text() == "not a database" * 100


async def test_a_locked_database_stops_acknowledging_and_recovers(gateway, telegram):
    async def faults():
        return (await gateway.status())["faults"]

    await gateway.start()
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await telegram.say("hello")
        assert "locked" in (await until(faults))["database"]["text"]
        assert telegram.updates.pending
        assert not telegram.shown
    assert (await telegram.next_message()).text == "echo: hello"
    assert await faults() == {}


async def test_a_full_disk_stops_acknowledging_and_recovers(gateway, telegram):
    async def faults():
        return (await gateway.status())["faults"]

    await gateway.start()
    await telegram.ask("before")
    size, unlimited = (gateway.home / "gateway.db-wal").stat().st_size, resource.RLIM_INFINITY
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (size, unlimited))
    await telegram.say("during")
    assert "cannot be written" in (await until(faults))["database"]["text"]
    assert telegram.updates.pending
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert (await telegram.next_message()).text == "echo: during"
    await gateway.kill()
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        assert database.execute("SELECT count(*) FROM messages").fetchone() == (4,)
