"""What the `write_file` and `patch` tools share."""

import os
import threading
from collections.abc import Iterable

from hermes_gateway.system import no_links
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.located import Located
from hermes_gateway.tools.policy import folders
from hermes_gateway.tools.policy.path_rule import BELONGS_TO_GIT
from hermes_gateway.tools.sandbox.scratch import scratch_for

MAX_EDITED_BYTES = 8 << 20
#: Held during each edit. Parallel calls often edit one file, and each must see the other's change.
EDIT_LOCK = threading.Lock()
_PREVIEW_CHARS = 3000


def is_protected(file: Located, context: ToolContext) -> bool:
    """Whether writing the file needs approval even in a trusted folder."""
    if file.in_scratch:
        return False
    return bool(files.judge_write(file.path, context, anywhere=True) or _git_concern(file.path, context))


def _git_concern(path: str, context: ToolContext) -> Concern | None:
    """Return the question about a file that a repository's settings name, such as a hook in `.husky`."""
    # It is slow to import, and many gateways never write a file.
    from hermes_gateway.tools.policy.repositories import is_obeyed_by_git

    if not is_obeyed_by_git(path, context) or path in files.granted_paths("write", context):
        return None
    return Concern(f"write {path}", f"{path} {BELONGS_TO_GIT}", (f"write:{path}",))


def write_concern(file: Located, context: ToolContext) -> Concern | None:
    """Return the question about writing a file. It is about the file's folder if that can be trusted."""
    if file.in_scratch:
        return None
    if not (concern := files.judge_write(file.path, context)):
        return _git_concern(file.path, context)
    approvals = context.settings.approvals
    # Whoever wants to see each command, and has no sandbox, gets no yes that outlasts the call.
    asks_each_time = approvals.mode == "manual" and not (approvals.trust_read_only or context.confined)
    if asks_each_time or is_protected(file, context):
        return _git_concern(file.path, context) or concern
    return folders.trust_concern(file.path, context) or concern


def preview(text: str, changed: Iterable[Located], context: ToolContext) -> str:
    """Return as much of a change as a question shows. What will be run or obeyed is shown whole."""
    hidden = len(text) - _PREVIEW_CHARS
    if hidden <= 0 or any(is_protected(file, context) for file in changed):
        return text
    return f"{text[:_PREVIEW_CHARS]}\n[... and {hidden} more characters]"


async def before_change(changed: list[Located], context: ToolContext) -> None:
    """Take a checkpoint of the folders that hold these files, and make the sandbox's /tmp if it is needed."""
    paths = [file.path for file in changed if not file.in_scratch]
    if len(paths) < len(changed):
        with files.explained("/tmp"):
            scratch_for(context)
    if holding := {folder for path in paths if (folder := folders.folder_to_checkpoint(path, context))}:
        await context.checkpoints.before_change(sorted(holding), context)


def mode_to_keep(file: Located, context: ToolContext) -> int | None:
    """Return a file's mode, or None if it does not exist. Raises `ToolError` if it must not be replaced."""
    try:
        with no_links.parent_of(file.path) as (folder, name):
            status = no_links.status_in(folder, name)
            files.check_ordinary(status, context.settings.home, file.name)
            if not os.access(name, os.W_OK, dir_fd=folder):
                raise ToolError(f"{file.name} is read-only.")
    except FileNotFoundError:
        return None
    return status.st_mode
