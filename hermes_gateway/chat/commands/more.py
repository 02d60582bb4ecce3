"""The table of the other slash commands and of `send_file`. The code behind each is imported at first use."""

import pkgutil
from typing import Any

from msgspec import Struct

from hermes_gateway.agent.models import ModelClients
from hermes_gateway.chat.commands.registry import Command
from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store.database import Database
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.builtin.send_message import SEND_FILE


class Parts(Struct, frozen=True):
    """What those commands work with."""

    settings: LiveSettings
    database: Database
    sessions: SessionManager
    workers: SessionWorkers
    models: ModelClients


def _lazy(name: str, *given: object) -> Any:
    return lambda *rest: pkgutil.resolve_name(f"hermes_gateway.chat.{name}")(*given, *rest)


def more_commands(parts: Parts) -> list[Command]:
    def command(module: str, name: str, description: str, hint: str = "", **options: Any) -> Command:
        run = _lazy(f"commands.{module}:{name}", parts)
        return Command(name, description, run, args_hint=hint, **options)

    return [
        command("conversation", "retry", "Answer the last message again"),
        command("conversation", "undo", "Take back the last exchange", "[count]", reshapes=True),
        command(
            "conversation",
            "model",
            "Show or change this conversation's model",
            "[name|default]",
            reshapes=True,
        ),
        command("conversation", "title", "Show or set this conversation's title", "[title]", reshapes=True),
        command("conversation", "sessions", "List this chat's conversations", urgent=True),
        command("conversation", "resume", "Go back to a conversation", "number|title|id", reshapes=True),
        command("turns", "queue", "Say something once the agent is done", "text", aliases=("q",)),
        command("turns", "steer", "Say something to the agent while it works", "text", urgent=True),
        command("turns", "background", "Run a task on the side", "text", aliases=("bg",), urgent=True),
        command("turns", "yolo", "Stop or start asking you for approvals", "[on|off]", urgent=True),
        command("reports", "approvals", "List or revoke standing approvals", "[revoke pattern]", urgent=True),
        command("reports", "usage", "Show the tokens used", urgent=True),
        command("reports", "version", "Show the gateway's version", urgent=True),
    ]


def send_file_tool(
    settings: LiveSettings, adapters: dict[str, BasePlatformAdapter], messenger: Messenger
) -> Tool:
    return Tool(
        SEND_FILE,
        "file",
        _lazy("outbound.send_file:run", settings, adapters, messenger),
        _lazy("outbound.send_file:review"),
    )
