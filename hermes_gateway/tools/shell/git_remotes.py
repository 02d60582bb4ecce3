"""What a question must say about the Git commands of a line: which need the host, and what they do there."""

import re
from collections.abc import Iterator, Sequence

from hermes_gateway.tools.base import PolicyContext
from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.sandbox.git import outside
from hermes_gateway.tools.shell import effects
from hermes_gateway.tools.shell.outline import Step
from hermes_gateway.tools.shell.words import UNKNOWN

#: Each one costs a look at its repository, on the gateway's loop.
MAX_CALLS = 20
_SSH = re.compile(r"(git\+)?ssh://|[\w.@-]+:(?!//)")
_SSH_ARGUMENT = re.compile(r"(git\+)?ssh://|[\w.-]+@[\w.-]+:")


def _calls(steps: Sequence[Step]) -> list[tuple[str, list[str]]]:
    """Return the resolved folder and the arguments of each Git command whose folder is known."""
    calls = [
        call for step in steps if (call := effects.git_call(step)) and call[1] and UNKNOWN not in call[0]
    ]
    return [(resolve(folder), arguments) for folder, arguments in calls[-MAX_CALLS:]]


def why_outside(steps: Sequence[Step], context: PolicyContext) -> Iterator[str]:
    """Yield a reason for each push, and for each command that connects over SSH."""
    for _, arguments in filter(None, map(effects.git_call, steps)):
        name = "".join(arguments[:1])
        names_ssh = name in ("clone", "ls-remote", "pull", "fetch") and any(
            map(_SSH_ARGUMENT.match, arguments)
        )
        if name == "push" or names_ssh:
            yield f"`git {name}` cannot work inside"
    for folder, arguments in _calls(steps):
        if arguments[0] in ("pull", "fetch") and any(
            map(_SSH.match, outside.remote_urls(folder, arguments, context))
        ):
            yield f"`git {arguments[0]}` cannot work inside"


def describe(steps: Sequence[Step], context: PolicyContext) -> str:
    """Return sentences on where Git would connect, who chose that place, and which hooks it would run."""
    sentences = []
    for call in _calls(steps):
        sentences.append(outside.describe(*call, context))
        if concern := outside.destination_concern(*call, context):
            sentences.append(f"Note that {concern.reason}.")
    return " ".join(dict.fromkeys(filter(None, sentences))).replace(UNKNOWN, "…")


def runs_hooks(steps: Sequence[Step], context: PolicyContext) -> bool:
    return any(outside.active_hooks(*call, context) for call in _calls(steps))
