"""`hermes backup` and `hermes restore` in the test's own process, on a home in which no gateway runs."""

import os

import pytest
from click.testing import CliRunner

from hermes_gateway.cli.data import backup as commands
from hermes_gateway.service.backup import restore
from hermes_gateway.store.schema import connect


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / ".hermes"

    def write(self, name, content="text", mode=0o644):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        return path

    def link(self, name, target):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).symlink_to(target)

    def run(self, command, *arguments):
        environment = {"HOME": str(self.folder), "HERMES_HOME": str(self.home)}
        return CliRunner().invoke(
            getattr(commands, command), list(map(str, arguments)), env=environment, catch_exceptions=False
        )

    def back_up(self):
        result = self.run("backup", self.folder.parent / "archives")
        assert result.exit_code == 0, result.output
        self.said = result.stderr
        return self.folder / result.stdout.removesuffix("\n")

    def restore(self, *arguments):
        result = self.run("restore", *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    def files(self, top=None):
        """All but backups/ and the content of gateway.db, which a restore changes."""
        top, found = top or self.home, {}
        for path in top.rglob("*"):
            name = str(path.relative_to(top))
            if not name.startswith(("backups", "gateway.db")):
                is_link = path.is_symlink()
                content = os.readlink(path) if is_link else path.is_dir() or path.read_bytes()
                found[name] = content, path.lstat().st_mode
        return found


@pytest.fixture
def machines(tmp_path, monkeypatch):
    # The lock would last as long as this process, and a sync waits for all that other tests have written.
    monkeypatch.setattr(restore, "hold_lock", lambda home: home.root.mkdir(parents=True, exist_ok=True))
    monkeypatch.setattr(os, "sync", lambda: None)
    return lambda name: Machine(tmp_path / name)


@pytest.fixture
def old(machines):
    machine = machines("old")
    machine.write("config.yaml", "timezone: UTC\n")
    machine.write(".env", "SOME_TOKEN=abcdefgh\n", 0o600)
    machine.write("memories/MEMORY.md", "The cat is called Alpha.")
    connect(machine.home / "gateway.db").close()
    return machine


@pytest.fixture
def new(machines):
    return machines("new")
