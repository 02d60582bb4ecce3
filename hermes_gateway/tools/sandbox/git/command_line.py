"""Recognises the command lines that need fewer mounts, and that run nothing which could abuse that.

Git replaces its config file to record a branch's upstream, and `rm -r` removes folders. A mount point allows
neither. Whatever such a line does leave behind is still swept.
"""

import os
import re
from typing import NamedTuple

from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.sandbox.git.harmless import is_harmless
from hermes_gateway.tools.shell.syntax import Redirect, read_steps
from hermes_gateway.tools.shell.words import FolderLister, NotUnderstood, Word

_WRITES_CONFIG = {"branch", "checkout", "config", "sparse-checkout", "submodule", "switch", "worktree"}
_OTHER_GIT = {
    *("add", "cherry-pick", "clone", "commit", "diff", "fetch", "init", "log", "merge", "pull", "push"),
    *("rebase", "remote", "reset", "restore", "rev-parse", "show", "stash", "status", "tag"),
}
_READERS = {"cat", "echo", "grep", "head", "ls", "pwd", "tail", "test", "true", "wc"}
_MAY_NEED_SOMETHING = re.compile(rf"\brm\s|\bgit\s.*({'|'.join(_WRITES_CONFIG)}|push)", re.DOTALL)
_RUNS_A_COMMAND = re.compile(r"foreach$|-x|--(exec|upload-pack|receive-pack|output)")


class Needs(NamedTuple):
    """What a command line must be able to do."""

    writes_config: bool = False
    #: Resolved paths that it removes.
    removes: tuple[str, ...] = ()


def needs_of(command: str, cwd: str, user_home: str) -> Needs:
    """Return what a line of plain `git` and `rm` commands needs. Any other line needs nothing."""
    if not _MAY_NEED_SOMETHING.search(command):
        return Needs()
    writes_config, removes, lister = False, [], FolderLister()
    try:
        for step in read_steps(command, {"HOME": user_home}):
            if isinstance(step, Redirect):
                if step.writes and step.target.text != "/dev/null":
                    return Needs()
                continue
            program, *arguments = (word.text for word in step.words)
            if program == "git":
                writes_config |= _git_writes_config(arguments)
            elif program == "cd" and len(arguments) == 1:
                cwd = lister.expand(step.words[1], cwd)[-1]
            elif program == "rm":
                removes += _removed(step.words[1:], cwd, lister)
            elif program not in _READERS:
                return Needs()
    except (NotUnderstood, UnicodeError):
        return Needs()
    return Needs(writes_config, tuple(removes))


def _removed(words: list[Word], cwd: str, lister: FolderLister) -> list[str]:
    paths = [path for word in words if not word.text.startswith("-") for path in lister.expand(word, cwd)]
    return [resolve(path) for path in paths if os.path.basename(path) not in (".", "..")]


def _git_writes_config(arguments: list[str]) -> bool:
    while arguments[:1] in (["-C"], ["--no-pager"]):
        arguments = arguments[2 if arguments[0] == "-C" else 1 :]
    name, *rest = arguments or [""]
    if name not in _WRITES_CONFIG | _OTHER_GIT or any(map(_RUNS_A_COMMAND.match, rest)):
        raise NotUnderstood("another Git command")
    if name != "config":
        return name in _WRITES_CONFIG or (name == "push" and bool({"-u", "--set-upstream"} & set(rest)))
    key, value, *_ = *(word for word in rest if not word.startswith("-")), "", ""
    if is_harmless(key.lower(), value):
        return True
    if value or "--unset" in " ".join(rest):
        raise NotUnderstood("a risky setting")
    return False
