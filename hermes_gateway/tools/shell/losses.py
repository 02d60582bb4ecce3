"""Checkpoints before a command, and a question before it destroys what no checkpoint holds."""

import asyncio
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, ToolContext
from hermes_gateway.tools.policy import folders
from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.shell import effects
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.paths import path_of, repository_of
from hermes_gateway.tools.shell.review import Line
from hermes_gateway.tools.shell.words import UNKNOWN, Word

#: With more paths than this, all of the folder that holds them counts as lost.
MAX_PATHS = 5000
#: Likewise for a `find` through more folders than this.
MAX_FOLDERS = 50_000
_REMOVERS = ("rm", "unlink", "shred", "truncate")
_DESTROYERS = (*_REMOVERS, "mv", "cp", "dd", "rsync", "find", "git")


async def take_checkpoints(
    steps: Sequence[Step], folder: str, is_outside: bool, background: bool, context: ToolContext
) -> None:
    """Take a checkpoint of what the line may change, unless it is known to change nothing."""
    changing = [step for step in steps if not effects.is_read_only(step)]
    if not changing:
        return
    if is_outside:
        places = [folder, *(path_of(Word("."), step) for step in changing)]
        known = [resolve(each) for each in dict.fromkeys(places) if each and UNKNOWN not in each][:8]
        covered = list(dict.fromkeys(_folder_to_keep(each, context) for each in known))
    else:
        covered = folders.writable_folders(context)
    await context.checkpoints.before_change(covered, context, outlasts_turn=background)


def _folder_to_keep(folder: str, context: ToolContext) -> str:
    is_ours = any(within(folder, each) for each in folders.writable_folders(context))
    chosen = (
        folders.folder_to_checkpoint(f"{folder}/file", context) if is_ours or repository_of(folder) else None
    )
    return chosen or files.rule_for(context).workspace


async def loss_concern(
    command: str, workdir: str, steps: Sequence[Step], context: ToolContext
) -> Concern | None:
    """Return the question for a confined line that evidently destroys what /rollback could not restore."""
    if not any(
        (step.program in _DESTROYERS and effects.written(step)) or _removes_found(step) for step in steps
    ):
        return None
    doomed = await asyncio.to_thread(_doomed, steps)
    losses, seen = [], list[str]()
    for folder in folders.writable_folders(context):
        paths = [folder if within(folder, each) else each for each in doomed if _overlap(each, folder)]
        if paths and not any(within(folder, outer) for outer in seen):
            losses.append(await context.checkpoints.not_covered(folder, context, paths))
        seen.append(folder)
    if not any(losses):
        return None
    line = Line(command, workdir, context)
    # With a standing approval it would run outside, as the operator's own.
    cure = unconfined.how_to_allow if (unconfined := line.concern()) else ""
    reason = f"it deletes or overwrites files for good. {' '.join(filter(None, losses))}".rstrip(".")
    return Concern(line.action, reason, cure=cure or "To allow it, put it in the job's script.")


def _overlap(path: str, folder: str) -> bool:
    return within(path, folder) or within(folder, path)


def _removes_found(step: Step) -> bool:
    """Whether it removes names that it is handed, as in `find | xargs rm` or `rm $(find)`."""
    return step.program in _REMOVERS and Word(UNKNOWN) in step.words


def _doomed(steps: Sequence[Step]) -> list[str]:
    """Return the existing paths that the steps delete or overwrite, resolved up to their last name."""
    removes_found = any(map(_removes_found, steps))
    found: list[str] = []
    for step in steps:
        paths = list(itertools.islice(_destroyed_by(step, removes_found), MAX_PATHS + 1))
        found += paths if len(paths) <= MAX_PATHS else [os.path.commonpath(paths)]
    return [_entry(path) for path in dict.fromkeys(found) if os.path.lexists(path)]


def _entry(path: str) -> str:
    folder, name = os.path.split(path)
    return resolve(path) if name in ("", ".", "..") else os.path.join(resolve(folder), name)


def _destroyed_by(step: Step, removes_found: bool) -> Iterator[str]:
    program, line = step.program, " ".join(step.arguments)
    if program in ("rm", "unlink"):
        yield from _expanded(effects.written(step), step)
    elif program in ("shred", "truncate", "dd") or (program == "rsync" and "--delete" in line):
        yield from map(resolve, _expanded(effects.written(step), step))
    elif program in ("mv", "cp") and not re.search(r"(^| )(-[a-zA-Z]*[nbit]\b|--no-clobber|--backup)", line):
        *sources, target = effects.operands(step) or [Word("")]
        for path in _expanded([target], step):
            names = (os.path.basename(each.rstrip("/")) for each in _expanded(sources, step))
            replaced = [os.path.join(path, name) for name in names] if os.path.isdir(path) else [path]
            # Copying writes through a link, while moving replaces it.
            yield from (
                resolve(each) if program == "cp" else each for each in replaced if os.path.isfile(each)
            )
    elif program == "find" and (removes_found or re.search(r"-(delete|exec(dir)? (rm|shred))\b", line)):
        yield from _found_by(step)
    elif (git := effects.git_call(step)) and git[1][:1] == ["clean"]:
        options = "".join(each for each in git[1] if re.fullmatch(r"-\w+", each))
        if "x" in options.lower() and "n" not in options and "--dry-run" not in git[1]:
            words = [Word(each, "*" in each) for each in git[1][1:] if not each.startswith("-")]
            has_exceptions = "e" in options
            yield from _expanded([Word(".")] if has_exceptions or not words else words, Step((), git[0]))


def _expanded(words: Sequence[Word], step: Step) -> Iterator[str]:
    for word in words:
        if (path := path_of(word, step)) and UNKNOWN not in path:
            pattern = os.path.join(glob.escape(step.folder), word.text)
            yield from glob.iglob(pattern) if word.has_wildcard else [path]


def _found_by(step: Step) -> Iterator[str]:
    """Yield what a `find` matches by name. Its other tests are taken to pass, except for `-empty`."""
    arguments = step.arguments
    if "-empty" in arguments:
        return
    patterns = [
        pattern.lower()
        for before, test, pattern in zip(["", *arguments], arguments, arguments[1:], strict=False)
        if test in ("-name", "-iname") and before not in ("!", "-not")
    ]
    for root in _expanded(effects.find_roots(step), step):
        if not patterns or ("-prune" in arguments and "-o" in arguments):
            yield root
            continue
        for count, (folder, subfolders, names) in enumerate(os.walk(root)):
            if count > MAX_FOLDERS:
                yield root
                break
            matches = [name for name in (*subfolders, *names) if _fits(name, patterns)]
            subfolders[:] = set(subfolders) - {".git", *matches}
            yield from (os.path.join(folder, name) for name in matches)


def _fits(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in patterns)
