"""The `send_file` tool. What is sent is a copy, so that it is the file that was judged."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from hermes_gateway.chat.outbound.outgoing_files import new_copy_path
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Upload
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.base import Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.files import explained, replace_file
from hermes_gateway.tools.located import Located, find, read_concern, read_located

NAME = "send_file"
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class Call(Struct):
    path: str
    caption: str = ""


Run = Callable[[Call, ToolContext], Awaitable[str]]


def send_file_tool(
    settings: LiveSettings,
    adapters: Mapping[str, BasePlatformAdapter],
    post: Callable[[Outgoing], Awaitable[str]],
) -> Tool:
    """`post` stores a message for delivery, or raises `Undeliverable`."""

    async def run(call: Call, context: ToolContext) -> str:
        to = context.source.address
        if not (to.chat_id and to.platform in adapters and adapters[to.platform].capabilities.uploads):
            raise ToolError(f"Files cannot be sent on {to.platform}.")
        upload = await copy_for_sending(settings, call, context)
        try:
            await post(Outgoing(to, call.caption, "tool", uploads=(upload,), owns_uploads=True))
        except Undeliverable as error:
            os.unlink(upload.path)
            raise ToolError(str(error)) from None
        return result(success=True, name=upload.name)

    return tool_sending_with(run)


def tool_sending_with(run: Run, recipients: str = "") -> Tool:
    """Return the tool with another way of sending. A question names `recipients`, or else this chat."""

    def review(call: Call, context: ToolContext) -> Concern | None:
        file = find(call.path, context)
        concern = read_concern(file, context)
        action = f"send {file.name} to {recipients or 'this chat'}"
        return concern and Concern(action, concern.reason, concern.grants)

    return define_tool(
        NAME, "Send a file or image to this chat.", toolset="file", arguments=Call, run=run, review=review
    )


async def copy_for_sending(settings: LiveSettings, call: Call, context: ToolContext) -> Upload:
    """Copy the file into the outbox's folder. Raises `ToolError` if it must not be sent."""
    if call.path.lower().startswith(("http://", "https://")):
        raise ToolError("send_file takes a local file, and fetches nothing. Write the address in your reply.")
    file = find(call.path, context)
    with explained(file.name):
        copy = await asyncio.to_thread(_copy, settings, file, context)
    return Upload(copy, os.path.basename(file.name), file.name.lower().endswith(_IMAGES))


def _copy(settings: LiveSettings, file: Located, context: ToolContext) -> str:
    home, most = settings.now.home, settings.now.limits.attachment_mb
    content = read_located(file, context, (limit := int(most * (1 << 20))) + 1)
    if not 0 < len(content) <= limit:
        raise ToolError(f"{file.name} is empty or larger than {most:g} MB (limits.attachment_mb).")
    if settings.secrets.are_in(content):
        raise ToolError(
            f"{file.name} holds one of the gateway's secrets, and those are never sent to a chat."
        )
    copy = new_copy_path(home)
    replace_file(copy, content, 0o600)
    return copy
