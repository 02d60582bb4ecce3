"""What a backup holds, what it says it left out, and how each kind of file comes back."""

import contextlib
import errno
import fcntl
import os
import random
import shutil
import sqlite3
import zipfile

import pytest

from hermes_gateway.service.backup.archive import ArchiveWriter
from hermes_gateway.store.schema import connect


def database(path, word):
    """Left open, so that the word is only in the write-ahead log."""
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS words (word)")
    connection.execute("INSERT INTO words VALUES (?)", (word,))
    return connection


def words(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return [word for (word,) in connection.execute("SELECT word FROM words")]


def test_files_come_back_with_their_names_modes_and_times(old, new):
    script = old.write("scripts/report.sh", "echo hi", 0o750)
    os.utime(script, (86400, 86400))
    old.write("workspace/photo.jpg", random.Random(1).randbytes(1_200_000))
    old.write("workspace/数据/a b\n\\.txt", "", 0o400)
    old.write(os.fsdecode(b"workspace/caf\xe9.txt"))
    old.write("workspace/project/.git/HEAD")
    old.write("workspace/notes.db-old")
    old.write("hooks/js/node_modules/left-pad/index.js")
    old.link("workspace/latest", "photo.jpg")
    old.link("workspace/broken", "/no/such/place")
    (old.home / "skills/empty").mkdir(parents=True)

    archive = old.back_up()
    assert (archive.stat().st_mode & 0o777, old.said) == (0o600, "")
    assert "Unfinished work: none." in new.restore(archive)
    assert new.files() == old.files()
    assert (new.home / "scripts/report.sh").stat().st_mtime == 86400
    assert (new.home / "gateway.db").stat().st_mode & 0o777 == 0o600


def test_what_is_left_out_is_named_and_outlasts_a_restore_in_place(old):
    left_out = {
        "logs": "logs/gateway.log",
        "cache": "cache/images/a.png",
        "hermes-agent": "hermes-agent/run_agent.py",
        "profiles": "profiles/work/config.yaml",
        "backups": "backups/20270102-093000/gateway.db",
        "workspace/site/node_modules": "workspace/site/node_modules/a/index.js",
        "hooks/ocr/.venv": "hooks/ocr/.venv/pyvenv.cfg",
        "workspace/target": "workspace/target/CACHEDIR.TAG",
        "workspace/hermes-backup-1.zip": "workspace/hermes-backup-1.zip",
    }
    for path in (*left_out.values(), "search.db", "gateway.db-damaged-1", "hooks/ocr/__pycache__/a.pyc"):
        old.write(path)
    os.mkfifo(old.home / "workspace/pipe")
    old.write("config.yaml", f"terminal: {{cwd: {old.folder}/projects}}\nmemory: {{provider: redis}}")

    archive = old.back_up()
    for name in (*left_out, "search.db", "workspace/pipe", f"{old.folder}/projects", "memory provider redis"):
        assert f" {name}:" in old.said or f" {name}," in old.said
    assert set(zipfile.ZipFile(archive).namelist()) == {
        *("home/.env", "home/config.yaml", "home/memories/MEMORY.md"),
        *("databases/gateway.db", "hermes-backup.json"),
    }
    old.restore(archive, "--force")
    assert [path for path in left_out.values() if not (old.home / path).exists()] == []
    assert not (old.home / "search.db").exists()


def test_a_plugins_open_database_is_copied_with_its_newest_writes(old, new):
    old.write("plugins/todo/broken.db", b"SQLite format 3\0 and then nothing of the kind" * 100)
    with contextlib.closing(database(old.home / "plugins/todo/items", "milk")):
        new.restore(old.back_up())
    assert sorted(os.listdir(new.home / "plugins/todo")) == ["broken.db", "items"]
    assert words(new.home / "plugins/todo/items") == ["milk"]
    assert new.files()["plugins/todo/broken.db"] == old.files()["plugins/todo/broken.db"]


@pytest.mark.slow
def test_a_database_that_stays_locked_is_named_and_fails_the_command(old):
    with contextlib.closing(sqlite3.connect(old.home / "todo.db", isolation_level=None)) as connection:
        connection.executescript("CREATE TABLE a (b); BEGIN EXCLUSIVE")
        result = old.run("backup")
    assert result.exit_code == 1
    assert "todo.db: it cannot be read (another program keeps this database locked)" in result.stderr


@pytest.mark.parametrize("how", ["setting", "link", "linked folder"])
def test_a_memory_database_outside_the_home_goes_back_there(old, how):
    outside = old.folder / "data/memory.db"
    database(outside, "first").close()
    if how == "link":
        old.link("memory.db", "../data/memory.db")
    else:
        old.link("data", outside.parent)
        path = "~/data/memory.db" if how == "setting" else "data/memory.db"
        old.write("config.yaml", f"memory: {{sqlite: {{path: {path}}}}}")
    archive = old.back_up()
    database(outside, "second").close()
    shutil.rmtree(old.home)

    assert f"This would replace {outside}" in old.run("restore", archive).stderr
    said = old.restore(archive, "--force")
    (kept,) = outside.parent.glob("before-restore-*")
    assert f"kept in {kept}" in said
    assert (words(outside), words(kept / "memory.db")) == (["first"], ["first", "second"])


def test_a_memory_database_whose_place_is_gone_goes_to_the_home_folder(old, new):
    database(old.folder / "data/m.db", "first").close()
    old.write("config.yaml", f"memory: {{sqlite: {{path: {old.folder}/data/m.db}}}}")
    archive = old.back_up()
    shutil.rmtree(old.folder)
    old.folder.touch()
    assert "hermes config set memory.sqlite.path memory.db" in new.restore(archive)
    assert words(new.home / "memory.db") == ["first"]


def test_linked_settings_and_hooks_come_back_as_links_or_else_as_copies(old, new):
    config = old.write("../dotfiles/config.yaml", "timezone: Asia/Tokyo\n")
    handler = old.write("../src/audit/handler.py", "version = 1")
    old.write("../src/shared.py", "shared = 1")
    old.link("../src/audit/shared.py", "../shared.py")
    old.link("../src/audit/itself", ".")
    old.link("../src/audit/everything", old.folder)
    (old.home / "config.yaml").unlink()
    old.link("config.yaml", "../dotfiles/config.yaml")
    old.link("hooks/audit", handler.parent)
    old.link("scripts/notes", old.home / "memories")
    old.link("workspace/src", old.folder / "src")
    archive = old.back_up()
    assert "only the link to it, workspace/src, is in the backup" in old.said

    handler.write_text("version = 2")
    assert f"hooks/audit was a link to {handler.parent.resolve()}, which has changed" in old.restore(
        archive, "--force"
    )
    assert os.readlink(old.home / "config.yaml") == "../dotfiles/config.yaml"
    assert (old.home / "hooks/audit/handler.py").read_text() == "version = 1"
    assert handler.read_text() == "version = 2"

    expected = config.read_text()
    shutil.rmtree(old.folder)
    assert "config.yaml was a link" in new.restore(archive)
    assert (new.home / "config.yaml").read_text() == expected
    assert (new.home / "hooks/audit/itself/shared.py").read_text() == "shared = 1"
    assert (new.home / "scripts/notes").resolve() == new.home / "memories"


def test_files_that_vanish_shrink_or_cannot_be_read_do_not_spoil_the_rest(old, new, monkeypatch):
    vanishing, shrinking = old.write("workspace/b"), old.write("workspace/c", "long" * 1000)
    old.write("workspace/a")
    old.write("workspace/secret")
    add, real_open = ArchiveWriter.add, os.open

    def add_while_files_change(writer, member, *rest):
        if member == "home/workspace/b":
            vanishing.unlink(missing_ok=True)
        if member == "home/workspace/c":
            shrinking.write_text("short")
        add(writer, member, *rest)

    def refuse_secrets(path, *rest, **options):
        if str(path).endswith("secret"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *rest, **options)

    monkeypatch.setattr(ArchiveWriter, "add", add_while_files_change)
    monkeypatch.setattr(os, "open", refuse_secrets)
    archive = old.back_up()
    assert old.said == "Left out workspace/secret: it cannot be read (Permission denied).\n"
    assert old.said in new.restore(archive)
    assert {path.name: path.read_text() for path in (new.home / "workspace").iterdir()} == {
        "a": "text",
        "c": "short",
    }

    old.write("hooks/secret")
    result = old.run("backup")
    assert (result.exit_code, os.path.exists(result.stdout.strip())) == (1, True)


def test_a_backup_neither_migrates_the_database_nor_needs_settings_that_load(old):
    old.write("config.yaml", "model: [unclosed")
    with contextlib.closing(connect(old.home / "gateway.db")) as connection:
        connection.executescript("ALTER TABLE events DROP COLUMN thread_id; PRAGMA user_version = 7")
    archive = old.back_up()
    assert "config.yaml:1" in old.said
    zipfile.ZipFile(archive).extract("databases/gateway.db", old.folder)
    for path in (old.home / "gateway.db", old.folder / "databases/gateway.db"):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            assert connection.execute("PRAGMA user_version").fetchone() == (7,)


def test_a_home_whose_database_was_never_set_up_comes_back(old, new):
    os.truncate(old.home / "gateway.db", 0)
    new.restore(old.back_up())
    assert new.files() == old.files()


def test_a_damaged_database_makes_no_backup(old):
    with (old.home / "gateway.db").open("r+b") as file:
        file.seek(3 * 4096)
        file.write(b"\xff" * 4096)
    result = old.run("backup")
    assert (result.exit_code, result.stdout, os.listdir(old.home / "backups")) == (1, "", [])
    assert "gateway.db is damaged" in result.stderr


def test_backups_in_one_second_get_names_of_their_own_and_clear_away_abandoned_drafts(old):
    old.write("backups/.hermes-backup-dead.partial")
    old.write("backups/.hermes-backup-dead.partial.db")
    with old.write("backups/.hermes-backup-busy.partial").open("r+b") as busy:
        fcntl.flock(busy, fcntl.LOCK_EX)
        names = {os.path.basename(old.run("backup").stdout.strip()) for _ in range(3)}
    assert len(names) == 3
    assert set(os.listdir(old.home / "backups")) == {*names, ".hermes-backup-busy.partial"}
