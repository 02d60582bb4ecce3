"""Contents stored once each, under their digest.

A pack is a file of contents, followed by a table of them and the table's length and checksum. It is synced
before it gets its name and never changes, so a crash leaves a whole pack or none. The caller holds the lock.
"""

import contextlib
import errno
import hashlib
import os
import struct
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import BinaryIO

CHUNK_BYTES = 1 << 20
#: Freeing space rewrites one pack at a time, so this bounds the extra room that it takes.
_PACK_BYTES = 32 << 20
_SMALL_PACK_BYTES = 1 << 20
_MAX_SMALL_PACKS = 16
_DIGEST_BYTES = 20
_ROW = struct.Struct(f"<{_DIGEST_BYTES}sQQ")
_TRAILER = struct.Struct("<II")


class Damaged(OSError):
    """Something that was stored is missing, or no longer matches its digest."""

    def __init__(self) -> None:
        super().__init__(errno.EIO, "The stored copy is damaged")


class Packs:
    """The packs in one directory. What is added is lost unless `commit` is called."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._draft_path = f"{directory}/pack.draft"
        self._draft: BinaryIO | None = None
        #: The offset and length of each content in the pack that is being written.
        self._drafted: dict[bytes, tuple[int, int]] = {}
        self._descriptors: dict[str, int] = {}
        self.has_grown = False
        self.has_damage = False

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        if self._draft:
            # On a full disk, closing fails as the write before it did.
            with contextlib.suppress(OSError):
                self._draft.close()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._draft_path)

    def names(self) -> list[str]:
        return [name for name in os.listdir(self._directory) if name.endswith(".pack")]

    @cached_property
    def index(self) -> dict[bytes, tuple[str, int, int]]:
        """For each digest, the pack, the offset and the length."""
        return {
            digest: (name, offset, length)
            for name in self.names()
            for digest, offset, length in _ROW.iter_unpack(self._table(name))
        }

    def _descriptor(self, name: str) -> int:
        if name not in self._descriptors:
            self._descriptors[name] = os.open(f"{self._directory}/{name}", os.O_RDONLY)
        return self._descriptors[name]

    def _table(self, name: str) -> bytes:
        """Return a pack's table, which is empty if it is damaged."""
        descriptor = self._descriptor(name)
        end = os.fstat(descriptor).st_size - _TRAILER.size
        length, checksum = _TRAILER.unpack(os.pread(descriptor, _TRAILER.size, end)) if end > 0 else (0, 0)
        table = os.pread(descriptor, length, end - length) if 0 < length <= end else b""
        return table if zlib.crc32(table) == checksum else b""

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """Yield a content in pieces. Raises `Damaged` at the end if they are not what was stored."""
        if digest not in self.index:
            raise Damaged
        name, offset, length = self.index[digest]
        descriptor, hasher = self._descriptor(name), hashlib.sha256()
        for at in range(0, length, CHUNK_BYTES):
            if not (chunk := os.pread(descriptor, min(CHUNK_BYTES, length - at), offset + at)):
                break
            hasher.update(chunk)
            yield chunk
        if not hasher.digest().startswith(digest):
            # Otherwise later checkpoints would rely on this copy too.
            del self.index[digest]
            self.has_damage = True
            raise Damaged

    def read(self, digest: bytes) -> bytes:
        return b"".join(self.chunks(digest))

    def verify(self) -> None:
        """Read every content, so that the damaged ones are dropped before a new checkpoint relies on them."""
        for digest in list(self.index):
            with contextlib.suppress(Damaged):
                for _ in self.chunks(digest):
                    pass

    def add(self, chunks: Iterable[bytes]) -> bytes:
        """Store a content unless it is stored already, and return its digest."""
        if self._draft is None:
            descriptor = os.open(self._draft_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            self._draft = os.fdopen(descriptor, "wb", buffering=CHUNK_BYTES)
        start, hasher = self._draft.tell(), hashlib.sha256()
        for chunk in chunks:
            hasher.update(chunk)
            self._draft.write(chunk)
        digest, end = hasher.digest()[:_DIGEST_BYTES], self._draft.tell()
        if digest in self.index or digest in self._drafted:
            self._draft.seek(start)
        else:
            self._drafted[digest] = start, end - start
            if end >= _PACK_BYTES:
                self.commit()
        return digest

    def commit(self) -> None:
        """Put what was added on disk, and make it readable."""
        if not (self._draft and self._drafted):
            return
        table = b"".join(_ROW.pack(digest, *place) for digest, place in self._drafted.items())
        self._draft.writelines((table, _TRAILER.pack(len(table), zlib.crc32(table))))
        self._draft.truncate()
        os.fsync(self._draft.fileno())
        self._draft.close()
        name = f"{os.urandom(8).hex()}.pack"
        os.rename(self._draft_path, f"{self._directory}/{name}")
        self.index.update((digest, (name, *place)) for digest, place in self._drafted.items())
        self._draft, self._drafted, self.has_grown = None, {}, True

    def size_of(self, digests: Iterable[bytes]) -> int:
        """Return the bytes that these contents take in packs."""
        return sum(self.index[each][2] + _ROW.size for each in digests if each in self.index)

    @property
    def is_fragmented(self) -> bool:
        return sum(self._size(name) < _SMALL_PACK_BYTES for name in self.names()) > _MAX_SMALL_PACKS

    def _size(self, name: str) -> int:
        return os.stat(f"{self._directory}/{name}").st_size

    def keep_only(self, wanted: Collection[bytes], thorough: bool) -> None:
        """Delete other contents, and merge small packs. Unless `thorough`, a mostly wanted pack stays."""
        kept: dict[str, list[bytes]] = {name: [] for name in self.names()}
        for digest, (name, _, _) in self.index.items():
            if digest in wanted:
                kept[name].append(digest)
        emptied: list[str] = []
        merges, moved = self.is_fragmented, 0
        # Packs with nothing to keep come first, since a full disk has no room to rewrite the others.
        for name in sorted(kept, key=lambda each: len(kept[each])):
            size, used = self._size(name), self.size_of(kept[name]) + _TRAILER.size
            is_wasteful = used < (size if thorough else size / 2) or not kept[name]
            if is_wasteful or (merges and size < _SMALL_PACK_BYTES):
                self._move_out(name, kept[name])
                emptied.append(name)
                moved += used
            if not self._drafted or moved >= _PACK_BYTES:
                self._delete(emptied)
                moved = 0
        self._delete(emptied)
        del self.index

    def _move_out(self, name: str, digests: list[bytes]) -> None:
        for digest in digests:
            # Once out of the index, it is stored anew. A damaged content gets a digest that nothing wants.
            _, offset, length = self.index.pop(digest)
            descriptor, starts = self._descriptor(name), range(0, length, CHUNK_BYTES)
            self.add(os.pread(descriptor, min(CHUNK_BYTES, length - at), offset + at) for at in starts)

    def _delete(self, names: list[str]) -> None:
        self.commit()
        while names:
            name = names.pop()
            os.close(self._descriptor(name))
            del self._descriptors[name]
            os.unlink(f"{self._directory}/{name}")
