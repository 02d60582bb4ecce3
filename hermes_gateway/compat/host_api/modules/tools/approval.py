"""Asking the approval policy about a shell command."""

from typing import Any

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.extensions.runtime.cross_thread import blocking
from hermes_gateway.store import approvals
from hermes_gateway.tools.base import PolicyContext
from hermes_gateway.tools.policy.commands import judge_command


def _get_approval_mode() -> str:
    return host().settings.now.approvals.mode


def check_dangerous_command(command: str, env_type: str = "local", **_: Any) -> dict[str, Any]:
    """Whether it may run unasked outside the sandbox, as the caller would run it. Nothing is asked or run."""

    async def judge() -> dict[str, Any]:
        granted = approvals.granted(host().database.reader, "")
        context = PolicyContext(
            settings=host().settings.now, granted=granted, hook_scripts=host().extensions.scripts
        )
        if concern := judge_command(command, context):
            return {"approved": False, "message": concern.reason}
        return {"approved": True, "message": None}

    return blocking(host().loop, judge())
