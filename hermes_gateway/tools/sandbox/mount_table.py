"""What a sandbox shows at each path, and the options of bwrap that bring that about.

A folder is *pinned* when it cannot be renamed or removed. Every writable folder above a mount is pinned, or
a command could move the mount away and put something else at its path.
"""

import enum
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hermes_gateway.system import no_links
from hermes_gateway.tools.policy.path_rule import within
from hermes_gateway.tools.sandbox.bubblewrap import Bubblewrap


class View(enum.Enum):
    """What a command finds at a path and below it."""

    READ = enum.auto()
    WRITE = enum.auto()
    #: A writable folder of the sandbox's own, in place of the machine's.
    OWN = enum.auto()
    #: A read-only folder that holds only what is mounted in it.
    EMPTY = enum.auto()
    #: Something that cannot be opened.
    HIDDEN = enum.auto()
    #: A copy of a symbolic link, in an empty folder.
    LINK = enum.auto()


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that hold an absolute path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def _is_closed_to_root(folder: str) -> bool:
    try:
        status = os.stat(folder)
    except OSError:
        return False
    may_enter = stat.S_IXGRP if status.st_gid in (os.getegid(), *os.getgroups()) else stat.S_IXOTH
    return status.st_uid != 0 and not status.st_mode & may_enter


@dataclass
class MountTable:
    """Starts as the whole machine, read-only. All paths are resolved."""

    #: What is read-only because a command outside the sandbox relies on it.
    in_use: list[str] = field(default_factory=list)
    _views: dict[str, View] = field(default_factory=dict)
    _sources: dict[str, str] = field(default_factory=dict)
    _pinned: set[str] = field(default_factory=set)
    _entries: set[str] = field(default_factory=set)
    _copies: dict[str, bytes] = field(default_factory=dict)

    def view(self, path: str) -> View:
        return self._views.get(self._mount_point(path), View.READ)

    def shows(self, path: str) -> bool:
        """Whether a command would find the machine's own file at this path."""
        return self.view(path) in (View.READ, View.WRITE)

    def has_folder(self, path: str) -> bool:
        """Whether a command can enter this path."""
        top = self._mount_point(path)
        if self.view(top) is View.OWN:
            return os.path.isdir(self._sources[top] + path[len(top) :])
        return os.path.isdir(path) and (self.shows(path) or self._views.get(path) is View.EMPTY)

    def mount(self, path: str, view: View) -> None:
        """Set the view of a path. What has been mounted below it stays."""
        if view is View.WRITE and self.view(path) is View.WRITE:
            if os.path.isdir(path):
                self._pinned.add(path)
        elif view is View.EMPTY or view is not self.view(path):
            self._views[path] = view

    def mount_entry(self, path: str) -> None:
        """Show a public entry of the home. The gateway may open it, which would drop a lock on it."""
        self.mount(path, View.READ)
        self._entries.add(path)

    def mount_copy(self, path: str, content: bytes) -> None:
        """Show other content in place of a file's."""
        self._views[path], self._copies[path] = View.READ, content

    def mount_own(self, path: str, source: str) -> None:
        # An earlier command may have taken away the right to enter it.
        os.chmod(source, 0o700)
        self._views[path], self._sources[path] = View.OWN, source

    def restrict(self, path: str, view: View) -> None:
        """Set the view of a path and of everything below it."""
        for each in [each for each in self._views if within(each, path)]:
            if view is View.HIDDEN or self._views[each] is View.WRITE:
                del self._views[each]
        if self.shows(path):
            self.mount(path, view)

    def keep_steady(self, paths: Sequence[str]) -> None:
        """Keep the command from changing these paths, which are written as in `Steady`."""
        for written in sorted(paths):
            path, is_tree = written.rstrip("/") or "/", written.endswith("/")
            # No mount can hold a link or a missing entry in place, but one on its folder can.
            while os.path.islink(path) or not os.path.exists(path):
                path, is_tree = os.path.dirname(path), True
            inner = [each for each in self._views if written.endswith("/") and within(each, written)]
            for each in (path, *inner):
                if self.view(each) is not View.WRITE:
                    continue
                if os.path.isdir(each) and not is_tree:
                    self._pinned.add(each)
                else:
                    self._views[each] = View.READ
                    self.in_use.append(each)

    def finish(self) -> None:
        """Pin the folders above the mounts. Call it once, after the last change. Raises `OSError`."""
        if os.geteuid() == 0:
            self._drop_unreachable()
        for path in (*self._views, *self._pinned):
            top = self._mount_point(path.rpartition("/")[0])
            between = (folder for folder in folders_above(path) if len(folder) > len(top))
            if self.view(top) is View.WRITE:
                self._pinned.update(between)
            elif self.view(top) is View.OWN:
                source = self._sources[top]
                self._pinned.update(source + folder[len(top) :] for folder in between)
                # bwrap would make these itself, but would follow a link that a command has left there.
                folder = path if os.path.isdir(path) else os.path.dirname(path)
                os.close(no_links.open_folder(source + folder[len(top) :], create=True))

    def paths(self) -> list[str]:
        """Return every path of the machine that is mounted, or mounted on."""
        return sorted({*self._views, *self._pinned, *self._sources.values()})

    def apply(self, bubblewrap: Bubblewrap) -> None:
        """Add the options. Raises `OSError` if a path has been removed or replaced with a link meanwhile."""
        bubblewrap.add("--ro-bind", "/", "/")
        # The kernel refuses to rename a folder that is a mount point anywhere in the namespace. So a pin can
        # lie underneath the writable mount, where it does not keep files from being renamed across it.
        for folder in sorted(self._pinned, reverse=True):
            bubblewrap.add("--tmpfs", folder)
        bubblewrap.add_system()
        to_seal = []
        for path, view in sorted(self._views.items(), key=lambda item: item[0]):
            if view is View.LINK:
                bubblewrap.add("--symlink", os.readlink(path), path)
            elif view is View.HIDDEN and not os.path.isdir(path):
                # The mount allows no devices, so reading fails. An empty file could be copied or committed.
                bubblewrap.add("--ro-bind", "/dev/null", path)
            elif view is View.EMPTY and self.view(os.path.dirname(path)) is View.EMPTY:
                bubblewrap.add("--dir", path)
            elif view in (View.HIDDEN, View.EMPTY):
                # Git would take the files of a folder that is merely empty for deleted.
                bubblewrap.add("--perms", "0000" if view is View.HIDDEN else "0755", "--tmpfs", path)
                to_seal.append(path)
            elif view is View.READ and path in self._copies:
                bubblewrap.show_copy(path, self._copies[path])
            elif view is View.READ and path in self._entries:
                bubblewrap.show_entry(path)
            else:
                source = self._sources[path] if view is View.OWN else path
                bubblewrap.bind(source, path, writable=view is not View.READ)
        for path in to_seal:
            bubblewrap.add("--remount-ro", path)

    def _drop_unreachable(self) -> None:
        """Drop what lies in another user's closed folder. Root sees it, but bwrap and the command cannot."""
        above = {folder for path in (*self._views, *self._pinned) for folder in folders_above(path)}
        if closed := set(filter(_is_closed_to_root, above)):
            self._pinned = {path for path in self._pinned if closed.isdisjoint(folders_above(path))}
            self._views = {
                path: view for path, view in self._views.items() if closed.isdisjoint(folders_above(path))
            }

    def _mount_point(self, path: str) -> str:
        while path and path not in self._views:
            path = path.rpartition("/")[0]
        return path
