"""One folder's checkpoints on disk: a directory with its packs, and a small record for each checkpoint.

Whoever reads or changes a directory holds its `flock`. That works between threads and processes, and the
kernel releases it when its holder dies.
"""

import contextlib
import errno
import fcntl
import glob
import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from hermes_gateway.tools.checkpoints.descriptors import open_root
from hermes_gateway.tools.checkpoints.packs import Damaged, Packs
from hermes_gateway.tools.checkpoints.saving import save
from hermes_gateway.tools.checkpoints.scanning import Limits, Scanner, TooLarge
from hermes_gateway.tools.checkpoints.trees import add_reachable

#: The end of a directory's name. Raise it with any change to the stored form of records, trees or packs.
FORMAT = ".v1"
_LOCK_SECONDS = 60
#: The record with this id is no checkpoint. It holds the last scan, which spares the next one from reading.
LAST_SCAN = 0


class Author(Struct, frozen=True):
    """Whose turn or command a checkpoint precedes. Their words are only in the transcript."""

    platform: str = ""
    user_id: str = ""
    conversation: str = ""
    session_id: str = ""
    #: The position of their message in the transcript.
    seq: int | None = None


class Checkpoint(Struct, frozen=True):
    """The state of one folder before one turn or rollback."""

    #: The turn's id, which its checkpoints of other folders share.
    id: int
    raw_folder: bytes
    at: float
    #: The digest of the folder's tree.
    root: bytes = b""
    author: Author = Author()
    precedes_rollback: bool = False
    #: The digest of the tree at the turn's end. It is None if the turn is running, or was cut short.
    after: bytes | None = None
    ended_at: float = 0
    #: The turn started a background command, which may have changed more after its end.
    outlasts_turn: bool = False

    @property
    def is_open(self) -> bool:
        return self.after is None

    @property
    def is_complete(self) -> bool:
        """Whether all of the turn's changes are known."""
        return not (self.is_open or self.outlasts_turn)

    @property
    def folder(self) -> str:
        return os.fsdecode(self.raw_folder)


def directory_for(store: os.PathLike[str], folder: str) -> str:
    return f"{os.fspath(store)}/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]}{FORMAT}"


def directories(store: os.PathLike[str]) -> list[str]:
    """Return the directories that are in this version's format."""
    return [os.path.join(store, name.rstrip("/")) for name in glob.glob(f"*{FORMAT}/", root_dir=store)]


def read_record(path: str) -> Checkpoint | None:
    """Return a record, or None if it is gone or damaged. It needs no lock."""
    try:
        with open(path, "rb", buffering=0) as file:
            checksum, body = file.read(4), file.read()
        return msgspec.msgpack.decode(body, type=Checkpoint) if checksum == _checksum(body) else None
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def records_in(directory: str) -> list[Checkpoint]:
    """Return a directory's records, newest first, with that of the last scan. It needs no lock."""
    try:
        names = [name for name in os.listdir(directory) if name.endswith(".record")]
    except FileNotFoundError:
        return []
    found = filter(None, (read_record(f"{directory}/{name}") for name in names))
    return sorted(found, key=lambda each: each.at, reverse=True)


class FolderStore:
    """One folder's directory, while its lock is held."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.packs = Packs(directory)

    def _path(self, record_id: int) -> str:
        return f"{self.directory}/{record_id:x}.record"

    def get(self, record_id: int) -> Checkpoint | None:
        return read_record(self._path(record_id))

    def put(self, record: Checkpoint, durable: bool = False) -> None:
        draft = f"{self.directory}/record.draft"
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            body = msgspec.msgpack.encode(record)
            file.write(_checksum(body) + body)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.rename(draft, self._path(record.id))

    def delete(self, record_id: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(record_id))

    @property
    def last_scan(self) -> bytes:
        record = self.get(LAST_SCAN)
        return record.root if record else b""

    def capture(self, folder: str, limits: Limits) -> bytes:
        """Store the folder as it is now, and return the digest of its tree. Raises `TooLarge`."""
        previous = self.last_scan
        root = self._capture(folder, limits, previous, b"")
        if root != previous:
            self.put(Checkpoint(LAST_SCAN, os.fsencode(folder), time.time(), root))
        return root

    def capture_against(self, target: Checkpoint, limits: Callable[[], Limits]) -> bytes:
        """Like `capture`, but with all files that `target` holds, even if they are ignored by now."""
        try:
            return self._capture(target.folder, limits(), self.last_scan, target.root)
        except TooLarge:
            # The turn may itself have filled the folder, and the old files can come back all the same.
            return self._capture(target.folder, limits(), self.last_scan, target.root, only_target=True)

    def _capture(
        self, folder: str, limits: Limits, previous: bytes, target: bytes, only_target: bool = False
    ) -> bytes:
        with contextlib.ExitStack() as stack:
            try:
                descriptor = stack.enter_context(open_root(folder))
            except FileNotFoundError:
                return b""
            listing = Scanner(folder, self.packs, limits, only_target).scan(descriptor, previous, target)
            root = save(listing, descriptor, self.packs, limits)
        self.packs.commit()
        return root

    def needed_contents(self) -> set[bytes]:
        """Return the digests that the records need. A record whose trees are damaged is deleted."""
        found: set[bytes] = set()
        visited: set[bytes] = set()
        for record in records_in(self.directory):
            try:
                for root in (record.root, record.after or b""):
                    add_reachable(self.packs, root, found, visited)
            except Damaged:
                self.delete(record.id)
                visited.clear()
        return found

    def free_space(self, thorough: bool) -> None:
        """Delete the contents that no record needs. With no record left, the whole directory goes."""
        needed = self.needed_contents()
        kept = {os.path.basename(self._path(each.id)) for each in records_in(self.directory)}
        if not kept:
            shutil.rmtree(self.directory)
            return
        for name in set(os.listdir(self.directory)).difference(kept, self.packs.names()):
            os.unlink(f"{self.directory}/{name}")
        self.packs.keep_only(needed, thorough)


@contextlib.contextmanager
def locked(directory: str) -> Iterator[FolderStore]:
    """Hold the lock on a folder's directory, which is made if need be."""
    descriptor = _lock(directory)
    store = FolderStore(directory)
    try:
        yield store
    finally:
        try:
            if store.packs.has_damage:
                with contextlib.suppress(OSError):
                    store.packs.keep_only(set(store.packs.index), thorough=True)
            store.packs.close()
        finally:
            # A child that has been forked meanwhile shares the descriptor, and would keep the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def _lock(directory: str) -> int:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            for each in (os.path.dirname(directory), directory):
                os.makedirs(each, 0o700, exist_ok=True)
            continue
        try:
            # A blocking lock could not be given up, and its holder may be a suspended `hermes chat`.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have deleted the directory.
            if os.path.samestat(os.fstat(descriptor), os.stat(directory)):
                return descriptor
        except (BlockingIOError, FileNotFoundError):
            time.sleep(0.005)
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
    raise OSError(errno.EBUSY, "Another hermes process is holding on to the checkpoints")
