"""Notice an extension that kills the process while it loads.

A mark is written before each load and removed after it, so one that is still there at the next
start names the culprit. An unlucky `kill -9` leaves a mark too, so it takes several in a row.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

MAX_CRASHES = 3


class LoadCrashCounter:
    """Counts, for each version of an extension, the loads that the process did not survive."""

    def __init__(self, path: Path | None) -> None:
        """The counts are kept in the file at `path`. Without one, they do not outlast the process."""
        self._path = path
        self._marks: dict[str, int] = {}
        if path:
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self._marks = msgspec.json.decode(path.read_bytes(), type=dict[str, int])

    def is_set_aside(self, version: str) -> bool:
        return self._marks.get(version, 0) >= MAX_CRASHES

    @contextlib.contextmanager
    def loading(self, version: str) -> Iterator[None]:
        """Count a crash against the version, unless the process reaches the end of the block."""
        self._marks[version] = self._marks.get(version, 0) + 1
        self._save()
        try:
            yield
        finally:
            self._marks.pop(version, None)
            self._save()

    def _save(self) -> None:
        if self._path:
            with contextlib.suppress(OSError):  # A full disk is no reason not to load.
                if self._marks:
                    self._path.write_bytes(msgspec.json.encode(self._marks))
                else:
                    self._path.unlink(missing_ok=True)
