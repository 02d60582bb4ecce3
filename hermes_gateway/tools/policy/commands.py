"""The shell policy for a command that runs outside the sandbox, such as a job's script."""

from hermes_gateway.tools.base import Concern, PolicyContext
from hermes_gateway.tools.files import locate


def judge_command(command: str, context: PolicyContext, workdir: str = "") -> Concern | None:
    """Return why a command may not run unasked in `workdir`, or None if it may. Nothing is run or asked."""
    approvals = context.settings.approvals
    if approvals.mode == "off" and not approvals.deny:
        return None
    # The review loads tree-sitter, which a gateway that runs no commands never needs.
    from hermes_gateway.tools.shell.review import Line

    line = Line(command, locate(workdir, context), context)
    return line.refusal() or (None if approvals.mode == "off" else line.concern())
