"""The format of a backup: a zip file with `home/`, `databases/` and a manifest.

The manifest is written last, and lists all that a restore makes. Each member has a checksum, the manifest
too, so no damage passes unseen.
"""

import contextlib
import json
import os
import stat
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
from msgspec import Struct

FORMAT = 1
MANIFEST = "hermes-backup.json"
DATABASES = ("gateway.db", "memory.db")
_CHUNK = 1 << 20
_SAMPLE = 1 << 15
#: Zip files cannot hold a time before 1980. The manifest has the true one.
_ZIP_TIMES = 315_705_600, 4_102_444_800


class BackupError(Exception):
    """A backup or a restore cannot be done. The text names the cause and the cure."""


class Unreadable(OSError):
    """The file that was being added could not be read. The archive itself is sound."""


class Entry(Struct, omit_defaults=True):
    """A file, folder or symbolic link of the home folder."""

    path: str
    kind: Literal["file", "folder", "link"]
    mode: int = 0
    modified: float = 0
    #: A link's target. On a file or folder, it marks the entry as a copy of what such a link led to.
    link: str = ""

    @property
    def member(self) -> str:
        # A member's name must be UTF-8, which a file's name need not be.
        return "home/" + self.path.encode(errors="backslashreplace").decode()


class LeftOut(Struct, omit_defaults=True):
    """Something that is not in the backup, and why."""

    #: The path is absolute if it lies outside the home folder.
    path: str
    reason: str
    #: Whether it should have been in the backup.
    is_needed: bool = False


class Manifest(Struct, kw_only=True):
    """What an archive holds, and where and when it was made."""

    format: int
    version: str
    created_at: float
    home: str
    databases: list[str]
    entries: list[Entry]
    left_out: list[LeftOut]


class ArchiveWriter:
    """Writes an archive to an open file. It is not a backup until `finish` has run."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(file, "w")

    def add(self, member: str, source: str | Path, mode: int, modified: float) -> None:
        with _reading():
            # It may have become a named pipe since it was listed.
            file = open(os.open(source, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)  # noqa: SIM115
        with file:
            # A file that keeps growing is cut at the size that it has now.
            left = os.fstat(file.fileno()).st_size
            with _reading():
                chunk = file.read(min(left, _CHUNK))
            info = _info(member, mode, modified, _compresses(chunk))
            info.file_size = left
            with self._zip.open(info, "w") as packed:
                while chunk:
                    packed.write(chunk)
                    left -= len(chunk)
                    with _reading():
                        chunk = file.read(min(left, _CHUNK))

    def finish(self, manifest: Manifest) -> None:
        # The standard encoder is the one that can write a file's name that is not UTF-8.
        text = json.dumps(msgspec.to_builtins(manifest))
        self._zip.writestr(_info(MANIFEST, 0o600, manifest.created_at, compresses=True), text)
        self._zip.close()

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._zip.close()


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Raise errors inside the block as `Unreadable`, to tell them from errors in writing the archive."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Unreadable(error.errno, error.strerror) from None


def _compresses(start: bytes) -> bool:
    """Whether a file is worth compressing, judged by its start. Trying it on photos only wastes time."""
    sample = start[-_SAMPLE:]
    return len(start) < 4 * _SAMPLE or len(zlib.compress(sample, 1)) < 0.9 * len(sample)


def _info(member: str, mode: int, modified: float, compresses: bool) -> zipfile.ZipInfo:
    earliest, latest = _ZIP_TIMES
    info = zipfile.ZipInfo(member, time.localtime(min(max(modified, earliest), latest))[:6])
    info.external_attr = (stat.S_IFREG | mode) << 16
    info.compress_type = zipfile.ZIP_DEFLATED if compresses else zipfile.ZIP_STORED
    # This is the fastest level. Python 3.13 gave this attribute a public name, and kept the old one.
    info._compresslevel = 1  # type: ignore[attr-defined]
    return info


class ArchiveReader:
    """An archive whose manifest has been checked. Its content is checked as it is unpacked."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        with self._damage_explained():
            self._zip = zipfile.ZipFile(file)
            self.manifest = self._read_manifest()
            members = [each.member for each in self.manifest.entries if each.kind == "file"]
            members += [f"databases/{name}" for name in self.manifest.databases]
            #: The size of the unpacked archive, in bytes.
            self.size = sum(self._zip.getinfo(member).file_size for member in members)
        self._check_paths()

    def unpack(self, home: Path, databases: Path) -> None:
        """Unpack into two empty folders. Links are made last, so that nothing is written through one."""
        for name in self.manifest.databases:
            self._extract(f"databases/{name}", str(databases / name))
        (home / "cache").mkdir()
        entries = [(f"{home}/{entry.path}", entry) for entry in self.manifest.entries]
        for path, entry in entries:
            if entry.kind == "file":
                self._extract(entry.member, path)
            elif entry.kind == "folder":
                os.mkdir(path, 0o700)
        for path, entry in reversed(entries):
            if entry.kind == "link":
                os.symlink(entry.link, path)
            else:
                # A folder that its owner may not write to could not be moved into place.
                os.chmod(path, entry.mode & 0o777 | (0o700 if entry.kind == "folder" else 0))
                with contextlib.suppress(OverflowError, ValueError):
                    os.utime(path, (entry.modified, entry.modified))

    def _extract(self, member: str, path: str) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "wb") as file, contextlib.ExitStack() as stack:
            with self._damage_explained():
                packed = stack.enter_context(self._zip.open(member))
            while True:
                with self._damage_explained():
                    chunk = packed.read(_CHUNK)
                if not chunk:
                    return
                file.write(chunk)

    def _read_manifest(self) -> Manifest:
        names = set(self._zip.namelist())
        if MANIFEST not in names and names & {"config.yaml", ".env", "state.db"}:
            raise BackupError(
                f"{self._path} is a backup of hermes-agent. Unzip it into the home folder, and run "
                "`hermes migrate`."
            )
        document = json.loads(self._zip.read(MANIFEST))
        if document["format"] > FORMAT:
            raise BackupError(
                f"{self._path} was written by hermes-gateway {document['version']}, in a format that this "
                "one does not know. Upgrade it."
            )
        return msgspec.convert(document, Manifest)

    def _check_paths(self) -> None:
        for name in self.manifest.databases:
            if name not in DATABASES:
                raise self.refusal(name)
        kinds = {"": "folder", "cache": "folder"}
        for entry in self.manifest.entries:
            parent, _, name = entry.path.rpartition("/")
            is_plain = (
                name not in ("", ".", "..")
                and not entry.path.startswith("/")
                and "\0" not in name + entry.link
            )
            if not is_plain or kinds.get(parent) != "folder" or entry.path in kinds:
                raise self.refusal(entry.path)
            kinds[entry.path] = entry.kind

    def refusal(self, path: str) -> BackupError:
        """Return the error for an archive that holds a path which a restore must not write."""
        return BackupError(
            f"{self._path} holds the path {path!r}, which a restore may not write. `hermes backup` did not "
            "write this archive as it is, so do not trust it."
        )

    @contextlib.contextmanager
    def _damage_explained(self) -> Iterator[None]:
        try:
            yield
        except BackupError:
            raise
        except Exception as error:
            # `zipfile` raises a dozen kinds of error on broken input, from `struct.error` to `EOFError`.
            raise BackupError(
                f"{self._path} is damaged, cut short, or not a backup ({error}). Copy it again, or use "
                "another backup."
            ) from None
