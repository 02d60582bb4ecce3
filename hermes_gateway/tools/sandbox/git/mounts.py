"""Chooses the mounts that keep a confined command from changing what the person's repositories run."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from hermes_gateway.system import no_links
from hermes_gateway.tools.policy.path_rule import within
from hermes_gateway.tools.sandbox.git.command_line import needs_of
from hermes_gateway.tools.sandbox.git.repository import Repository, Surroundings
from hermes_gateway.tools.sandbox.git.survey import Survey

#: With more repositories than this, those that a foreground command is not about get only their hooks
#: mounted. Each mount delays the command, and the sweep covers the rest.
FEW_REPOSITORIES = 4
MAX_MOUNTS = 500
_CALLS_GIT = re.compile(r"(?<![\w./-])(/usr/bin/)?git\s")


class Mount(NamedTuple):
    """An existing, resolved path to bind onto itself."""

    path: str
    writable: bool


class CommandLine(NamedTuple):
    """A shell command that is about to run in the sandbox."""

    text: str
    cwd: str
    background: bool

    @property
    def only_reads_git(self) -> bool:
        """Whether it gets whole Git folders read-only, as a background command does unless it calls Git.

        The person goes on working while a server runs. What they change in a folder that the server cannot
        write is provably theirs, and so is never disarmed.
        """
        return self.background and not _CALLS_GIT.search(self.text)


def choose_mounts(
    survey: Survey, around: Surroundings, persons: Collection[str], command: CommandLine
) -> list[Mount]:
    """Return the mounts for the repositories, each before those inside it."""
    # A repository that a command made needs none, until the person gives it a hook or a risky setting.
    with_code = {owner for finding, owner in survey.findings if finding.kind != "destination"}
    guarded = [
        each
        for each in survey.repositories
        if each.identity in persons
        or each.identity in with_code
        or (command.only_reads_git and _is_near(each, around, command))
    ]
    guarded = [each for each in guarded if each.exists or any(map(around.holds, each.code))]
    if not guarded:
        return []
    needs = needs_of(command.text, command.cwd, around.user_home)
    wanted: dict[str, bool] = {}
    work_folders = [*around.folders, *(each.folder for each in survey.repositories if each.is_worktree)]
    for repository in sorted(guarded, key=lambda each: not _is_near(each, around, command)):
        folder = repository.folder.removesuffix("/.git")
        if folder not in around.folders and any(within(folder, path) for path in needs.removes):
            continue
        with_config = not needs.writes_config and (
            command.background or len(guarded) <= FEW_REPOSITORIES or _is_near(repository, around, command)
        )
        # People keep worktrees inside a bare repository, and those must stay writable.
        is_read_only = command.only_reads_git and not any(
            each.startswith(f"{repository.common_dir}/") for each in work_folders
        )
        if len(wanted) < MAX_MOUNTS:
            wanted.update(_mounts_of(repository, around, with_config, is_read_only))
    mounts: list[Mount] = []
    covered: tuple[str, ...] = ()
    for path, writable in sorted(wanted.items()):
        # A Git folder is among the writable folders if one of those is its linked worktree.
        is_shared_git_dir = command.only_reads_git and path.endswith("/.git")
        if not path.startswith(covered) and (path not in around.folders or is_shared_git_dir):
            mounts.append(Mount(path, writable))
            covered += () if writable else (f"{path}/",)
    return mounts


def _is_near(repository: Repository, around: Surroundings, command: CommandLine) -> bool:
    folder = repository.folder
    return within(command.cwd, folder) or folder in around.folders or os.path.basename(folder) in command.text


def _mounts_of(
    repository: Repository, around: Surroundings, with_config: bool, is_read_only: bool
) -> Iterator[tuple[str, bool]]:
    """Yield each path, and whether it is writable."""
    hooks = f"{repository.common_dir}/hooks"
    if hooks in repository.code and around.holds(hooks) and not os.path.lexists(hooks):
        _make_folder(hooks)
    for path in (*repository.code, *(repository.bookkeeping if with_config else ())):
        if around.holds(path) and os.path.lexists(path):
            yield path, False
    # A mount point cannot be renamed, so a copy with other hooks cannot take its place.
    for folder in {repository.git_dir, repository.common_dir} if with_config else ():
        if around.holds(folder):
            yield folder, not is_read_only


def _make_folder(path: str) -> None:
    """Only what exists can be mounted, and an empty hooks folder changes nothing for Git."""
    with contextlib.suppress(OSError):
        os.close(no_links.open_folder(path, create=True))
