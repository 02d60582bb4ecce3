"""Mount points inside a home folder, which containers often have. No rename can move or cross one."""

import errno
import os
import re
import shutil
import subprocess
from pathlib import Path

#: The name of a file that is being copied or deleted. A backup leaves out names of this form.
DRAFT = ".hermes-000000000000.tmp"


def mount_points_in(folder: Path) -> set[Path]:
    """Return the mount points below a folder. `os.path.ismount` would miss some bind mounts."""
    escaped = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    names = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each) for each in escaped)
    return {path for name in names if folder in (path := Path(os.fsdecode(name))).parents}


def move(source: str | Path, target: str | Path) -> None:
    """Rename, or else copy and delete. Whenever this is interrupted, each name has all or nothing."""
    try:
        os.rename(source, target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    arriving, leaving = (Path(each).with_name(DRAFT) for each in (target, source))
    _remove(arriving)
    # Unlike `shutil`, this keeps owners, hard links and special files.
    copying = subprocess.run(["cp", "-a", "--", source, arriving], capture_output=True)
    if copying.returncode:
        _remove(arriving)
        raise OSError(errno.EIO, os.fsdecode(copying.stderr).partition("\n")[0], source)
    os.rename(arriving, target)
    os.sync()
    _remove(leaving)
    os.rename(source, leaving)
    _remove(leaving)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
