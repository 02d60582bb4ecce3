"""Finds all the repositories that reach into some writable folders, and what each could run."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from hermes_gateway.tools.sandbox.git.disk import digest, lasting_identity
from hermes_gateway.tools.sandbox.git.repository import (
    DISARMED,
    NO_REPOSITORY,
    Finding,
    Repository,
    Surroundings,
    enclosing,
    link_finding,
)
from hermes_gateway.tools.sandbox.git.walker import Found, Walker

MAX_REMEMBERED = 4096


class Survey(NamedTuple):
    """The state of some writable folders."""

    repositories: list[Repository]
    #: Each finding in the folders, with its repository's identity if it has one.
    findings: list[tuple[Finding, str]]
    matches: list[str]

    def keys(self) -> set[str]:
        return {finding.key for finding, _ in self.findings}


class Surveyor:
    """Makes surveys, reading again only the repositories that changed. One thread may use it at a time."""

    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._known: dict[tuple[str, bool, Surroundings], Repository] = {}

    def survey(self, around: Surroundings, *, at_rest: bool) -> Survey:
        """`at_rest` says that no confined command is running.

        One that is can go on writing through a memory map, which changes no ctime. So nothing that is read
        during its life is remembered.
        """
        inner = {each for each in around.folders for top in around.folders if each.startswith(f"{top}/")}
        roots = [folder for folder in around.folders if folder not in inner]
        trees = [self._walker.scan(root) for root in roots]
        places = [place for root in roots for place in enclosing(os.path.dirname(root)) if place[1]]
        places += [(folder, True) for tree in trees for folder in tree.worktrees]
        places.append((NO_REPOSITORY, False))
        repositories = [self.repository(*place, around, at_rest) for place in dict.fromkeys(places)]
        # Git looks for a relative `core.hooksPath` in the Git folder only when a push arrives there.
        seen = {each.git_dir for each in repositories if not each.values("core.hookspath")}
        for folder in (folder for tree in trees for folder in tree.git_dirs if folder not in seen):
            repositories.append(self.repository(folder, False, around, at_rest))
        findings = [(one, each.identity) for each in repositories for one in each.findings]
        findings += [(finding, "") for tree in trees for finding in _loose_findings(tree)]
        return Survey(
            [each for each in repositories if each.exists or each.folder == NO_REPOSITORY],
            [each for each in findings if around.holds(each[0].path)],
            [path for tree in trees for path in (*tree.matches, *tree.closed)],
        )

    def repository(self, folder: str, is_worktree: bool, around: Surroundings, at_rest: bool) -> Repository:
        key = (folder, is_worktree, around)
        if (known := self._known.get(key)) and known.reader.is_current():
            return known
        repository = Repository(*key)
        if len(self._known) >= MAX_REMEMBERED:
            self._known.clear()
        if at_rest:
            self._known[key] = repository
        return repository


def _loose_findings(tree: Found) -> Iterator[Finding]:
    # Git writes through a link such as `.git/FETCH_HEAD`, wherever it leads.
    for path in tree.git_links:
        with contextlib.suppress(OSError):
            if not path.endswith(DISARMED):
                yield link_finding(path, os.readlink(path))
    # Git can enter a folder that cannot be listed, so a repository could hide in one.
    for path in tree.closed:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if status.st_uid == os.getuid() and status.st_mode & stat.S_IXUSR:
                yield Finding(digest("closed", lasting_identity(path)), "closed", path)
