"""Writing a backup of a home folder, whether or not its gateway runs."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from hermes_gateway import __version__
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.backup.archive import (
    FORMAT,
    ArchiveWriter,
    BackupError,
    LeftOut,
    Manifest,
    Unreadable,
)
from hermes_gateway.service.backup.contents import Found, HomeWalker, is_untouched
from hermes_gateway.service.backup.swap import sync_folder, unused
from hermes_gateway.store.search import transcript_search
from hermes_gateway.store.sqlite import snapshot


def back_up(home: Home, folder: Path) -> tuple[Path, Manifest]:
    """Write a new archive in `folder`. It gets its name only once it is whole and on disk."""
    home.require_no_pending_restore()
    if not home.root.is_dir() or all(map(is_untouched, os.listdir(home.root))):
        raise BackupError(f"There is nothing to back up in {home.root}.")
    profile = "" if home.profile in ("default", "custom") else f"{home.profile}-"
    name = f"hermes-backup-{profile}{time.strftime('%Y%m%d-%H%M%S')}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _draft(folder) as (draft, file):
        writer = ArchiveWriter(file)
        try:
            manifest = _fill(writer, home, folder, scratch=Path(f"{draft}.db"))
            writer.finish(manifest)
        finally:
            writer.abandon()
        file.flush()
        os.fsync(file.fileno())
        draft.rename(archive := unused(folder / name, ".zip"))
    sync_folder(folder)
    return archive, manifest


@contextlib.contextmanager
def _draft(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Yield a private file for the archive. Its lock lets a later backup tell if it was abandoned."""
    for other in folder.glob(".hermes-backup-*.partial"):
        with contextlib.suppress(OSError), other.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_draft(other)
    draft = folder / f".hermes-backup-{os.urandom(6).hex()}.partial"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as new:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(new, fcntl.LOCK_EX)
            yield draft, new
    finally:
        _remove_draft(draft)


def _remove_draft(draft: Path) -> None:
    for each in draft.parent.glob(f"{draft.name}*"):
        each.unlink(missing_ok=True)


def _fill(writer: ArchiveWriter, home: Home, folder: Path, scratch: Path) -> Manifest:
    memory, elsewhere = _outside_data(home)
    index = home.root / transcript_search.FILE
    walker = HomeWalker(home.root, [home.database, memory, index], folder)
    manifest = Manifest(
        format=FORMAT,
        version=__version__,
        created_at=time.time(),
        home=str(home.root),
        databases=[],
        entries=[],
        left_out=walker.left_out,
    )
    # In this order: a write to memory waits in gateway.db until it has arrived, so one of the copies has it.
    for name, source in (("gateway.db", home.database), ("memory.db", memory)):
        if source.exists():
            snapshot.copy_own(source, scratch)
            writer.add(f"databases/{name}", scratch, 0o600, manifest.created_at)
            manifest.databases.append(name)
    for found in walker.walk():
        try:
            if found.entry.kind == "file":
                _add_file(writer, found, scratch)
            manifest.entries.append(found.entry)
        except (Unreadable, FileNotFoundError, snapshot.InUse) as error:
            walker.failed(found.entry.path, error)
    if index.exists():
        elsewhere.append(LeftOut(index.name, "an index, which the next search builds again"))
    manifest.left_out += elsewhere
    return manifest


def _add_file(writer: ArchiveWriter, found: Found, scratch: Path) -> None:
    is_copied = snapshot.is_database(found.source) and snapshot.copy_foreign(Path(found.source), scratch)
    writer.add(
        found.entry.member, scratch if is_copied else found.source, found.entry.mode, found.entry.modified
    )


def _outside_data(home: Home) -> tuple[Path, list[LeftOut]]:
    """Return the memory database's path, and what the settings keep where a backup does not reach."""
    try:
        settings = load_settings(home)
    except ConfigError as error:
        reason = f"any data that the settings keep elsewhere, since they do not load: {error}"
        return home.root / "memory.db", [LeftOut("outside the home folder", reason)]
    elsewhere = []
    workspace = Path(os.path.abspath(settings.workspace))
    if not workspace.is_relative_to(home.root):
        elsewhere.append(LeftOut(str(workspace), "the workspace (terminal.cwd) is outside the home folder"))
    if (provider := settings.memory.provider_name) not in ("sqlite", "none"):
        elsewhere.append(LeftOut(f"memory provider {provider}", "whatever it keeps outside the home folder"))
    return settings.memory.sqlite.file(home.root), elsewhere
