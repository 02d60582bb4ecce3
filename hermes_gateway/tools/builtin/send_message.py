"""The `send_message` tool: text and files for another chat than the one being answered."""

from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Arguments, Tool, ToolContext, ToolError
from hermes_gateway.tools.calls import parse, result

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn

SCHEMA = ToolSchema(
    "send_message",
    "Send a message to another chat; your reply reaches this one by itself. target: PLATFORM (its home "
    "channel), PLATFORM:CHAT, PLATFORM:CHAT:THREAD or PLATFORM:#name. action list shows targets.",
    {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["send", "list"]},
            "target": {"type": "string"},
            "message": {"type": "string"},
        },
    },
)
SEND_FILE = ToolSchema(
    "send_file",
    "Send a file or image to this chat.",
    {
        "type": "object",
        "properties": {"path": {"type": "string"}, "caption": {"type": "string"}},
        "required": ["path"],
    },
)


class Undeliverable(Exception):
    """The text says what is wrong with the target or the message, and what would work."""


class Messenger(Protocol):
    async def send(self, target: str, text: str, origin: str, turn: "Turn | None" = None) -> dict[str, Any]:
        """Returns `platform`, `chat_id` and `message_id` once it is stored. Raises `Undeliverable`.

        Files that the text names with `MEDIA:` are attached with the rights of `turn`, if it is given.
        """

    async def targets(self) -> list[str]: ...


class _Call(Struct):
    action: Literal["send", "list"] = "send"
    target: str = ""
    message: str = ""


def send_message_tool(messenger: Messenger) -> Tool:
    async def run(arguments: Arguments, context: ToolContext) -> str:
        call = parse(arguments, _Call)
        try:
            if call.action == "list":
                return result(targets=await messenger.targets())
            sent = await messenger.send(call.target, call.message, "tool", context.turn)
            return result(success=True, **sent)
        except Undeliverable as error:
            raise ToolError(str(error)) from None

    return Tool(SCHEMA, "messaging", run)
