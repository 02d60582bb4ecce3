"""Empty folders that stand where a protected path does not exist, so that a command cannot create it.

Only what exists can be mounted read-only. A placeholder is removed when the last command that needs it ends,
and no sooner, since removing a folder undoes every mount on it.
"""

import contextlib
import os
import threading
from collections import Counter

from hermes_gateway.system import no_links
from hermes_gateway.tools.sandbox.mount_table import folders_above

_users: Counter[str] = Counter()
_lock = threading.Lock()


def is_placeholder(path: str) -> bool:
    """Whether a running command needs this folder to stay."""
    return path in _users


class Placeholders:
    """Those of one command."""

    def __init__(self) -> None:
        self._held: list[str] = []

    def hold(self, path: str) -> str:
        """Make sure that a resolved path exists. Returns it, or the file that stands in its way."""
        with _lock:
            for each in reversed((path, *folders_above(path))):
                if each in _users or not os.path.lexists(each):
                    os.close(no_links.open_folder(each, create=True))
                    _users[each] += 1
                    self._held.append(each)
                elif not os.path.isdir(each):
                    return each
        return path

    def release(self) -> None:
        with _lock:
            while self._held:
                path = self._held.pop()
                _users[path] -= 1
                if not _users[path]:
                    del _users[path]
                    _remove_if_empty(path)


def _remove_if_empty(path: str) -> None:
    with contextlib.suppress(OSError):
        parent = no_links.open_folder(os.path.dirname(path))
        try:
            os.rmdir(os.path.basename(path), dir_fd=parent)
        finally:
            os.close(parent)
