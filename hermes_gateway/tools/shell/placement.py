"""Decide where a command line runs, in the sandbox or outside it, and what a person is asked first."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.policy import folders
from hermes_gateway.tools.policy.path_rule import within
from hermes_gateway.tools.shell import effects, git_remotes, paths, prefixes
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.review import asks_about_everything, review_command, shown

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


def place(command: str, folder: str, wants_outside: bool, context: ToolContext) -> Placement:
    """Judge a line of the model's where there is a sandbox. `folder` is the resolved working folder."""
    concern, needs_host = review_command(command, folder, context)
    if concern and concern.forbidden:
        return Placement(False, concern)
    if asks_about_everything(context):
        return Placement(True, concern and replace(concern, reason=f"{concern.reason}; {FULL_RIGHTS}"))
    action, steps = shown(command, folder, context), paths.steps_of(command, folder, context)
    unwritable = paths.unwritable(paths.writes(steps), context)
    if concern is None and (needs_host or unwritable or _looks_at_the_host(steps, context)):
        return Placement(True, None)
    reasons = [*_why_outside(steps, unwritable, context)]
    if reasons or wants_outside:
        why = "; ".join(list(dict.fromkeys(reasons))[:3]) or "the agent asks for that"
        if len(action) > MAX_SHOWN:
            raise ToolError(
                f"This line would leave the sandbox, since {why}, and it is too long to show to the user. "
                "Give the part that must leave a call of its own."
            )
        question = Concern(action, f"{FULL_RIGHTS}, since {why}")
        return Placement(True, _with_offer(question, concern))
    if not context.attended:
        # The guess may be wrong, and nobody could say so. If it is right, the write fails.
        return Placement(False, None)
    guessed = [*unwritable, *paths.unwritable(paths.repositories_worked_in(steps), context)]
    return Placement(False, files.join_concerns(action, paths.trust_concerns(guessed, context)))


def _looks_at_the_host(steps: Sequence[Step], context: ToolContext) -> bool:
    """Whether a line names something of which the sandbox would show another picture, as `ls ~/.ssh` does."""
    named = [(word, step) for step in steps for word in (*effects.named(step), *step.reads)]
    return any(_OF_THE_HOST.match(paths.path_of(*each)) for each in named) or any(
        paths.hidden(named, context)
    )


def _why_outside(steps: Sequence[Step], unwritable: list[paths.Write], context: ToolContext) -> Iterator[str]:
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


def _with_offer(question: Concern, unconfined: Concern | None) -> Concern:
    """Offer what would let the line run unasked, unless that lets the agent run code of its own outside."""
    if not unconfined or not unconfined.grants:
        return question
    if all(map(prefixes.is_offered_beside_sandbox, unconfined.grants)):
        return replace(question, grants=unconfined.grants)
    warning = "It then runs outside the sandbox, with whatever the agent has put in the files that it uses."
    return replace(question, cure=f"{unconfined.how_to_allow} {warning}")
