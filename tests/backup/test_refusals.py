"""A restore that cannot be done changes nothing, and one that is interrupted can be finished."""

import contextlib
import errno
import itertools
import json
import os
import random
import shutil
import sqlite3
import zipfile
from types import SimpleNamespace

import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home


def refusal(machine, *arguments):
    before = machine.files(), (machine.home / "gateway.db").read_bytes()
    result = machine.run("restore", *arguments)
    assert result.exit_code == 1
    assert (machine.files(), (machine.home / "gateway.db").read_bytes()) == before
    return result.stderr


def with_manifest(archive, change):
    changed = archive.with_name("changed.zip")
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(changed, "w") as target:
        manifest = json.loads(source.read("hermes-backup.json"))
        change(manifest)
        members = {name: source.read(name) for name in source.namelist()}
        members = {f"home/{entry['path']}": b"planted" for entry in manifest["entries"]} | members
        members |= {"databases/../x": b"planted", "hermes-backup.json": json.dumps(manifest)}
        for name, content in members.items():
            target.writestr(name, content)
    return changed


def test_a_home_with_data_is_replaced_only_by_force_and_is_kept(old):
    archive = old.back_up()
    backed_up = old.files()
    old.write("memories/MEMORY.md", "The cat is called Bravo.")
    old.write("hooks/later/handler.py")
    later = old.files()
    assert "--force" in refusal(old, archive)

    said = old.restore(archive, "--force")
    (kept,) = (old.home / "backups").iterdir()
    assert f"kept in {kept}" in said
    assert (old.files(), old.files(kept), (kept / "gateway.db").exists()) == (backed_up, later, True)


def test_an_archive_that_is_cut_or_has_a_changed_byte_is_refused_or_restores_the_same(old, machines):
    whole, dice = old.back_up().read_bytes(), random.Random(7)
    broken, expected, refused = old.folder / "broken.zip", old.files(), 0
    for size in (0, 10, len(whole) // 2, len(whole) - 1):
        broken.write_bytes(whole[:size])
        assert "damaged, cut short" in refusal(old, broken, "--force")
    for number in range(80):
        at = dice.randrange(len(whole)) if number % 2 else len(whole) - dice.randrange(1, 400)
        broken.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << dice.randrange(8)]) + whole[at + 1 :])
        new = machines(f"new{number}")
        if (result := new.run("restore", broken)).exit_code:
            assert ("damaged" in result.stderr, new.files()) == (True, {})
            refused += 1
        else:
            assert new.files() == expected
    assert refused > 40


@pytest.mark.parametrize(
    "entries",
    [
        [{"path": "../outside", "kind": "file"}],
        [{"path": "memories/../../outside", "kind": "file"}],
        [{"path": "{folder}/outside", "kind": "file"}],
        [{"path": "out", "kind": "link", "link": "{folder}"}, {"path": "out/outside", "kind": "file"}],
        [{"path": "x", "kind": "link", "link": "{folder}/outside"}, {"path": "x", "kind": "file"}],
        [{"path": "backups", "kind": "link", "link": "{folder}"}],
        [{"path": "cache/bin", "kind": "folder"}],
    ],
)
def test_a_path_that_leads_outside_is_refused(old, entries):
    added = json.loads(json.dumps(entries).replace("{folder}", str(old.folder)))
    archive = with_manifest(old.back_up(), lambda manifest: manifest["entries"].extend(added))
    assert "may not write" in refusal(old, archive, "--force")
    assert os.listdir(old.folder) == [".hermes"]


def test_other_things_than_a_backup_of_this_version_are_refused(old):
    archive = old.back_up()
    assert "Upgrade it" in refusal(old, with_manifest(archive, lambda it: it.update(format=2)), "--force")
    assert "may not write" in refusal(old, with_manifest(archive, lambda it: it.update(databases=["../x"])))
    assert "There is no" in refusal(old, old.folder / "missing.zip")
    assert "holds no gateway.db" in refusal(old, archive.parent)
    with zipfile.ZipFile(foreign := old.folder / "agent.zip", "w") as file:
        file.writestr("config.yaml", "")
    assert "hermes migrate" in refusal(old, foreign)

    copy = old.write("../folder/gateway.db", (old.home / "gateway.db").read_bytes())
    with contextlib.closing(sqlite3.connect(copy)) as connection:
        connection.execute("PRAGMA user_version = 999")
    assert "format 999" in refusal(old, copy.parent, "--force")
    for size in (20_000, 0):
        os.truncate(copy, size)
        assert "is damaged" in refusal(old, copy.parent, "--force")


def test_a_restore_that_would_fill_the_disk_does_not_begin(old, monkeypatch):
    archive = old.back_up()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "Free some space" in refusal(old, archive, "--force")


def test_a_file_that_cannot_be_moved_puts_all_others_back(old, monkeypatch):
    archive, rename = old.back_up(), os.rename
    old.write(".env", "LATER=1")

    def refuse_the_mount_point(source, target):
        if str(source) == str(old.home / "memories"):
            raise OSError(errno.EBUSY, "Device or resource busy", source)
        rename(source, target)

    monkeypatch.setattr(os, "rename", refuse_the_mount_point)
    assert "memories cannot be replaced" in refusal(old, archive, "--force")


def test_a_restore_that_is_interrupted_at_any_move_is_finished_by_the_next(old, machines, monkeypatch):
    class Killed(BaseException):
        pass

    old.write("workspace/site/node_modules/a.js")
    archive, expected, rename = old.back_up(), old.files(), os.rename
    old.write("memories/MEMORY.md", "The cat is called Bravo.")
    old.write("BOOT.md")

    def rename_until_killed(source, target):
        if machine.home.joinpath(".restoring/plan.json").exists() and next(count) == moves:
            raise Killed
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_until_killed)
    for moves in itertools.count():
        machine, count = machines(f"copy{moves}"), itertools.count()
        shutil.copytree(old.home, machine.home)
        with contextlib.suppress(Killed):
            machine.restore(archive, "--force")
            break
        with pytest.raises(ConfigError, match="hermes restore"):
            Home(machine.home).require_no_pending_restore()
        assert "Restored" in machine.restore(archive, "--force")
        (kept,) = (machine.home / "backups").iterdir()
        assert machine.files() == expected
        assert {name for name in old.files() if "node_modules" not in name} == set(machine.files(kept))
        assert "Bravo" in (kept / "memories/MEMORY.md").read_text()
    assert moves > 10
