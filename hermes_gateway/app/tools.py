"""The list of the built-in tools. Those of memory, skills, cron and the chat are added with their parts."""

from typing import Any, Protocol

from hermes_gateway.agent.tool_calls import ToolRunner
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.background import BackgroundCommands
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.builtin import (
    patch,
    process,
    read_file,
    search_files,
    send_message,
    terminal,
    web_extract,
    write_file,
)


def builtin_tools(
    settings: Settings, background: BackgroundCommands, sender: send_message.Sender
) -> list[Tool]:
    """Return the tools in the order in which the model sees them. It is called again on each reload."""
    return [
        terminal.terminal_tool(background),
        process.process_tool(background),
        read_file.TOOL,
        write_file.TOOL,
        patch.TOOL,
        search_files.TOOL,
        web_extract.web_extract_tool(settings.web.allowed_addresses),
        send_message.send_message_tool(sender),
    ]


class Messenger(Protocol):
    """Sends to chats: directly in the gateway, and through the control socket in any other command."""

    async def send(self, target: str, text: str, origin: str, turn: Turn | None = None) -> dict[str, Any]: ...

    async def targets(self) -> list[str]: ...


class ToolSender:
    """Sends for the `send_message` tool, which knows its turn only by id."""

    def __init__(self, messenger: Messenger, runner: ToolRunner) -> None:
        self._messenger = messenger
        self._runner = runner

    async def send(self, target: str, text: str, turn_id: int) -> dict[str, Any]:
        return await self._messenger.send(target, text, "tool", self._runner.calling_turn(turn_id))

    async def targets(self) -> list[str]:
        return await self._messenger.targets()
