"""The list of the built-in tools. Those of memory, skills, cron and the chat are added with their parts."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from hermes_gateway.agent.tool_calls import ToolRunner
from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.background import BackgroundCommands
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.builtin import process, send_message, terminal, web_extract

if TYPE_CHECKING:
    from hermes_gateway.app.interfaces import ChatSender
    from hermes_gateway.tools.vouching.chats import Chat

#: The modules in tools/builtin/ that hold a tool, in the order in which the model sees the tools.
_NAMES = (
    "terminal",
    "process",
    "read_file",
    "write_file",
    "patch",
    "search_files",
    "web_search",
    "web_extract",
    "send_message",
    "delegate_task",
    "vision_analyze",
    "text_to_speech",
    "clarify",
    "todo",
)
_MODULES = [importlib.import_module(f"hermes_gateway.tools.builtin.{name}") for name in _NAMES]


def builtin_tools(
    settings: Settings, background: BackgroundCommands, sender: send_message.Sender
) -> list[Tool]:
    """Return each module's `TOOL`, or the tool that is built here if it needs more than its context."""
    built = {
        terminal: terminal.terminal_tool(background),
        process: process.process_tool(background),
        web_extract: web_extract.web_extract_tool(settings.web.allowed_addresses),
        send_message: send_message.send_message_tool(sender),
    }
    return [built.get(module) or module.TOOL for module in _MODULES]


class ToolSender:
    """Sends for the `send_message` tool, which knows its turn only by id."""

    def __init__(self, messenger: ChatSender, runner: ToolRunner) -> None:
        self._messenger = messenger
        self._runner = runner

    async def send(self, target: str, text: str, turn_id: int) -> dict[str, Any]:
        return await self._messenger.send(target, text, "tool", self._runner.calling_turn(turn_id))

    async def find_chat(self, target: str) -> Chat:
        return await self._messenger.find_chat(target)

    async def targets(self) -> list[str]:
        return await self._messenger.targets()
