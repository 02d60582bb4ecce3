"""What other code does to the files of an open database loses nothing."""

import asyncio
import contextlib
import gc
import itertools
import shutil
import sqlite3
import subprocess
import sys

import pytest

from hermes_gateway.config.errors import StorageError
from hermes_gateway.memory.providers.sqlite import SqliteProvider
from hermes_gateway.service.health import verdict
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import connect
from hermes_gateway.store.search.text_index import TextIndex
from hermes_gateway.store.sqlite.connection import Connection
from hermes_gateway.system.health import Faults
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow

OPEN = (
    "import sys, pathlib; from hermes_gateway.store.sqlite.connection import Connection\n"
    "path = pathlib.Path(sys.argv[1])\n"
)


def in_another_process(source, path):
    return subprocess.run([sys.executable, "-c", source, path], capture_output=True, text=True)


def read_every_file(folder):
    for path in folder.iterdir():
        path.read_bytes()


def after_a_crash(path, folder):
    """What the next start would find."""
    folder.mkdir(exist_ok=True)
    for each in path.parent.glob(f"{path.name}*"):
        shutil.copy(each, folder)
    return folder / path.name


@pytest.mark.parametrize("open_it", [connect, TextIndex])
def test_reading_the_files_does_not_let_another_program_delete_the_wal(tmp_path, open_it):
    path, wal = tmp_path / "any.db", tmp_path / "any.db-wal"
    with contextlib.closing(open_it(path)):
        before = wal.stat().st_ino
        read_every_file(tmp_path)
        look = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA user_version')"
        assert in_another_process(look, path).returncode == 0
        assert wal.stat().st_ino == before
    assert list(tmp_path.iterdir()) == [path]


def test_reading_the_files_during_a_transaction_lets_no_second_writer_or_checkpoint_in(tmp_path):
    path, checkpoint = tmp_path / "gateway.db", OPEN + "Connection(path).checkpoint(timeout=0)"
    with contextlib.closing(connect(path)) as first, contextlib.closing(connect(path)) as second:
        with first.transaction():
            read_every_file(tmp_path)
            assert "is locked by another program" in in_another_process(checkpoint, path).stderr
            with pytest.raises(StorageError, match="is locked"):
                second.checkpoint(timeout=0)
        assert in_another_process(checkpoint, path).returncode == 0


def test_processes_that_make_a_database_at_the_same_moment_all_open_it(tmp_path):
    together = OPEN + (
        "import multiprocessing, time\n"
        "forking = multiprocessing.get_context('fork')\n"
        "barrier = forking.Barrier(3, timeout=10)\n"
        "def open_each():\n"
        "    for number in range(60):\n"
        "        barrier.wait(); tick = time.time() // 0.01\n"
        "        while time.time() // 0.01 == tick: pass\n"
        "        Connection(path / str(number)).close()\n"
        "for _ in range(3): forking.Process(target=open_each).start()"
    )
    assert in_another_process(together, tmp_path).stderr == ""


def test_a_forked_child_does_not_keep_the_locks_of_a_process_that_died_writing(tmp_path):
    dies = OPEN + (
        "import os; (connection := Connection(path)).lock_for_writing()\n"
        "if not os.fork(): print('alive', flush=True); sys.stdin.read()\n"
        "os._exit(0)"
    )
    path, pipe = tmp_path / "gateway.db", subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", dies, path], stdin=pipe, stdout=pipe) as parent:
        assert parent.stdout.readline() == b"alive\n"
        parent.wait()
        with contextlib.closing(Connection(path)) as connection:
            assert connection.checkpoint(timeout=0)


@pytest.mark.parametrize("endings", [["-wal"], ["-shm"], ["-wal", "-shm"]])
async def test_a_commit_is_durable_although_the_wal_was_deleted(tmp_path, endings):
    database = Database(path := tmp_path / "home" / "gateway.db", Faults())
    reader = database.reader
    for number in range(3):
        await database.commit(state.put("t", f"before {number}", 1))
        for ending in endings:
            path.with_name(path.name + ending).unlink()
        await database.commit(state.put("t", f"after {number}", 1))
        await database.commit(state.put("t", f"later {number}", 1))
    with contextlib.closing(connect(after_a_crash(path, tmp_path / "copy"))) as found:
        assert len(state.get_all(found, "t")) == len(state.get_all(reader, "t")) == 9
    await database.close()


