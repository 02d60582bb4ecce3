"""Makes planted things harmless. Nothing is deleted, and no link is followed."""

import contextlib
import os
import stat
from collections.abc import Sequence

from hermes_gateway.system import no_links
from hermes_gateway.tools.sandbox.git.config_file import read_settings
from hermes_gateway.tools.sandbox.git.disk import MAX_FILE_BYTES, decode
from hermes_gateway.tools.sandbox.git.repository import DISARMED, Finding

#: The kinds of finding that are whole files. The others are lines in one.
_WHOLE = {"hook": "Git hook", "pointer": "pointer to a Git folder", "link": "link", "file": "file"}


def disarm(path: str, findings: Sequence[Finding]) -> str:
    """Disarm the findings at one path, and return a sentence that says what was done. Raises `OSError`."""
    if findings[0].kind == "closed":
        os.close(_open_writable(path))
        return f"The folder {path!r} was made readable again, so that it can be checked for Git hooks."
    above, name = os.path.split(path)
    folder = _open_writable(above)
    try:
        aside = _free_name(folder, name)
        whole = [_WHOLE[each.kind] for each in findings if each.kind in _WHOLE]
        if not whole:
            try:
                _rewrite(folder, name, aside, findings)
            except OSError:
                # Renaming works even on a disk that the command has filled.
                whole = ["file"]
        if whole:
            os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
            return f"The {whole[0]} {path!r} was renamed to {aside!r}."
    finally:
        os.close(folder)
    names = list(dict.fromkeys(repr(each.name[:80]) for each in findings))
    listed = ", ".join(names[:5]) + (" and more" if names[5:] else "")
    return f"{listed} was taken out of {path!r}. The file as it was is kept beside it as {aside!r}."


def _open_writable(path: str) -> int:
    folder = no_links.open_folder(path)
    # A command can take away its own user's right to change a folder, and so the gateway's.
    if (mode := stat.S_IMODE(os.fstat(folder).st_mode)) & stat.S_IRWXU != stat.S_IRWXU:
        with contextlib.suppress(OSError):
            os.chmod(f"/proc/self/fd/{folder}", mode | stat.S_IRWXU)
    return folder


def _free_name(folder: int, name: str) -> str:
    stem = os.fsdecode(os.fsencode(name)[:200])
    try:
        os.lstat(stem + DISARMED, dir_fd=folder)
    except FileNotFoundError:
        return stem + DISARMED
    return f"{stem}.{os.urandom(4).hex()}{DISARMED}"


def _rewrite(folder: int, name: str, aside: str, findings: Sequence[Finding]) -> None:
    with open(no_links.open_in(folder, name), "rb") as file:
        mode, text = stat.S_IMODE(os.fstat(file.fileno()).st_mode), decode(file.read(MAX_FILE_BYTES) or b"")
    planted = {(each.name, each.value) for each in findings}
    if findings[0].kind == "step":
        kept = "\n".join(line for line in text.split("\n") if (line, "") not in planted)
    else:
        cuts = [each for each in read_settings(text) if (each.key, each.value) in planted]
        starts, ends = [0, *(each.end for each in cuts)], [*(each.start for each in cuts), len(text)]
        kept = "".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    # The file is never missing or half written, since the person's Git may read it at any time.
    temporary = f".{os.urandom(6).hex()}{DISARMED}"
    for new, content in ((aside, text), (temporary, kept)):
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as copy:
            copy.write(content.encode(errors="surrogateescape"))
    os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
