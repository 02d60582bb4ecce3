"""The `send_file` tool. What is sent is a copy, so that it is the file that was judged."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from hermes_gateway.chat.outbound.outgoing_files import new_copy_path
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Upload
from hermes_gateway.models.speech import audio
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.base import Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.files import explained, replace_file
from hermes_gateway.tools.located import Located, find, read_concern, read_located
from hermes_gateway.tools.speech_files import is_kept_speech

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


async def copy_for_sending(
    settings: LiveSettings, call: Call, context: ToolContext, as_voice: bool = False
) -> Upload:
    """Copy the file into the outbox's folder. Raises `ToolError` if it must not be sent.

    What `text_to_speech` has kept becomes a voice message, and with `as_voice` so does any other audio.
    """
    if call.path.lower().startswith(("http://", "https://")):
        raise ToolError("send_file takes a local file, and fetches nothing. Write the address in your reply.")
    file = find(call.path, context)
    name, home = os.path.basename(file.name), settings.now.home
    content = await asyncio.to_thread(_read, settings, file, context)
    is_audio = name.lower().endswith(audio.ENDINGS) and bool(audio.format_of(content))
    if is_voice := is_audio and (as_voice or is_kept_speech(file.path, home)):
        from hermes_gateway.models.speech.conversion import converted

        content = await converted(content, "ogg", settings.now)
        name = f"{os.path.splitext(name)[0]}.{audio.format_of(content)}"
    with explained(file.name):
        await asyncio.to_thread(replace_file, copy := new_copy_path(home), content, 0o600)
    return Upload(copy, name, name.lower().endswith(_IMAGES), is_voice)


def _read(settings: LiveSettings, file: Located, context: ToolContext) -> bytes:
    most = settings.now.limits.attachment_mb
    content = read_located(file, context, (limit := int(most * (1 << 20))) + 1)
    if not 0 < len(content) <= limit:
        raise ToolError(f"{file.name} is empty or larger than {most:g} MB (limits.attachment_mb).")
    if settings.secrets.are_in(content):
        raise ToolError(
            f"{file.name} holds one of the gateway's secrets, and those are never sent to a chat."
        )
    return content
