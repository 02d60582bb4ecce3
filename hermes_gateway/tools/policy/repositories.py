"""Even `git status` runs the programs that a repository's settings name, so the repository is judged too."""

import os
from collections.abc import Sequence

from hermes_gateway.tools import files
from hermes_gateway.tools.base import PolicyContext
from hermes_gateway.tools.policy.path_rule import SCRATCH_FOLDER, resolve, within
from hermes_gateway.tools.sandbox.git.config_file import read_settings
from hermes_gateway.tools.sandbox.git.disk import Reader
from hermes_gateway.tools.sandbox.git.harmless import affects_reading
from hermes_gateway.tools.sandbox.git.repository import Repository, Surroundings, enclosing, global_files


def surroundings(folders: Sequence[str], context: PolicyContext) -> Surroundings:
    """Return what repositories are judged against, given the writable folders."""
    rule = files.rule_for(context)
    config_files = global_files(context.settings.environment, rule.user_home)
    return Surroundings(tuple(folders), rule.user_home, config_files, f"{rule.home}/{SCRATCH_FOLDER}")


def repositories_at(folder: str, context: PolicyContext) -> list[Repository]:
    """Return the repositories at and above a resolved folder, the nearest first."""
    around = surroundings((), context)
    return [each for place in enclosing(folder) if (each := Repository(*place, around)).exists]


def is_obeyed_by_git(path: str, context: PolicyContext) -> bool:
    """Whether Git would run a resolved path, or take settings from it, even if it does not exist yet."""
    folded = path.lower()
    for repository in repositories_at(os.path.dirname(path), context):
        own = (repository.git_dir, repository.common_dir, *repository.code, *repository.bookkeeping)
        if any(within(folded, each.lower()) for each in own):
            return True
    # With the HEAD that is there already, these would make a bare repository of a folder.
    return any(
        within(folded, f"{folder.lower()}/{name}")
        for folder, is_worktree in enclosing(os.path.dirname(path))
        for name in (() if is_worktree else ("commondir", "objects", "refs"))
    )


def repository_risk(folder: str, shows_content: bool, context: PolicyContext) -> str:
    """Return why git should not run unasked in this resolved folder, or an empty string."""
    if within(folder, "/proc"):
        return f"{folder} is the inside of a process"
    for root, is_worktree in enclosing(folder):
        if not is_worktree or os.path.lexists(f"{root}/HEAD"):
            return f"{root} may be a bare repository, whose settings can run programs"
        if risk := _risk_in(root, shows_content, context):
            return risk
        # Git looks further up if this one is no repository after all.
        if all(os.path.exists(f"{root}/.git/{name}") for name in ("HEAD", "objects", "refs")):
            break
    return ""


def _risk_in(root: str, shows_content: bool, context: PolicyContext) -> str:
    rule, config = files.rule_for(context), f"{root}/.git/config"
    if shows_content and (within(rule.home, root) or within(rule.user_home, root) or rule.reading(root)):
        return f"the repository {root} may hold credentials"
    if not (text := Reader().text(resolve(config))):
        return f"the settings of the repository {root} cannot be checked"
    elsewhere = any(os.path.lexists(f"{root}/.git/{name}") for name in ("commondir", "config.worktree"))
    risky = any(affects_reading(each.key, each.value) for each in read_settings(text))
    if risky or elsewhere or os.path.islink(f"{root}/.git"):
        return f"the settings of the repository {root} can run programs"
    return ""
