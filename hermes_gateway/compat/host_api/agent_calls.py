"""An extension running the agent or one tool: unattended, past every guard, within its cause's rights."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Turn
from hermes_gateway.compat.host_api import host, wait_for
from hermes_gateway.compat.host_api.llm import choose_model, read_messages
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.hooks.call import Scope
from hermes_gateway.models.base import Function, ToolCall
from hermes_gateway.store import sessions
from hermes_gateway.tools.calls import result

_NOBODY = Source("extension")


class AIAgent:
    """Each call is a conversation of its own. Options that mean nothing here are accepted."""

    def __init__(self, base_url: str | None = None, api_key: str | None = None, **options: Any) -> None:
        self._options = options | {"base_url": base_url, "api_key": api_key}
        self._maker = host().causes.caller()
        self.model = options.get("model") or ""
        self.session_id = ""

    def run_conversation(
        self,
        user_message: str,
        system_message: str | None = None,
        conversation_history: Sequence[Mapping[str, Any]] | None = None,
        task_id: str | None = None,
        **_: Any,
    ) -> dict[str, Any]:
        caller = host().causes.caller() or self._maker
        work = self._converse(caller, user_message, system_message or "", conversation_history or ())
        return wait_for(work)

    def chat(self, message: str, **_: Any) -> str:
        return str(self.run_conversation(message)["final_response"])

    def close(self) -> None:
        """It holds nothing between calls."""

    async def _converse(
        self, caller: str, text: str, system: str, history: Sequence[Mapping[str, Any]]
    ) -> dict[str, Any]:
        core, options = host().core, self._options
        await _mcp_servers()
        earlier_system, earlier = read_messages(history)
        instructions = (earlier_system, system, options.get("ephemeral_system_prompt"))
        with host().causes.acting(caller) as scope:
            turn = _turn_for(
                scope,
                core.settings.shown(text),
                tools=self._tools(),
                model=choose_model(options | {"model": self.model}),
                bare=bool(options.get("skip_context_files") or options.get("skip_memory")),
                instructions="\n\n".join(filter(None, instructions)),
                max_iterations=options.get("max_iterations"),
            )
            self.session_id = turn.session.id
            for message in earlier:
                turn.session.append(turn.uow, message)
            ended = await core.headless_turns.run(turn)
        await turn.uow.commit(sessions.end(turn.session.id, time.time(), "finished"))
        return {
            "final_response": core.settings.shown(ended.text),
            "messages": msgspec.json.decode(msgspec.json.encode(turn.session.public_messages)),
            "api_calls": turn.model_calls,
            "completed": ended.outcome == "answered",
            "interrupted": ended.outcome in ("stopped", "timeout"),
            "failed": ended.outcome == "failed",
        }

    def _tools(self) -> tuple[str, ...]:
        on, off = self._options.get("enabled_toolsets"), self._options.get("disabled_toolsets") or ()
        offered = host().core.tools.offered("", None if on is None else tuple(on)).tools
        return tuple(name for name, tool in offered.items() if name not in off and tool.toolset not in off)


def call_tool(name: str, arguments: Mapping[str, Any], caller: str = "") -> str:
    call = ToolCall(f"call_{os.urandom(8).hex()}", Function(name, outside_json.encode(arguments).decode()))
    return wait_for(_call_tool(call, caller or host().causes.caller()))


async def _call_tool(call: ToolCall, caller: str) -> str:
    core = host().core
    if call.function.name.startswith("mcp__") and call.function.name not in core.tools.all():
        await _mcp_servers()
    try:
        with host().causes.acting(caller) as scope:
            # The causing session under another key, so that its events do not queue behind their cause.
            row = sessions.SessionRow(
                scope.session_id, SessionKey(call.id), scope.source or _NOBODY, time.time()
            )
            turn = _turn_for(scope, "", session=Session(row, []))
            text = await core.tool_calls.run_call(turn, turn.uow, core.agent.toolbox(turn), call)
    except RecursionError as error:
        return result(error=str(error))
    turn.uow.commit()
    return text


async def _mcp_servers() -> None:
    """They connect only after a start, and in most commands not at all unless they are needed."""
    host().core.mcp_may_connect.set()
    await host().core.mcp_settled()


def _turn_for(scope: Scope, text: str, **options: Any) -> Turn:
    assert scope.role is not None
    turn = host().core.headless_turns.prepare(text, scope.source or _NOBODY, role=scope.role, **options)
    turn.uow.scope.source, turn.uow.scope.role = scope.source, scope.role
    return turn
