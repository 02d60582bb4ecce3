"""What the model is told when the sandbox has made a command fail, or has hidden what it looked for."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from hermes_gateway.tools import files
from hermes_gateway.tools.background import ASK_TO_LEAVE
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.policy.path_rule import PRIVATE, resolve
from hermes_gateway.tools.shell import effects, paths
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.words import UNKNOWN, Word

_READ_ONLY = re.compile(
    r"Read-only file system|\bEROFS\b|attempt to write a readonly database", re.IGNORECASE
)
_UNREADABLE = re.compile(
    r"Permission denied|\bEACCES\b|can only add regular files|unsupported file type|No such file",
    re.IGNORECASE,
)
#: What a failed command printed, and what the sandbox then denied.
_DENIALS = (
    (
        r"(sudo|su|doas): .*(no new privileges|setuid|owned by uid|effective uid|Operation not permitted)",
        "Nothing can gain rights in the sandbox.",
    ),
    (
        r"(socket|\.sock\b|connect|\bbus\b).*(Operation not permitted|EPERM)|EPERM.*\.sock\b"
        r"|socket\.py[\s\S]{0,400}Operation not permitted|(connect to|Is) the docker daemon",
        "The sandbox allows no Unix sockets.",
    ),
    (
        r"Temporary failure in name resolution|Could not resolve host|\bEAI_AGAIN\b|Network is unreachable",
        "The sandbox has no DNS, and reaches other hosts only through the proxy in $HTTPS_PROXY.",
    ),
    (
        r"Device or resource busy|\bEBUSY\b",
        "The sandbox does not let protected or hidden files, or their folders, be moved or removed.",
    ),
    (
        r"could not read Username|gpg failed to sign|Couldn't load public key",
        "The sandbox hides the user's credentials and keys.",
    ),
)
#: Errors come last, and the search runs on the gateway's loop.
_SEARCHED_LINES, _SEARCHED_WIDTH = 60, 400


def _last_lines(output: str) -> list[str]:
    return [line[:_SEARCHED_WIDTH] for line in output.splitlines()[-_SEARCHED_LINES:]]


def _paths_in(line: str, steps: Sequence[Step]) -> list[str]:
    """Return what an error message may name, the likeliest first."""
    quoted = re.findall(r"""['"‘`]([^'"‘’`]+)['"’`]""", line)
    bare = re.findall(r"(?:^|\s)(/[^\s:,'\"]+)(?<!/bash)", line) + re.findall(
        r"\s([^\s:'\"]+): [A-Za-z]", line
    )
    last = steps[-1] if steps else Step((), UNKNOWN)
    found = (paths.path_of(Word(name), last) for name in (*reversed(quoted), *reversed(bare)))
    return [resolve(path) for path in found if path and UNKNOWN not in path][:4]


def _may_have_failed(steps: Sequence[Step], code: int) -> bool:
    # The exit code is only that of the last command, as in `make 2>&1 | tail`.
    return code != 0 or (len(steps) > 1 and not all(map(effects.is_read_only, steps)))


def _denied_write(steps: Sequence[Step], code: int, output: str) -> list[str] | None:
    """Return the paths that may have been refused, or None if no write was."""
    if all(map(effects.is_read_only, steps)) or not _may_have_failed(steps, code):
        return None  # It has read those words somewhere, as in a log.
    lines = [line for line in _last_lines(output) if _READ_ONLY.search(line)]
    if not lines:
        return None
    guessed = [write.path for write in (*paths.writes(steps), *paths.repositories_worked_in(steps))]
    return _paths_in(lines[-1], steps)[:1] or guessed


def missing_trust(steps: Sequence[Step], code: int, output: str, context: ToolContext) -> Concern | None:
    """Return the question about the folder to which a confined command could not write, if one would help."""
    denied = map(paths.Write, _denied_write(steps, code, output) or ())
    return next(iter(paths.trust_concerns(paths.unwritable(denied, context), context)), None)


async def report_missing_trust(steps: Sequence[Step], code: int, output: str, context: ToolContext) -> None:
    """Where nobody can be asked, have the run's report say how to allow a write that has failed."""
    if not context.attended and (concern := missing_trust(steps, code, output, context)):
        with contextlib.suppress(ToolError):
            await context.person.require_approval(concern)


def after_confined(steps: Sequence[Step], code: int, output: str, context: ToolContext) -> str:
    """Return one or two sentences on what the sandbox denied and how to ask for it, or an empty string."""
    if concern := missing_trust(steps, code, output, context):
        folder = concern.grants[0].removeprefix("write:")
        how = "run `mkdir -p` on it, which asks the user, and then try again"
        how = how if context.attended else "the user must allow it, so say that"
        return f"{folder} is read-only in the sandbox. To write there, {how}."
    denial = next(_denials(steps, code, output, context), "")
    if denial:
        return f"{denial} {ASK_TO_LEAVE}" if context.attended else denial
    if any(map(effects.signals_others, steps)):
        advice = "A sandboxed command signals only what it started. Use `process` for background commands."
        return f"{advice} {ASK_TO_LEAVE}"
    if name := next((step.program for step in steps if effects.sees_only_sandbox(step)), ""):
        return (
            f"This line ran in the sandbox, where `{name}` cannot see the host or other commands. A plain "
            f"read-only line, with no loop or variable, runs on the host; otherwise use outside_sandbox."
        )
    return ""


def _denials(steps: Sequence[Step], code: int, output: str, context: ToolContext) -> Iterator[str]:
    if _denied_write(steps, code, output) is not None:
        yield "The sandbox keeps that place read-only."
    lines, rule = _last_lines(output), files.rule_for(context)
    if not _may_have_failed(steps, code):
        return
    for line in [line for line in lines if _UNREADABLE.search(line)][-5:]:
        for path in _paths_in(line, steps):
            if os.path.exists(path) and rule.reading(path) == PRIVATE:
                yield f"The sandbox hides {path}, which {PRIVATE}."
            elif paths.only_in_machines_tmp(path, context):
                yield f"The sandbox has a /tmp of its own, which lacks {path}."
    text = "\n".join(lines)
    yield from (denial for sign, denial in _DENIALS if re.search(sign, text, re.IGNORECASE))


def after_outside(steps: Sequence[Step], context: ToolContext) -> str:
    """Return a sentence if a line that left the sandbox names a file in the sandbox's own /tmp."""
    names = {word.text for step in steps for word in (*step.words, *step.reads) if word.is_literal}
    for name in sorted(name for name in names if name.startswith("/tmp/"))[:20]:
        if os.path.exists(paths.in_own_tmp(name, context)):
            return f"Outside the sandbox, /tmp is another folder. Copy {name} to the workspace, and use that."
    return ""
