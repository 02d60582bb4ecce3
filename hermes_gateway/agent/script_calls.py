"""Runs the tool calls of an `execute_code` script as calls of the turn that started it."""

import os
from collections.abc import Collection

import msgspec

from hermes_gateway.agent.loop import Agent
from hermes_gateway.agent.tool_calls import ToolRunner
from hermes_gateway.agent.turn import Turn
from hermes_gateway.models.base import Function, ToolCall
from hermes_gateway.tools.base import Arguments, ToolError


class ScriptCalls:
    """Keeps the promises of `TurnTools` in tools/code_execution/turn_tools.py."""

    def __init__(self, agent: Agent, runner: ToolRunner) -> None:
        self._agent = agent
        self._runner = runner

    def names(self, turn_id: int) -> Collection[str]:
        return self._agent.toolbox(self._turn(turn_id)).tools.keys()

    async def call(self, turn_id: int, name: str, arguments: Arguments) -> str:
        turn = self._turn(turn_id)
        call = ToolCall(
            f"call_{os.urandom(8).hex()}", Function(name, msgspec.json.encode(arguments).decode())
        )
        return await self._agent.call_tool(turn, self._agent.toolbox(turn), call)

    def is_asking(self, turn_id: int) -> bool:
        lock = self._turn(turn_id).asking
        return bool(lock and lock.locked())

    def _turn(self, turn_id: int) -> Turn:
        if turn := self._runner.calling_turn(turn_id):
            return turn
        raise ToolError("The turn that started this script has ended.")
