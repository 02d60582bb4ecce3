"""Decides what one confined command may read and write."""

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from hermes_gateway.config.paths import PACKAGE
from hermes_gateway.tools import files
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.policy.folders import writable_files
from hermes_gateway.tools.policy.path_rule import (
    SCRATCH_FOLDER,
    PathRule,
    entries,
    names_a_credential,
    resolve,
    within,
)
from hermes_gateway.tools.sandbox.credential_search import CredentialSearch, other_names
from hermes_gateway.tools.sandbox.git.guard import ConfinedWatch
from hermes_gateway.tools.sandbox.mount_table import MountTable, View, folders_above
from hermes_gateway.tools.sandbox.placeholders import Placeholders
from hermes_gateway.tools.sandbox.scratch import Scratch, kept_in_tmp
from hermes_gateway.tools.sandbox.tracked_files import is_in_git, repository_of

#: How many folders are searched for credentials before every command: of `~`, and of the working folder's
#: repository if that is not writable. Writable folders are searched whole.
NEAR_FOLDERS, REPOSITORY_FOLDERS = 300, 2000
#: A wider search is repeated at most this often.
FAR_FOLDERS, FAR_SECONDS = 20_000, 60
_MAX_FAR_SEARCHES = 16
#: Where servers keep their settings and projects.
_FAR_PLACES = ("/etc", "/srv", "/var/www")
#: In writable folders, and again in the others. Each hidden file is a mount, which takes time.
MAX_HIDDEN = 400
#: A folder with more credentials than this is hidden whole.
_MAX_HIDDEN_IN_FOLDER = 20
#: The parts of /run that hold programs or disks.
_SHOWN_IN_RUN = ("/run/current-system", "/run/opengl-driver", "/run/media")


def cache_folder(rule: PathRule) -> str:
    """Return where commands find their own cache. Some programs know of no place but ~/.cache."""
    usual = resolve(f"{rule.user_home}/.cache")
    return usual if os.path.isdir(usual) else "/run/cache"


class MountPlanner:
    """Makes the mount table of each command. It blocks, and serves one command at a time."""

    def __init__(self) -> None:
        self._search = CredentialSearch()
        #: When the wider search last ran and what it found, by the folders that it skipped.
        self._far: dict[frozenset[str], tuple[float, list[str]]] = {}

    def plan(
        self,
        context: ToolContext,
        cwd: str,
        writable: Sequence[str],
        scratch: Scratch,
        git: ConfinedWatch,
        placeholders: Placeholders,
        steady: Sequence[str],
    ) -> MountTable:
        """Return the table. Raises `ToolError` if there is too much to hide."""
        table, rule = MountTable(), files.rule_for(context)
        readable = files.granted_paths("read", context)
        _replace_shared_folders(table, context, scratch)
        for home in sorted(rule.homes):
            if os.path.isdir(home):
                _show_public_entries(table, home, rule)
        for path in readable:
            if os.path.isfile(path) and not table.shows(path):
                table.mount(path, View.READ)
        for path in (*writable, *writable_files(context)):
            table.mount(path, View.WRITE)
        for path, is_writable in git.mounts:
            table.mount(path, View.WRITE if is_writable else View.READ)

        protected = rule.protected_paths(files.runnable_paths(context))
        for path in (*protected, *other_names(_obeyed_files(protected, rule), writable)):
            if table.view(path) is View.WRITE:
                table.restrict(placeholders.hold(path), View.READ)

        for path, content in rule.cleaned_settings.items():
            if table.shows(path) and path not in readable and os.path.isfile(path):
                table.mount_copy(path, content)
        for path in sorted(self._to_hide(table, rule, cwd, writable, git.matches)):
            _hide(table, path, readable)
        table.keep_steady(steady)
        table.finish()
        return table

    def _to_hide(
        self, table: MountTable, rule: PathRule, cwd: str, writable: Sequence[str], in_writable: list[str]
    ) -> set[str]:
        hidden = _worth_hiding(in_writable, table, rule, writable)
        # Leaving some out would let a command uncover a real one by making decoys.
        if len(hidden) > MAX_HIDDEN:
            raise ToolError(
                f"The sandbox can hide {MAX_HIDDEN} files that are named like credentials, and the writable "
                f"folders hold more, such as {hidden[-1]}. Remove some, or move them into one folder."
            )
        # What commands write must not use up the bounds of the search. The Git guard has walked it already.
        all_scratch = resolve(f"{rule.home}/{SCRATCH_FOLDER}")
        found = self._search_read_only(table, rule, cwd, frozenset((*writable, all_scratch, rule.home)))
        hidden += (*rule.private_paths, *_worth_hiding(found, table, rule, writable)[:MAX_HIDDEN])
        keys = [entry.path for path in hidden if not within(path, rule.home) for entry in entries(path)[:50]]
        hidden += other_names((*hidden, *keys), (*writable, rule.user_home))
        # The rule is kept for a second, so it may not know of this folder yet.
        return {*hidden, all_scratch}

    def _search_read_only(
        self, table: MountTable, rule: PathRule, cwd: str, skipped: frozenset[str]
    ) -> list[str]:
        homes = [rule.user_home, rule.home]
        searched, far = self._far.pop(skipped, (-math.inf, []))
        if time.monotonic() >= searched + FAR_SECONDS:
            # On a slow disk, a search may not get as far as the one before.
            earlier = filter(os.path.lexists, far)
            far = self._search.find([*homes, *_FAR_PLACES], skipped, FAR_FOLDERS)
            searched, far = time.monotonic(), list(dict.fromkeys((*far, *earlier)))
        self._far = {**dict(list(self._far.items())[-_MAX_FAR_SEARCHES:]), skipped: (searched, far)}
        found = self._search.find(homes, skipped, NEAR_FOLDERS)
        if table.view(cwd) is View.READ:
            root = repository_of(f"{cwd}/")
            found += self._search.find([root or cwd], skipped, REPOSITORY_FOLDERS if root else NEAR_FOLDERS)
        return found + far


