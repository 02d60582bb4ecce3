"""The `send_message` tool: text and files for another chat than the one being answered."""

from typing import Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.platforms.registry import parse_target
from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.vouching.chats import Chat, chat_concerns, is_own_chat


class Undeliverable(Exception):
    """The text says what is wrong with the target or the message, and what would work."""


class Call(Struct):
    action: Literal["send", "list"] = "send"
    target: str = ""
    message: str = ""


class Sender(Protocol):
    """The tool's way to the platforms. Its methods may raise `Undeliverable`."""

    async def send(self, target: str, text: str, turn_id: int) -> dict[str, Any]:
        """Return `platform`, `chat_id` and `message_id` once the message is stored.

        Files that the text names with `MEDIA:` are attached with the rights of the calling turn.
        """

    async def find_chat(self, target: str) -> Chat: ...

    async def targets(self) -> list[str]:
        """Return a line for each chat that can be named as a target."""


def send_message_tool(sender: Sender) -> Tool:
    async def run(call: Call, context: ToolContext) -> str:
        try:
            if call.action == "list":
                return result(targets=await sender.targets())
            return result(success=True, **await sender.send(call.target, call.message, context.turn_id))
        except Undeliverable as error:
            raise ToolError(str(error)) from None

    async def destinations(arguments: Arguments, context: ToolContext) -> list[Concern]:
        target = arguments.get("target") or ""
        written = parse_target(target)
        if arguments.get("action") == "list" or not written.names_chat or is_own_chat(written, context):
            return []
        try:
            chat = await sender.find_chat(target)
        except Undeliverable as error:
            raise ToolError(str(error)) from None
        return await chat_concerns(chat, f"send to {target}:\n{arguments.get('message') or ''}", context)

    tool = define_tool(
        "send_message",
        "Send a message to another chat; your reply reaches this one by itself. target: PLATFORM (its home "
        "channel), PLATFORM:CHAT, PLATFORM:CHAT:THREAD or PLATFORM:#name. action list shows targets.",
        toolset="messaging",
        summary="send a message to another chat",
        arguments=Call,
        run=run,
    )
    return replace(tool, destinations=destinations)
