"""Which files of a home folder belong in a backup."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct

from hermes_gateway.service.backup.archive import Entry, LeftOut
from hermes_gateway.store.sqlite import snapshot

#: Names at the top of a home folder that a backup leaves out and a restore leaves in place, with the reason.
UNTOUCHED = {
    "profiles": "each profile has its own backup: `hermes --profile NAME backup`",
    "logs": "logs",
    **dict.fromkeys(("backups", "state-snapshots"), "earlier backups"),
    **dict.fromkeys(("cache", "audio_cache", "document_cache", "image_cache", "video_cache"), "a cache"),
    **dict.fromkeys(("hermes-agent", "node"), "hermes-agent's own program"),
    "checkpoints": "hermes-agent's copies of edited files",
    "rollback": "checkpoints for /rollback",
}
#: The parts of `cache` that are needed, since they hold the files of replies that are still to be sent.
OUTGOING = ("cache/uploads", "cache/replies")
#: What a process keeps at the top only while it runs. Nobody misses it, so it is left out without a word.
_TRANSIENT = re.compile(
    r"hermes-gateway\.(lock|sock|loading)|gateway\.(lock|pid)|\.restoring|\.installing-.*|lost\+found"
)
_DRAFT = re.compile(r"__pycache__|\.hermes-[0-9a-f]{12}\.tmp|\.hermes-backup-.*\.partial.*")
_PATHS_PER_LINE = 8
_ARCHIVE = re.compile(r"hermes-backup-.*\.zip")
#: In these folders, the target of a link is backed up along with the link.
_LINKS_FOLLOWED = (
    "hooks",
    "plugins",
    "skills",
    "scripts",
    "libraries",
    "memories",
    "cron",
    "platforms",
    "pairing",
)


def is_untouched(name: str) -> bool:
    """Whether a restore neither replaces nor writes this name at the top of a home folder."""
    return name in UNTOUCHED or any(each.fullmatch(name) for each in (_TRANSIENT, _DRAFT, _ARCHIVE))


def is_companion(name: str, database: str) -> bool:
    """Whether `name` is one of the files that lie beside one of our databases while it is open."""
    return name.removeprefix(".").startswith(f"{database.removeprefix('.')}-")


def describe(left_out: list[LeftOut]) -> list[str]:
    """Return one line for each reason. It names the first few paths, and the manifest has them all."""
    by_reason: dict[str, list[str]] = {}
    for each in left_out:
        by_reason.setdefault(each.reason, []).append(each.path)
    lines = []
    for reason, paths in by_reason.items():
        more = f" and {len(paths) - _PATHS_PER_LINE} more" if len(paths) > _PATHS_PER_LINE else ""
        lines.append(f"Left out {', '.join(paths[:_PATHS_PER_LINE])}{more}: {reason.rstrip('.')}.")
    return lines


class Found(Struct):
    """An entry for the archive, and the place to read it from."""

    entry: Entry
    source: str


class HomeWalker:
    """Lists a home folder for a backup, each folder before what it holds, and notes what it leaves out."""

    def __init__(self, root: Path, databases: Collection[Path], destination: Path) -> None:
        """`databases` are copied apart from the rest. `destination` is the folder that the backup goes to."""
        self._root = os.path.realpath(root)
        self._databases = [os.path.split(os.path.realpath(each)) for each in databases]
        self._destination = os.path.realpath(destination)
        #: For the home folder and each link that was followed, the real path and the path in the archive.
        self._trees = {self._root: ""}
        self.left_out: list[LeftOut] = []

    def walk(self) -> Iterator[Found]:
        yield from self._children(self._root, "", os.listdir(self._root))
        for path in OUTGOING:
            yield from self._visit(os.path.realpath(f"{self._root}/{path}"), path)

    def failed(self, path: str, error: OSError) -> None:
        """Note a file that could not be read. One that has been deleted meanwhile is no loss."""
        if not isinstance(error, FileNotFoundError):
            reason = f"it cannot be read ({error.strerror or error})"
            self.left_out.append(LeftOut(path, reason, is_needed=not _in_workspace(path)))

    def _children(self, folder: str, path: str, names: list[str]) -> Iterator[Found]:
        ours = [name for parent, name in self._databases if parent == folder]
        for name in sorted(names):
            source, child = os.path.join(folder, name), f"{path}/{name}" if path else name
            database, _, suffix = source.rpartition("-")
            if name in ours or any(is_companion(name, each) for each in ours) or _DRAFT.fullmatch(name):
                continue
            if suffix in ("wal", "shm", "journal") and snapshot.is_database(database):
                continue
            if _ARCHIVE.fullmatch(name):
                self.left_out.append(LeftOut(child, "an earlier backup"))
            elif path or not is_untouched(name):
                yield from self._visit(source, child)
            elif name in UNTOUCHED and source != self._destination:
                self.left_out.append(LeftOut(child, UNTOUCHED[name]))

    def _visit(self, source: str, path: str, link: str = "") -> Iterator[Found]:
        try:
            status = os.lstat(source)
            names = os.listdir(source) if stat.S_ISDIR(status.st_mode) else None
            target = os.readlink(source) if stat.S_ISLNK(status.st_mode) else None
        except OSError as error:
            self.failed(path, error)
            return
        if target is not None:
            yield from self._link(source, path, target)
        elif names is None and not stat.S_ISREG(status.st_mode):
            self.left_out.append(LeftOut(path, "a socket, pipe or device"))
        elif names is not None and (reason := _why_not_needed(path, names)):
            self.left_out.append(LeftOut(path, reason))
        else:
            entry = Entry(
                path, "file" if names is None else "folder", status.st_mode & 0o777, status.st_mtime, link
            )
            yield Found(entry, source)
            yield from self._children(source, path, names or [])

    def _link(self, source: str, path: str, target: str) -> Iterator[Found]:
        real = os.path.realpath(source)
        if (inside := self._path_in_archive(real)) is not None:
            # A relative link still holds when the home folder has another place.
            target = os.path.relpath(f"/{inside}", os.path.dirname(f"/{path}"))
        elif os.path.exists(real) and os.path.split(real) not in self._databases:
            is_wanted = path.partition("/")[0] in _LINKS_FOLLOWED or (
                "/" not in path and os.path.isfile(real)
            )
            if is_wanted and not Path(self._root).is_relative_to(real):
                self._trees[real] = path
                # Inside another link's folder, a relative target would start at the wrong place.
                yield from self._visit(real, path, target if source == f"{self._root}/{path}" else real)
                del self._trees[real]
                return
            self.left_out.append(LeftOut(real, f"only the link to it, {path}, is in the backup"))
        yield Found(Entry(path, "link", link=target), source)

    def _path_in_archive(self, real: str) -> str | None:
        for tree, path in reversed(self._trees.items()):
            if Path(real).is_relative_to(tree):
                inside = Path(path, os.path.relpath(real, tree)).as_posix()
                return None if is_untouched(inside.partition("/")[0]) else inside
        return None


def _in_workspace(path: str) -> bool:
    return path.startswith("workspace/")


def _why_not_needed(path: str, names: list[str]) -> str:
    """Return the reason to leave out a folder that holds these names, or "" if it is needed."""
    if "pyvenv.cfg" in names:
        return "a virtual environment, which works only where it was made"
    if "CACHEDIR.TAG" in names or path.endswith("/.cache"):
        return "a cache"
    if _in_workspace(path) and path.endswith("/node_modules"):
        return "packages that can be installed again"
    return ""
