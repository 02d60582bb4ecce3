"""Wiring of the built-in slash commands: each group is given the parts that it uses."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from hermes_gateway.app.chat import ChatParts
from hermes_gateway.app.core import Core
from hermes_gateway.chat.commands.builtin.admin import AdminCommands
from hermes_gateway.chat.commands.builtin.approvals import ApprovalCommands
from hermes_gateway.chat.commands.builtin.compress import CompressCommands
from hermes_gateway.chat.commands.builtin.conversation import ConversationCommands
from hermes_gateway.chat.commands.builtin.help import HelpCommands
from hermes_gateway.chat.commands.builtin.history import HistoryCommands
from hermes_gateway.chat.commands.builtin.listen import ListenCommands
from hermes_gateway.chat.commands.builtin.pairing import PairingCommands
from hermes_gateway.chat.commands.builtin.rollback import RollbackCommands
from hermes_gateway.chat.commands.builtin.skills import SkillCommands
from hermes_gateway.chat.commands.builtin.status import StatusCommands
from hermes_gateway.chat.commands.builtin.style import StyleCommands
from hermes_gateway.chat.commands.builtin.turns import TurnCommands
from hermes_gateway.chat.commands.builtin.usage import UsageCommands
from hermes_gateway.chat.commands.builtin.voice import VoiceCommands
from hermes_gateway.chat.commands.command import Command, commands_of

if TYPE_CHECKING:
    from hermes_gateway.chat.commands.builtin.rollback_dialog import RollbackDialog

#: These commands come first in /help and in the platforms' menus. Any others follow in the order of `groups`.
MENU_ORDER = (
    "new stop approve deny status help whoami sethome restart start retry undo model title sessions resume "
    "queue steer background yolo approvals usage version reload-mcp compress rollback"
)


def builtin_commands(
    core: Core,
    chat: ChatParts,
    reload_settings: Callable[[], Awaitable[object]],
    restart: Callable[[], object],
) -> list[Command]:
    """Return every built-in command, in the order of the menu."""
    settings, database = core.settings, core.database
    sessions, workers, approvals = chat.sessions, chat.workers, chat.approvals
    groups = [
        ConversationCommands(settings, database, sessions, core.models),
        HistoryCommands(settings, database, sessions),
        RollbackCommands(core.tools, workers, partial(_rollback_dialog, core)),
        CompressCommands(sessions, workers, core.models, core.providers.contexts, core.budget),
        StatusCommands(sessions, workers, approvals, chat.questions, core.models, chat.delegations),
        TurnCommands(workers, chat.outbox, approvals, chat.delegations),
        ApprovalCommands(database, approvals, sessions, workers),
        UsageCommands(settings, database),
        StyleCommands(settings, database, sessions, core.models, core.prompt, reload_settings),
        VoiceCommands(settings, chat.voice.modes, chat.outbox),
        SkillCommands(core.skills.as_commands),
        HelpCommands(chat.commands.all),
        ListenCommands(chat.access, chat.overhearing),
        PairingCommands(settings, chat.outbox, reload_settings),
        AdminCommands(settings, reload_settings, restart, core.mcp.reconnect),
    ]
    commands = [each for group in groups for each in commands_of(group)]
    positions = {name: position for position, name in enumerate(MENU_ORDER.split())}
    return sorted(commands, key=lambda each: positions.get(each.name, len(positions)))


def _rollback_dialog(core: Core) -> "RollbackDialog":
    from hermes_gateway.chat.commands.builtin.rollback_dialog import RollbackDialog

    return RollbackDialog(core.settings, core.database, core.checkpoints.keeper())
