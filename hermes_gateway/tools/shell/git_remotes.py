"""The Git commands of a line that need the person's credentials."""

import re
from collections.abc import Iterator, Sequence

from hermes_gateway.tools.base import PolicyContext
from hermes_gateway.tools.shell import effects
from hermes_gateway.tools.shell.outline import Step

_SSH = re.compile(r"(git\+)?ssh://|[\w.-]+@[\w.-]+:")


def why_outside(steps: Sequence[Step], context: PolicyContext) -> Iterator[str]:
    for _, arguments in filter(None, map(effects.git_call, steps)):
        name = "".join(arguments[:1])
        if name == "push" or (
            name in ("pull", "fetch", "clone", "ls-remote") and any(map(_SSH.match, arguments))
        ):
            yield f"`git {name}` needs them"
