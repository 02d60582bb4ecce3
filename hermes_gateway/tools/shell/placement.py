"""Decide where a command line runs, in the sandbox or outside it, and what a person is asked first."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, PolicyContext, ToolContext
from hermes_gateway.tools.policy import folders
from hermes_gateway.tools.policy.path_rule import within
from hermes_gateway.tools.shell import effects, git_remotes, paths, prefixes
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.review import Line, asks_about_everything

FULL_RIGHTS = "it would run outside the sandbox, with all of your rights, files and credentials"
#: A chat would cut a much longer question short.
MAX_SHOWN = 12_000
#: The sandbox has a /proc, /dev and /run of its own.
_OF_THE_HOST = re.compile(
    r"/(proc/(\d+|net|mounts|\*|\[)|dev(/(?!null|zero|std|u?random)|$)|(var/)?run(/|$))"
)


class Placement(NamedTuple):
    is_outside: bool
    #: What a person must approve first.
    concern: Concern | None

    def may_leave(self, context: ToolContext) -> bool:
        """Whether it belongs outside, and either needs no approval or got one for these very reasons."""
        concern = self.concern
        return self.is_outside and (
            not concern or any(concern.reason in yes.reason for yes in context.approved)
        )


def place(command: str, folder: str, wants_outside: bool, context: PolicyContext) -> Placement:
    """Judge a line of the model's where there is a sandbox. `folder` is the resolved working folder."""
    line = Line(command, folder, context)
    if refusal := line.refusal():
        return Placement(False, refusal)
    if asks_about_everything(context):
        concern = line.concern()
        return Placement(True, concern and replace(concern, reason=f"{concern.reason}; {FULL_RIGHTS}"))
    steps = paths.steps_of(command, folder, context)
    # Writing elsewhere passes the unconfined rules only by a grant, which must keep its meaning.
    elsewhere = paths.not_mounted(paths.writes(steps), context)
    if (line.needs_host() or elsewhere or _looks_at_the_host(steps, context)) and not line.concern():
        return Placement(True, None)
    unwritable = paths.unwritable(elsewhere, context)
    reasons = list(dict.fromkeys(_why_outside(steps, unwritable, context)))
    if reasons or wants_outside:
        return Placement(True, _question(line, steps, reasons or ["the agent asks for that"], context))
    if not context.attended:
        # The guess may be wrong, and nobody could say so. If it is right, the write fails.
        return Placement(False, None)
    guessed = [*unwritable, *paths.unwritable(paths.repositories_worked_in(steps), context)]
    return Placement(False, files.join_concerns(line.action, paths.trust_concerns(guessed, context)))


def _looks_at_the_host(steps: Sequence[Step], context: PolicyContext) -> bool:
    """Whether a line names something of which the sandbox would show another picture, as `ls ~/.ssh` does."""
    named = [(word, step) for step in steps for word in (*effects.named(step), *step.reads)]
    return any(paths.hidden(named, context)) or any(
        _OF_THE_HOST.match(path) or paths.only_in_machines_tmp(path, context)
        for path in paths.distinct(paths.path_of(*each) for each in named)
    )


def _why_outside(
    steps: Sequence[Step], unwritable: list[paths.Write], context: PolicyContext
) -> Iterator[str]:
    """Yield the reasons for which the line evidently cannot work in the sandbox."""
    for name in filter(None, map(effects.host_command, steps)):
        yield f"`{name}` cannot work inside"
    yield from git_remotes.why_outside(steps, context)
    for path in paths.hidden(((word, step) for step in steps for word in effects.opened(step)), context):
        yield f"{path} may hold credentials or private data"
    cache = f"{files.rule_for(context).user_home}/.cache"
    for path, is_folder in unwritable if context.attended else ():
        if not within(path, cache) and not folders.folder_to_trust(path, context, is_folder=is_folder):
            yield f"it changes {path}, which is read-only inside"


def _question(line: Line, steps: Sequence[Step], reasons: list[str], context: PolicyContext) -> Concern:
    """Return the question about leaving. It offers no grant that would run the agent's code outside."""
    more = f"; and {len(reasons) - 5} more" if reasons[5:] else ""
    reason = f"{FULL_RIGHTS}, since {'; '.join(reasons[:5])}{more}"
    if len(line.action) > MAX_SHOWN:
        advice = "and it is too long to show to the user. Give the part that must leave a call of its own."
        return Concern(line.action, f"{reason}, {advice}", forbidden=True)
    question = Concern(line.action, f"{reason}. {git_remotes.describe(steps, context)}".rstrip(". "))
    if not (unconfined := line.concern()) or not unconfined.grants:
        return question
    is_offered = all(map(prefixes.is_offered_beside_sandbox, unconfined.grants))
    if is_offered and not git_remotes.runs_hooks(steps, context):
        return replace(question, grants=unconfined.grants)
    warning = "It then runs outside the sandbox, with whatever the agent has put in the files that it uses."
    return replace(question, cure=f"{unconfined.how_to_allow} {warning}")
