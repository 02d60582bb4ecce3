from typing import Any

from hermes_gateway.compat.host_api import host
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.extensions.runtime.cross_thread import blocking
from hermes_gateway.store import approvals
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.builtin import terminal


def _get_approval_mode() -> str:
    return host().core.settings.now.approvals.mode


def check_dangerous_command(command: str, env_type: str = "local", **_: Any) -> dict[str, Any]:
    """Whether the `terminal` tool would run it unasked. Nobody is asked, and nothing runs."""
    core = host().core

    async def unused(*_: object) -> str:
        return ""

    async def judge() -> dict[str, Any]:
        granted = approvals.granted(core.database.reader, "")
        about = (
            Source("extension"),
            "",
            SessionKey(),
            "",
            "",
            granted,
            core.extensions.scripts,
            unused,
            unused,
        )
        concern = terminal.review({"command": command}, ToolContext(core.settings.now, *about))
        if concern and (concern.forbidden or _get_approval_mode() != "off"):
            return {"approved": False, "message": concern.reason}
        return {"approved": True, "message": None}

    return blocking(core.loop, judge())
