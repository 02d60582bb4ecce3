"""What the guard keeps on disk, in a folder of the home that no command can write to.

Each process that runs confined commands has a folder there, which it keeps locked. In that lies a record for
each running command, so a record in a folder that is not locked belongs to a command that was never swept.
"""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hermes_gateway.config.files.atomic import write_atomically
from hermes_gateway.tools.policy.path_rule import entries
from hermes_gateway.tools.sandbox.git.disk import lasting_identity
from hermes_gateway.tools.sandbox.git.repository import Surroundings

OPEN = ".open"


def records_folder(home: str) -> str:
    return f"{home}/git-guard"


@dataclass
class Baseline:
    """What was the person's when a confined command began, or has proved to be since."""

    around: Surroundings
    #: The keys of findings.
    accepted: set[str]
    #: The identities of the repositories that no confined command made.
    persons: set[str]
    #: The identity of each path that the command sees read-only. A path that is replaced loses its mount.
    read_only: dict[str, str]

    def encode(self) -> bytes:
        return json.dumps([self.around, sorted(self.accepted), sorted(self.persons), self.read_only]).encode()

    @classmethod
    def decode(cls, stored: Any) -> "Baseline":
        (folders, user_home, files, scratch), accepted, persons, read_only = stored
        around = Surroundings(tuple(folders), user_home, tuple(files), scratch)
        return cls(around, set(accepted), set(persons), read_only)


def sandbox_repositories(home: str) -> dict[str, str]:
    """Return the repositories that confined commands made: each one's last known path, by its identity."""
    return dict(_load(f"{records_folder(home)}/repositories.json") or {})


class Records:
    """One process's access to the records. Its methods block, and one thread may use it at a time."""

    def __init__(self, home: str) -> None:
        self._home, self._top = home, records_folder(home)
        os.makedirs(self._top, 0o700, exist_ok=True)
        with _locked(self._top):
            made = f"{self._top}/{os.urandom(6).hex()}"
            os.mkdir(made)
            # A copy of the folder, such as a restored backup, has another identity than its name says.
            self.folder = f"{self._top}/{lasting_identity(made)}"
            os.rename(made, self.folder)
            self._lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._stored: dict[str, bytes] = {}

    def save(self, name: str, baseline: Baseline) -> None:
        if (content := baseline.encode()) == self._stored.get(name):
            return
        # Most commands have the baseline of the one before, whose file has been synced already.
        if content == self._stored.get("spare"):
            os.rename(f"{self.folder}/spare", f"{self.folder}/{name}{OPEN}")
            del self._stored["spare"]
        else:
            write_atomically(f"{self.folder}/{name}{OPEN}", content, 0o600)
        self._stored[name] = content

    def discard(self, name: str) -> None:
        os.rename(f"{self.folder}/{name}{OPEN}", f"{self.folder}/spare")
        self._stored["spare"] = self._stored.pop(name)

    @contextlib.contextmanager
    def abandoned(self) -> Iterator[list[Baseline]]:
        """Give the baselines that dead processes left, and delete them if the block raises nothing."""
        with _locked(self._top):
            dead = [each for each in entries(self._top) if each.is_dir() and not _is_locked(each.path)]
            genuine = [each.path for each in dead if each.name == lasting_identity(each.path)]
            paths = [each.path for folder in genuine for each in entries(folder) if each.name.endswith(OPEN)]
            yield [Baseline.decode(stored) for stored in map(_load, paths) if stored]
            for each in dead:
                shutil.rmtree(each.path)

    def note_repositories(self, made: dict[str, str]) -> None:
        """Add to `sandbox_repositories`, and forget those that are gone."""
        if made.items() <= sandbox_repositories(self._home).items():
            return
        with open(f"{self._top}/repositories.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            known = sandbox_repositories(self._home)
            kept = {identity: path for identity, path in known.items() if lasting_identity(path) == identity}
            write_atomically(f"{self._top}/repositories.json", json.dumps(kept | made).encode(), 0o600)

    def close(self) -> None:
        if self._stored.keys() <= {"spare"}:
            shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)


def _load(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (FileNotFoundError, ValueError):
        return None


@contextlib.contextmanager
def _locked(folder: str, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


def _is_locked(folder: str) -> bool:
    try:
        with _locked(folder, fcntl.LOCK_NB):
            return False
    except (BlockingIOError, FileNotFoundError):
        return True
