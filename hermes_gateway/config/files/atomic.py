"""Replacing a file in one step, so that a crash leaves the old content or the new."""

import contextlib
import os
import stat
from collections.abc import Callable


def write_atomically(
    path: str,
    content: bytes,
    mode: int | None,
    only_if: Callable[[], bool] | None = None,
    dir_fd: int | None = None,
) -> bool:
    """Write `content` to a temporary file, rename that to `path`, and return whether that was done.

    Without a `mode`, the umask decides. `only_if` is called just before the rename, and may prevent it.
    With `dir_fd`, the path starts in that open folder.
    """
    temporary = os.path.join(os.path.dirname(path), f".hermes-{os.urandom(6).hex()}.tmp")
    # Nobody else may open the file until it has its final mode.
    first_mode = 0o666 if mode is None else 0o600
    try:
        with open(
            temporary, "xb", opener=lambda name, flags: os.open(name, flags, first_mode, dir_fd=dir_fd)
        ) as file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if only_if and not only_if():
            return False
        os.replace(temporary, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
        return True
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=dir_fd)
