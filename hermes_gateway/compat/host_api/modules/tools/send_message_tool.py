"""Sending a message from an extension."""

from typing import Any

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.extensions.runtime.cross_thread import blocking
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.calls import result


def send_message_tool(args: dict[str, Any], **_: Any) -> str:
    """Send the message, and return once it is stored. This is no tool call, so it needs no role."""

    async def send() -> str:
        if args.get("action") == "list":
            return result(targets=await host().messenger.targets())
        target, text = (str(args.get(key) or "") for key in ("target", "message"))
        return result(success=True, **await host().messenger.send(target, text, "extension"))

    try:
        return blocking(host().loop, send())
    except Undeliverable as error:
        return result(error=str(error))