def _replace_shared_folders(table: MountTable, context: ToolContext, scratch: Scratch) -> None:
    table.mount("/run", View.EMPTY)
    for path in _SHOWN_IN_RUN:
        if os.path.lexists(path):
            table.mount(path, View.LINK if os.path.islink(path) else View.READ)
    shared = list(filter(os.path.isdir, map(resolve, ("/tmp", "/var/tmp"))))
    for path in shared:
        table.mount_own(path, scratch.tmp)
    rule = files.rule_for(context)
    table.mount_own(cache_folder(rule), scratch.cache)
    needed = [rule.user_home, *kept_in_tmp(context), resolve(sys.prefix), resolve(str(PACKAGE))]
    if context.workdir:
        needed.append(resolve(str(context.workdir)))
    for path in sorted(set(needed) - {*shared, cache_folder(rule)}):
        if table.view(path) is View.OWN and os.path.exists(path):
            table.mount(path, View.READ)


def _show_public_entries(table: MountTable, folder: str, rule: PathRule) -> None:
    """Cover a folder of the home, and mount back what is public.

    Hiding the private files one by one would not do. A mount on a file is lost when the file is replaced,
    and a database's log may appear while a command runs.
    """
    table.mount(folder, View.EMPTY)
    for entry in entries(folder):
        if rule.reading(entry.path, set()):
            continue
        if entry.is_symlink():
            table.mount(entry.path, View.LINK)
        elif entry.is_dir() and (entry.name in ("cache", "profiles") or folder.endswith("/profiles")):
            _show_public_entries(table, entry.path, rule)
        elif entry.is_dir() or (entry.is_file() and not _is_passing(entry.name)):
            table.mount_entry(entry.path)


def _is_passing(name: str) -> bool:
    """Whether a file in the home is a lock, or the draft of another, which may be a private one."""
    return name.startswith(".") or name.endswith((".lock", ".loading", ".tmp"))


def _obeyed_files(protected: Sequence[str], rule: PathRule) -> Iterator[str]:
    """Yield the files whose hard links must be protected too: scripts, dotfiles and extensions."""
    yield from protected
    yield from (entry.path for entry in entries(rule.user_home) if entry.name.startswith("."))
    for top in entries(rule.home):
        yield top.path
        if top.name in ("hooks", "plugins", "scripts"):
            for entry in entries(top.path):
                yield from (entry.path, *(inner.path for inner in entries(entry.path)))


def _worth_hiding(found: list[str], table: MountTable, rule: PathRule, writable: Sequence[str]) -> list[str]:
    """Return what to hide of the paths that were found by their names."""
    secret_files, folders, holds_public_file = [], [], set[str]()
    for path in dict.fromkeys(found):
        if os.path.islink(path):
            path = resolve(path)
            # A link to a program must not take that program from every later command.
            if not any(within(path, top) for top in (rule.user_home, *writable)) or os.path.isdir(path):
                continue
        if not table.shows(path):
            continue
        if os.path.isdir(path):
            folders.append(path)
        elif not os.path.isfile(path):
            continue
        elif is_in_git(path):
            holds_public_file.update(folders_above(path))
        else:
            secret_files.append(path)
    # A folder that could not be searched may hold anything, and its owner can open it again.
    whole = {
        path
        for path in folders
        if not os.access(path, os.R_OK | os.X_OK)
        or (names_a_credential(f"{path.lower()}/") and path not in holds_public_file)
    }
    for folder, count in Counter(map(os.path.dirname, secret_files)).items():
        if count > _MAX_HIDDEN_IN_FOLDER and not any(
            within(top, folder) for top in (rule.user_home, *writable)
        ):
            whole.add(folder)
    return [path for path in (*whole, *secret_files) if whole.isdisjoint(folders_above(path))]


def _hide(table: MountTable, path: str, readable: Sequence[str]) -> None:
    if path in readable and os.path.isfile(path):
        return
    if any(each != path and within(each, path) for each in readable) and (inside := entries(path)):
        for entry in inside:
            if not entry.is_symlink():
                _hide(table, entry.path, readable)
    elif table.shows(path) and _can_be_opened(path, table):
        table.restrict(path, View.HIDDEN)


def _can_be_opened(path: str, table: MountTable) -> bool:
    """Whether hiding is worth a mount. In a writable folder, a command could change the mode."""
    if table.view(path) is View.WRITE:
        return os.path.exists(path)
    return os.access(path, os.R_OK) or os.access(path, os.X_OK)