async def test_two_processes_that_lose_their_wal_both_keep_every_write(tmp_path):
    other = (
        "import asyncio, pathlib, sys\n"
        "from hermes_gateway.system.health import Faults\n"
        "from hermes_gateway.store import database, state\n"
        "async def main():\n"
        "    it = database.Database(pathlib.Path(sys.argv[1]), Faults())\n"
        "    for number in range(300):\n"
        "        await it.commit(state.put('theirs', str(number), 1))\n"
        "        await asyncio.sleep(0.001)\n"
        "    await it.close()\n"
        "asyncio.run(main())"
    )
    database = Database(path := tmp_path / "gateway.db", Faults())
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", other, path)
    await until(lambda: state.get(database.reader, "theirs", "0"))
    for number in range(100):
        if number % 20 == 0:
            (tmp_path / "gateway.db-wal").unlink()
        await database.commit(state.put("ours", str(number), 1))
    assert await process.wait() == 0
    await database.close()
    with contextlib.closing(connect(path)) as found:
        assert found.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert [len(state.get_all(found, owner)) for owner in ("ours", "theirs")] == [100, 300]


async def test_memories_do_not_rest_in_the_wal(tmp_path):
    provider = SqliteProvider(path := tmp_path / "home" / "memory.db")
    for key in ("cat", "dog"):
        await provider.store("me", key, f"The {key} has a name.")
        path.with_name("memory.db-wal").unlink()
        with contextlib.closing(TextIndex(after_a_crash(path, tmp_path / key))) as found:
            assert found.get("me", key)
    assert len(await provider.search("me", "name", 5)) == 2
    await provider.close()


async def test_an_idle_memory_lets_go_of_a_deleted_wal_so_that_others_can_open_the_file(tmp_path):
    provider = SqliteProvider(path := tmp_path / "memory.db")
    await provider.store("me", "cat", "The cat has a name.")
    path.with_name("memory.db-wal").unlink()
    other = await asyncio.to_thread(in_another_process, OPEN + "Connection(path, timeout=10)", path)
    assert other.stderr == ""
    assert await provider.retrieve("me", "cat")
    await provider.close()


async def test_code_that_blocks_the_loop_during_a_sync_keeps_no_other_writer_waiting(tmp_path):
    database = Database(path := tmp_path / "gateway.db", Faults())
    done = database.commit(state.put("t", "first", 1))
    await asyncio.sleep(0)
    with contextlib.closing(connect(path)) as other:
        assert other.checkpoint(timeout=5)
        assert state.get(other, "t", "first") == 1
    await done
    await database.close()


async def test_a_gateway_saves_a_deleted_wal_and_acknowledges_nothing_until_it_can(gateway, telegram, model):
    async def problems():
        return verdict.problems(await gateway.status())

    path, wal = gateway.home / "gateway.db", gateway.home / "gateway.db-wal"
    await gateway.start()
    await telegram.ask("one")
    wal.unlink()
    await gateway.logged("What it held is saved")

    await telegram.ask("two")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as long_read:
        long_read.execute("BEGIN")
        long_read.execute("SELECT * FROM messages").fetchall()
        wal.unlink()
        await telegram.say("three")
        assert "write-ahead log" in (await until(problems))["database"]
        assert telegram.updates.pending
    assert (await telegram.next_message()).text == "echo: three"
    assert await problems() == {}

    await gateway.kill()
    await gateway.start()
    await telegram.say("four")
    await until(lambda: "echo: four" in telegram.texts())
    assert model.requests[-1].messages[1]["content"] == "echo: one"
    assert len(model.requests[-1].messages) == 7


async def test_a_database_that_is_replaced_under_a_gateway_is_left_whole(gateway, telegram):
    async def problems():
        return verdict.problems(await gateway.status())

    connect(older := gateway.folder / "older.db").close()
    await gateway.start()
    await telegram.ask("one")
    older.replace(gateway.home / "gateway.db")
    await telegram.say("two")
    assert "was deleted or replaced" in (await until(problems))["database"]
    assert telegram.updates.pending
    await gateway.stop()
    await gateway.start()
    assert (await telegram.next_message()).text == "echo: two"
    assert await problems() == {}


@pytest.mark.parametrize("action", ["open", "close"])
def test_the_collector_may_close_a_forgotten_connection_at_any_moment(tmp_path, action):
    """The collector is run before each line in turn that opening or closing another connection runs."""
    path, lines_left = tmp_path / "any.db", 0

    def collect_when_due(frame, event, _):
        nonlocal lines_left
        if frame.f_code.co_filename != sys.modules[Connection.__module__].__file__:
            return None
        lines_left -= 1
        if lines_left == 0:
            gc.collect(0)
        return collect_when_due

    gc.disable()
    try:
        for line in itertools.count(1):
            cycle = [Connection(path)]
            cycle.append(cycle)
            other = Connection(path) if action == "close" else None
            del cycle
            lines_left = line
            sys.settrace(collect_when_due)
            try:
                other.close() if other else (other := Connection(path))
            finally:
                sys.settrace(None)
            with contextlib.closing(Connection(path)) as writer, writer.transaction():
                writer.execute(f"PRAGMA user_version = {line}")
            other.close()
            gc.collect(0)
            # SQLite removes it when the last connection has closed and no lock is left.
            assert not path.with_name("any.db-wal").exists()
            if lines_left > 0:
                break
    finally:
        gc.enable()
    assert line > 10
