"""What the file tools share: finding a path, judging it, and opening it without harm to the gateway."""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from hermes_gateway.config.files.atomic import write_atomically
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.system import no_links
from hermes_gateway.tools.base import Concern, PolicyContext, ToolError
from hermes_gateway.tools.policy.configured_files import obeyed_files, private_files
from hermes_gateway.tools.policy.path_rule import (
    OUTSIDE,
    PathRule,
    identity,
    links_on_the_way,
    resolve,
    within,
)

#: The variables that list folders from which any command may load code.
CODE_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
MAX_PATH = 4096


def user_home(settings: Settings) -> str:
    return settings.environment.get("HOME") or os.path.expanduser("~")


def absolute(path: str, context: PolicyContext) -> str:
    """Return the absolute form of a path that the model gave, relative to the working folder or to `~`."""
    if "\0" in path or len(path) > MAX_PATH:
        raise ToolError(f"A path has at most {MAX_PATH} characters, and no NUL.")
    if path.partition("/")[0] == "~":
        return user_home(context.settings) + path[1:]
    return os.path.join(context.workdir or context.settings.workspace, path)


def locate(path: str, context: PolicyContext) -> str:
    """Return the real path, with links resolved, of a path that the model gave."""
    return resolve(absolute(path, context))


class _Snapshot:
    """What one version of the settings makes of the file system. Finding that out lists folders."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.expires = settings, time.monotonic() + 1
        user = user_home(settings)
        private = private_files(settings, user)
        self.rule = PathRule(str(settings.home.root), str(settings.workspace), user, private)
        searched = ":".join(settings.environment.get(name, "") for name in CODE_SEARCH_PATHS)
        programs = filter(os.path.isabs, searched.split(":"))
        self.runnable = (*obeyed_files(settings, user), *programs)


_latest: _Snapshot | None = None


def _snapshot(settings: Settings) -> _Snapshot:
    global _latest
    if not (snapshot := _latest) or snapshot.settings is not settings or time.monotonic() > snapshot.expires:
        _latest = snapshot = _Snapshot(settings)
    return snapshot


def rule_for(context: PolicyContext) -> PathRule:
    """Return the path rule for the context's settings. It may be up to a second old."""
    return _snapshot(context.settings).rule


def granted_paths(kind: str, context: PolicyContext) -> list[str]:
    """Return the resolved paths of the `read` or `write` grants.

    A grant is left out if it leads through a link that the model could have planted.
    """
    found = []
    for path in _named_in_grants(kind, context):
        if not (links := links_on_the_way(path)):
            found.append(os.path.normpath("/" + path.lstrip("/")))
        elif not any(_may_be_planted(link, context) for link in links):
            # Only the links that were judged are followed, since another may have appeared meanwhile.
            found.append(resolve(path, functools.partial(_read_link_among, links)))
    return found


def _named_in_grants(kind: str, context: PolicyContext) -> list[str]:
    parts = (grant.partition(":") for grant in context.allowed)
    return [absolute(path, context) for each, _, path in parts if each == kind and path]


def _read_link_among(links: list[str], path: str) -> str:
    return os.readlink(path) if path in links else ""


def _may_be_planted(link: str, context: PolicyContext) -> bool:
    rule, folder = rule_for(context), os.path.dirname(link)
    if not rule.can_be_writable(folder, runnable_paths(context)):
        return False
    # Another conversation may trust the folder, or may have done so.
    if context.confined or within(folder, rule.workspace):
        return True
    return any(within(folder, os.path.normpath(path)) for path in _named_in_grants("write", context))


def judge_read(path: str, context: PolicyContext) -> Concern | None:
    """Return why reading a located path needs approval, or None if it does not."""
    return unless_readable(path, rule_for(context).reading(path), context)


def unless_readable(path: str, reason: str, context: PolicyContext) -> Concern | None:
    """Return the question about reading a path, or None if there is no reason to ask or a grant covers it."""
    if not reason or path in granted_paths("read", context):
        return None
    return Concern(f"read {path}", f"{path} {reason}", (f"read:{path}",))


