"""/rollback: listing checkpoints, and putting files back as they were before a turn.

The code for checkpoints is imported only where the command is used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.chat.commands.builtin.rollback_dialog import RollbackDialog


class RollbackCommands:
    """Decides who may roll back, and when."""

    def __init__(
        self, tools: ToolRegistry, workers: SessionWorkers, build_dialog: Callable[[], RollbackDialog]
    ) -> None:
        self._tools = tools
        self._workers = workers
        self._dialog = functools.cache(build_dialog)

    # It is urgent so that it can refuse. In the queue, it would wait for the turn and then undo that too.
    @command("rollback", "Put files back as they were before a turn", args_hint="[number]", urgent=True)
    async def rollback(self, call: Invocation) -> str:
        offered = self._tools.offered(call.source.platform, call.role.tools).tools
        if not {"read_file", "write_file"} <= offered.keys():
            return "/rollback reads and changes files, which you may not do here."
        keys = (call.session_key, *self._workers.background_keys(call.session_key))
        return await self._dialog().answer(call, is_busy=any(map(self._workers.running_turn, keys)))
