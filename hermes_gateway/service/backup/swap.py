"""Putting restored files in place, so that an interruption at any moment can be finished later.

The plan is on disk before the first file moves, and each of its steps can be run twice. No gateway
starts while a plan exists. Nothing is deleted: what is replaced is moved aside.
"""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from hermes_gateway.config.files.edit import replace_file
from hermes_gateway.config.paths import Home
from hermes_gateway.service.backup import mounts
from hermes_gateway.service.backup.archive import BackupError

#: A database's write-ahead log goes where the database goes. SQLite would apply it to the new one.
_COMPANIONS = ("", "-wal", "-shm", "-journal")


class Step(Struct):
    """One file or folder to replace."""

    place: str
    #: Where the present file or folder is moved to.
    aside: str
    #: The path of its replacement, or an empty string if it is only moved aside.
    staged: str = ""
    is_database: bool = False


class Plan(Struct):
    """All that is left to do once a backup has been unpacked and checked."""

    source: str
    steps: list[Step]
    #: Paths that the backup left out. They move from the replaced folders into the restored ones.
    carried_over: list[str]
    #: Where the replaced files of the home folder end up.
    kept: str
    #: What the operator is told at the end.
    report: list[str]


def staging_folder(home: Home) -> Path:
    return home.restore_plan.parent


def replaced_folder(home: Home) -> Path:
    return staging_folder(home) / "replaced"


def carry_out(home: Home, plan: Plan) -> None:
    """Save the plan and run it. If a file cannot be moved, those that have been are moved back."""
    # One call syncs all the unpacked files, of which there may be too many to sync one by one.
    os.sync()
    moves: list[tuple[str, str]] = []
    try:
        replace_file(home.restore_plan, json.dumps(msgspec.to_builtins(plan)))
        _swap(plan, moves)
    except OSError as error:
        for source, target in reversed(moves):
            mounts.move(target, source)
        home.restore_plan.unlink(missing_ok=True)
        raise BackupError(
            f"{error.filename} cannot be replaced ({error.strerror}), so nothing was restored. "
            "Make it writable, or unmount it if it is a mount point."
        ) from None
    _finish(home, plan)


def resume(home: Home) -> Plan:
    """Finish an interrupted restore, which needs its archive no longer."""
    plan = msgspec.convert(json.loads(home.restore_plan.read_bytes()), Plan)
    _swap(plan, [])
    _finish(home, plan)
    return plan


def _swap(plan: Plan, moves: list[tuple[str, str]]) -> None:
    def move(source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
        mounts.move(source, target)
        moves.append((source, target))

    for step in plan.steps:
        if step.staged and not os.path.lexists(step.staged):
            continue
        for suffix in _COMPANIONS if step.is_database else ("",):
            if os.path.lexists(step.place + suffix):
                # After an interruption, another command may have made the file anew.
                move(step.place + suffix, str(unused(Path(step.aside + suffix))))
        if step.staged:
            move(step.staged, step.place)


def _finish(home: Home, plan: Plan) -> None:
    replaced = replaced_folder(home)
    for path in plan.carried_over:
        old, new = replaced / path, home.root / path
        if _is_inside(replaced, path) and _is_inside(home.root, path) and not os.path.lexists(new):
            with contextlib.suppress(OSError):  # It is gone, or it stays with the replaced files.
                mounts.move(old, new)
    if replaced.exists():
        kept = Path(plan.kept)
        kept.parent.mkdir(mode=0o700, exist_ok=True)
        # This copies if backups/ is on another disk.
        shutil.move(replaced, unused(kept))
    os.sync()
    home.restore_plan.unlink()
    shutil.rmtree(staging_folder(home))
    sync_folder(home.root)


def _is_inside(folder: Path, path: str) -> bool:
    return (folder / path).parent.resolve().is_relative_to(folder.resolve())


def unused(stem: Path, suffix: str = "") -> Path:
    """Return the path itself if nothing has it, or else the path with a number added."""
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(path for each in numbers if not os.path.lexists(path := Path(f"{stem}{each}{suffix}")))


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
