"""Where on the machine the words of an outline point, and what the sandbox makes of those places."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, PolicyContext, ToolContext
from hermes_gateway.tools.policy import folders
from hermes_gateway.tools.policy.path_rule import PRIVATE, resolve, within
from hermes_gateway.tools.sandbox.scratch import TMP, TmpView, kept_in_tmp
from hermes_gateway.tools.shell import effects
from hermes_gateway.tools.shell.outline import Step, outline
from hermes_gateway.tools.shell.words import UNKNOWN, Word

#: A review runs on the gateway's loop, so each search looks at no more paths than this.
MAX_PATHS = 200


class Write(NamedTuple):
    """A resolved path to which a line evidently writes."""

    path: str
    #: If it does not exist yet, it is going to be a folder.
    is_folder: bool = False


def steps_of(command: str, folder: str, context: PolicyContext) -> Sequence[Step]:
    settings = context.settings
    return outline(command, folder, files.user_home(settings), str(settings.home.root))


def path_of(word: Word, step: Step) -> str:
    """Return the word as an absolute path, not resolved, or an empty string if its start is unknown."""
    path = os.path.join(step.folder, word.text)
    return "" if not word.text or word.text.startswith(UNKNOWN) or path.startswith(UNKNOWN) else path


def _known_part(path: str) -> str:
    """Return the path, or else the folder above the first name in it that is unknown."""
    return os.path.dirname(path.partition(UNKNOWN)[0]) if UNKNOWN in path else path


def distinct(paths: Iterable[str]) -> list[str]:
    return [path for path in dict.fromkeys(paths) if path][:MAX_PATHS]


def repository_of(folder: str) -> str:
    while folder.strip("/") and not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
    return folder.rstrip("/")


def writes(steps: Iterable[Step]) -> list[Write]:
    """Return where the steps evidently write."""
    found: dict[str, bool] = {}
    for step in steps:
        for word in (*step.writes, *effects.written(step)):
            path = path_of(word, step)
            makes_folder = step.program.startswith(("mkdir", "git", "python", "tar", "unzip", "rsync"))
            is_folder = (makes_folder and word not in step.writes) or UNKNOWN in path or path.endswith("/")
            # Removing or moving a link changes the folder that holds it.
            if step.program in ("rm", "unlink", "mv", "ln") and word not in step.writes:
                path = os.path.dirname(path) if os.path.islink(_known_part(path)) else path
            if path and len(found) < MAX_PATHS:
                found.setdefault(_known_part(path), is_folder)
    return [Write(resolve(path), is_folder) for path, is_folder in found.items()]


def repositories_worked_in(steps: Iterable[Step]) -> list[Write]:
    """Return the repositories in which the steps run programs that may write anything."""
    places = (_known_part(path_of(Word("."), step)) for step in steps if effects.may_write_its_folder(step))
    return [Write(folder, True) for folder in map(resolve, distinct(places)) if repository_of(folder)]


def not_mounted(found: Iterable[Write], context: PolicyContext) -> list[Write]:
    """Return those whose place on the machine a confined command cannot change."""
    if not (writes := [write for write in found if not within(write.path, "/dev")]):
        return []
    writable = [*folders.writable_folders(context), *folders.writable_files(context), "/proc/self"]
    return [write for write in writes if not any(within(write.path, each) for each in writable)]


def unwritable(found: Iterable[Write], context: PolicyContext) -> list[Write]:
    """Return those at which a confined command would fail."""
    return [write for write in not_mounted(found, context) if not in_own_tmp(write.path, context)]


def _is_in_tmp(path: str, context: PolicyContext) -> bool:
    return within(path, TMP) and not any(within(path, kept) for kept in kept_in_tmp(context))


def in_own_tmp(path: str, context: PolicyContext) -> str:
    """Return where on the machine a path in the sandbox's own /tmp lies, or else an empty string."""
    if not isinstance(context, ToolContext):
        return path if _is_in_tmp(path, context) else ""
    name, on_machine = TmpView(context).locate(path, writing=True)
    return "" if name == on_machine else on_machine


def only_in_machines_tmp(path: str, context: PolicyContext) -> bool:
    """Whether the path exists in the machine's /tmp, and a confined command would not find it."""
    path = os.path.normpath(path)
    is_there = path != TMP and _is_in_tmp(path, context) and os.path.lexists(path)
    return is_there and not os.path.lexists(in_own_tmp(path, context))


def trust_concerns(found: Iterable[Write], context: PolicyContext) -> list[Concern]:
    """Return the questions that would make these writable, without a folder that lies in another of them."""
    concerns = (folders.trust_concern(write.path, context, is_folder=write.is_folder) for write in found)
    by_grant = {concern.grants[0]: concern for concern in concerns if concern and concern.grants}
    return [
        concern
        for grant, concern in by_grant.items()
        if not any(grant != other and within(grant, other) for other in by_grant)
    ]


def hidden(named: Iterable[tuple[Word, Step]], context: PolicyContext) -> Iterator[str]:
    """Yield the existing credentials and private files among the words."""
    rule = files.rule_for(context)
    for path in distinct(_known_part(path_of(word, step)) for word, step in named):
        path = resolve(os.path.dirname(path) if "*" in os.path.basename(path) else path)
        if os.path.exists(path) and rule.reading(path) == PRIVATE:
            yield path