def runnable_paths(context: PolicyContext) -> tuple[str, ...]:
    """Return what gets run unasked and may lie anywhere: the operator's scripts, and PATH's folders."""
    return (*map(str, context.hook_scripts), *_snapshot(context.settings).runnable)


def judge_write(path: str, context: PolicyContext, *, anywhere: bool = False) -> Concern | None:
    """Return why writing a located path needs approval, or None if it does not.

    With `anywhere`, being outside the workspace is no reason, and only the protected paths raise a concern.
    """
    reason = rule_for(context).writing(path, runnable_paths(context))
    if not reason or (anywhere and reason == OUTSIDE):
        return None
    # A grant for a folder does not reach the protected paths inside it.
    if any(
        within(path, grant) if reason == OUTSIDE else path == grant
        for grant in granted_paths("write", context)
    ):
        return None
    # A skill gets the secrets that its header declares, so a person must see each change to it.
    is_skill = reason != OUTSIDE and path.lower().endswith("/skill.md")
    return Concern(f"write {path}", f"{path} {reason}", () if is_skill else (f"write:{path}",))


def join_concerns(action: str, concerns: Iterable[Concern | None]) -> Concern | None:
    """Return one question for all the concerns.

    Its answer can be remembered only if each of theirs can, and a plain yes lasts only if it does for each.
    """
    if not (found := [concern for concern in concerns if concern]):
        return None
    reasons = list(dict.fromkeys(concern.reason for concern in found))
    grants = dict.fromkeys(grant for concern in found for grant in concern.grants)
    # Concerns with the same reason have the same details, which may be slow to work out.
    sources = {concern.reason: concern.details for concern in found if concern.details}

    async def details() -> str:
        return " ".join(filter(None, [await source() for source in list(sources.values())[:5]]))

    return Concern(
        action,
        "; ".join(reasons[:5]) + (f"; and {len(reasons) - 5} more" if reasons[5:] else ""),
        tuple(grants) if len(reasons) <= 5 and all(concern.grants for concern in found) else (),
        lasting=all(concern.lasting for concern in found),
        details=details if sources else None,
    )


@contextlib.contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn an `OSError` into a `ToolError` that names the path."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from None


def check_ordinary(status: os.stat_result, home: Home, name: str) -> None:
    """Raise `ToolError` for what this process must not open, whoever approves."""
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
        raise ToolError(f"{name} is {kind}, not a file.")
    # Closing any handle to a file drops every POSIX lock that this process holds on it.
    locked = (f"{home.database}", f"{home.database}-wal", f"{home.database}-shm", str(home.lock))
    if (status.st_dev, status.st_ino) in map(identity, locked):
        raise ToolError(f"{name} is in use by the gateway, and the file tools never open it.")


def open_ordinary(path: str, home: Home, shown_as: str = "") -> BinaryIO:
    """Open the ordinary file at a resolved path for reading, through no link."""
    with no_links.parent_of(path) as (folder, name):
        check_ordinary(checked := no_links.status_in(folder, name), home, shown_as or path)
        descriptor = no_links.open_in(folder, name)
    status = os.fstat(descriptor)
    if not (stat.S_ISREG(status.st_mode) and os.path.samestat(status, checked)):
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
        # If the gateway's database has just been put there, it stays open, so that its locks hold.
        check_ordinary(status, home, shown_as or path)
    return open(descriptor, "rb")


def read_start(path: str, home: Home, limit: int) -> bytes:
    """Return the first `limit` bytes of the ordinary file at a resolved path."""
    with open_ordinary(path, home) as file:
        return file.read(limit)


def write_resolved(path: str, content: bytes, mode: int | None = None) -> None:
    """Write all of `content` or nothing to a resolved path, through no link, making folders as needed."""
    with no_links.parent_of(path, create=True) as (folder, name):
        write_atomically(name, content, mode, dir_fd=folder)


def replace_file(path: str, content: bytes, mode: int | None = None) -> None:
    """Like `write_resolved`, but it follows links to the folder. It is for where no command can write."""
    folder, name = os.path.split(path)
    write_resolved(f"{os.path.realpath(folder)}/{name}", content, mode)
