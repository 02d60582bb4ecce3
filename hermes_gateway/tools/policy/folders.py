"""Trusted folders: one question lets the file tools and confined commands write in a whole folder."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

from hermes_gateway.system import no_links
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, PolicyContext, ToolContext
from hermes_gateway.tools.policy.path_rule import OUTSIDE, within

#: People keep all their projects in a folder with such a name, so a new project is one level further down.
_COLLECTIONS = {"code", "dev", "git", "projects", "repos", "src", "work"}


def writable_folders(context: PolicyContext) -> list[str]:
    """Return the workspace and the trusted folders that exist, resolved, each before those inside it.

    A folder that cannot be trusted is left out, even if it is the workspace or a grant names it.
    """
    workspace = files.rule_for(context).workspace
    return [path for path in _trusted(context) if path == workspace or os.path.isdir(path)]


def writable_files(context: PolicyContext) -> list[str]:
    """Return the existing single files that a grant names and that commands may write, resolved."""
    rule, runnable = files.rule_for(context), files.runnable_paths(context)
    return [
        path
        for path in files.granted_paths("write", context)
        if os.path.isfile(path)
        and rule.writing(path, runnable) == OUTSIDE
        and not (rule.reading(path) or rule.is_system_place(path))
    ]


def trust_concern(path: str, context: PolicyContext, *, is_folder: bool = False) -> Concern | None:
    """Return the question that would make a resolved path's folder writable.

    It is None if the folder is writable already, and also if it cannot be trusted. `is_folder` says that a
    path which does not exist yet will be a folder.
    """
    if any(within(path, folder) for folder in _trusted(context)):
        return None
    if not (folder := folder_to_trust(path, context, is_folder=is_folder)):
        return None
    details = None
    if isinstance(context, ToolContext):
        details = partial(context.checkpoints.not_covered, folder, context)
    reason = f"{folder} is not a trusted folder yet"
    return Concern(f"write {path}", reason, (f"write:{folder}",), lasting=True, details=details)


def folder_to_trust(path: str, context: PolicyContext, *, is_folder: bool = False) -> str | None:
    """Return a resolved path's Git root, or else its folder, or None if neither can be trusted."""
    rule, runnable = files.rule_for(context), files.runnable_paths(context)
    folders = list(_upwards(path if is_folder or os.path.isdir(path) else os.path.dirname(path)))
    root = next((each for each in folders if os.path.lexists(f"{each}/.git")), None)
    # Of folders that do not exist yet, the outermost is the new project.
    missing = [each for each in folders if not os.path.lexists(each)]
    if missing[1:] and os.path.basename(missing[-1]).lower() in _COLLECTIONS:
        missing.pop()
    choices = (root, *reversed(missing), *folders[:1])
    return next((each for each in choices if each and rule.can_be_writable(each, runnable)), None)


def folder_to_checkpoint(path: str, context: PolicyContext) -> str | None:
    """Return the folder whose checkpoint covers a change to a resolved path, if there is one."""
    holding = [folder for folder in _trusted(context) if within(os.path.dirname(path), folder)]
    return holding[-1] if holding else folder_to_trust(path, context)


def create_trusted(folders: Iterable[str], context: PolicyContext) -> None:
    """Make the trusted folders that are or hold these resolved folders, so that they can be mounted.

    A grant alone does not say whether a missing path is to be a file or a folder. Raises `OSError`.
    """
    trusted = _trusted(context)
    for path in {top for folder in folders for top in trusted if within(folder, top)}:
        if not os.path.lexists(path):
            os.close(no_links.open_folder(path, create=True))


def _trusted(context: PolicyContext) -> list[str]:
    rule, runnable = files.rule_for(context), files.runnable_paths(context)
    paths = sorted({rule.workspace, *files.granted_paths("write", context)})
    return [path for path in paths if rule.can_be_writable(path, runnable)]


def _upwards(folder: str) -> Iterator[str]:
    """Yield a folder and each one above it, except the root."""
    while folder.strip("/"):
        yield folder
        folder = os.path.dirname(folder)
