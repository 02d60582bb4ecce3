"""Even `git status` runs the programs that a repository's settings name, so the repository is judged too."""

import os
import re

from hermes_gateway.tools.base import PolicyContext, ToolError
from hermes_gateway.tools.files import read_start, rule_for
from hermes_gateway.tools.policy.path_rule import within

_MAX_CONFIG_BYTES = 1 << 16
_REACHES_OUT = re.compile(
    rb"\[\s*(include|filter|diff|merge|gpg)|\b(fsmonitor|hookspath|worktree\w*|partialclone|promisor)\s*(=|$)",
    re.IGNORECASE | re.MULTILINE,
)


def repository_risk(folder: str, shows_content: bool, context: PolicyContext) -> str:
    """Return why git should not run unasked in this resolved folder, or an empty string."""
    if within(folder, "/proc"):
        return f"{folder} is the inside of a process"
    while not os.path.lexists(f"{folder}/HEAD"):
        if os.path.lexists(f"{folder}/.git"):
            if risk := _risk_in(folder, shows_content, context):
                return risk
            # Git looks further up if this one is no repository after all.
            if all(os.path.exists(f"{folder}/.git/{name}") for name in ("HEAD", "objects", "refs")):
                return ""
        if folder == "/":
            return ""
        folder = os.path.dirname(folder)
    return f"{folder} may be a bare repository, whose settings can run programs"


def _risk_in(root: str, shows_content: bool, context: PolicyContext) -> str:
    rule, config = rule_for(context), f"{root}/.git/config"
    if shows_content and (within(rule.home, root) or within(rule.user_home, root) or rule.reading(root)):
        return f"the repository {root} may hold credentials"
    try:
        text = read_start(config, context.settings.home, _MAX_CONFIG_BYTES)
    except (OSError, ToolError):
        return f"the settings of the repository {root} cannot be checked"
    elsewhere = os.path.islink(f"{root}/.git") or os.path.lexists(f"{root}/.git/commondir")
    if elsewhere or len(text) == _MAX_CONFIG_BYTES or _REACHES_OUT.search(text):
        return f"the settings of the repository {root} can run programs"
    return ""
