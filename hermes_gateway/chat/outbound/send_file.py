"""The `send_file` tool's work. What is sent is a copy, so that it is the file that was judged."""

import asyncio
import os
from collections.abc import Mapping

from msgspec import Struct

from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.chat.outbound.outgoing_files import new_copy_path
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Upload
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.base import Arguments, Concern, ToolContext, ToolError
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.calls import parse, result
from hermes_gateway.tools.files import explained, judge_read, locate, read_start, replace_file

_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class _Call(Struct):
    path: str
    caption: str = ""


def review(arguments: Arguments, context: ToolContext, to: str = "this chat") -> Concern | None:
    path = locate(parse(arguments, _Call).path, context)
    concern = judge_read(path, context)
    return concern and Concern(f"send {path} to {to}", concern.reason, concern.grants)


async def run(
    settings: LiveSettings,
    adapters: Mapping[str, BasePlatformAdapter],
    messenger: Messenger,
    arguments: Arguments,
    context: ToolContext,
) -> str:
    call, to = parse(arguments, _Call), context.source.address
    if not (to.chat_id and to.platform in adapters and adapters[to.platform].capabilities.uploads):
        raise ToolError(f"Files cannot be sent on {to.platform}.")
    upload = await copy_for_sending(settings, arguments, context)
    message = Outgoing(to, call.caption, "tool", uploads=(upload,), owns_uploads=True)
    try:
        await messenger.post(message)
    except Undeliverable as error:
        os.unlink(upload.path)
        raise ToolError(str(error)) from None
    return result(success=True, name=upload.name)


async def copy_for_sending(settings: LiveSettings, arguments: Arguments, context: ToolContext) -> Upload:
    path = locate(parse(arguments, _Call).path, context)
    with explained(path):
        copy = await asyncio.to_thread(_copy, settings, path)
    return Upload(copy, os.path.basename(path), path.lower().endswith(_IMAGES))


def _copy(settings: LiveSettings, path: str) -> str:
    home, most = settings.now.home, settings.now.limits.attachment_mb
    content = read_start(path, home, (limit := int(most * (1 << 20))) + 1)
    if not 0 < len(content) <= limit:
        raise ToolError(f"{path} is empty or larger than {most:g} MB (limits.attachment_mb).")
    if settings.secrets.are_in(content):
        raise ToolError(f"{path} holds one of the gateway's secrets, and those are never sent to a chat.")
    copy = new_copy_path(home)
    replace_file(copy, content, 0o600)
    return copy
