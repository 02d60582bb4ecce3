"""Running the agent, or one tool, for an extension.

The run is unattended and every guard sees it. It has only the rights of whoever caused the extension to run.
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.agent.headless_turns import HeadlessTurns
from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Turn
from hermes_gateway.compat.host_api.waiting import wait_for
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.hooks.call import Scope, cause
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.models.base import Function, Model, ToolCall
from hermes_gateway.plugins.openai_shapes import read_messages
from hermes_gateway.store import sessions
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.registry import ToolRegistry

_NOBODY = Source("extension")
#: How the names of the events and slash commands begin that carry nothing of the model's. The end of a
#: session is not among them, since its handlers often read the transcript.
_WITHOUT_MODEL = ("/", "command:", "gateway:startup", "message:inbound", "session:start", "on_session_start")


class AgentCalls:
    """The work behind `AIAgent`, `registry.dispatch` and `ctx.dispatch_tool`.

    `caller` is always the key of the extension that asks.
    """

    def __init__(
        self,
        *,
        loop: asyncio.AbstractEventLoop,
        settings: LiveSettings,
        causes: CauseTracker,
        turns: HeadlessTurns,
        tools: ToolRegistry,
        run_tool: Callable[[Turn, ToolCall], Awaitable[str]],
        choose_model: Callable[[Mapping[str, Any]], Model],
        connect_mcp_servers: Callable[[], Awaitable[None]],
    ) -> None:
        self._loop = loop
        self._settings = settings
        self._causes = causes
        self._turns = turns
        self._tools = tools
        self._run_tool = run_tool
        self._choose_model = choose_model
        self._connect_mcp_servers = connect_mcp_servers

    def call_tool(self, name: str, arguments: Mapping[str, Any], caller: str = "") -> str:
        """Block until the tool has run, and return its result as the model would read it."""
        function = Function(name, outside_json.encode(arguments).decode())
        call = ToolCall(f"call_{os.urandom(8).hex()}", function)
        return wait_for(self._loop, self._causes, self._call_tool(call, caller or self._causes.caller()))

    async def converse(
        self,
        caller: str,
        text: str,
        system: str,
        history: Sequence[Mapping[str, Any]],
        options: Mapping[str, Any],
        on_session: Callable[[str], None],
    ) -> dict[str, Any]:
        """On the gateway's loop, run one turn in a new session, and return hermes-agent's dict for it.

        `options` are those of `AIAgent`. `on_session` is given the session's id before the turn runs.
        """
        await self._connect_mcp_servers()
        earlier_system, earlier = read_messages(history)
        instructions = (earlier_system, system, options.get("ephemeral_system_prompt"))
        with self._causes.acting(caller) as scope:
            turn = self._turn_for(
                scope,
                self._settings.shown(text),
                own_words=self._settings.shown(text) if _follows_no_model() else "",
                operators_words=await self._operators_words(text),
                tools=self._tool_names(options),
                model=self._choose_model(options),
                bare=bool(options.get("skip_context_files") or options.get("skip_memory")),
                instructions="\n\n".join(filter(None, instructions)),
                max_iterations=options.get("max_iterations"),
            )
            on_session(turn.session.id)
            for message in earlier:
                turn.session.append(turn.uow, message)
            ended = await self._turns.run(turn)
        await turn.uow.commit(sessions.end(turn.session.id, time.time(), "finished"))
        return {
            "final_response": self._settings.shown(ended.text),
            "messages": msgspec.json.decode(msgspec.json.encode(turn.session.public_messages)),
            "api_calls": turn.model_calls,
            "completed": ended.outcome == "answered",
            "interrupted": ended.outcome in ("stopped", "timeout"),
            "failed": ended.outcome == "failed",
        }

    async def _operators_words(self, prompt: str = "") -> str:
        """Return what the operator wrote for the acting extension, so that it may name URLs and chats."""
        settings, chain = self._settings.now, cause.get()
        words = [await asyncio.to_thread(_code_and_settings, chain[-1].extension, settings)] if chain else []
        # Hooks that were written for hermes-agent run BOOT.md on a thread of their own.
        with contextlib.suppress(ConfigError):
            if (checklist := read_text(settings.home.root / "BOOT.md", missing_ok=True).strip()) in prompt:
                words.append(checklist)
        return "\n".join(words)

    def _tool_names(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        on, off = options.get("enabled_toolsets"), options.get("disabled_toolsets") or ()
        offered = self._tools.offered("", None if on is None else tuple(on)).tools
        return tuple(name for name, tool in offered.items() if name not in off and tool.toolset not in off)

    async def _call_tool(self, call: ToolCall, caller: str) -> str:
        if call.function.name.startswith("mcp__") and call.function.name not in self._tools.all():
            await self._connect_mcp_servers()
        try:
            with self._causes.acting(caller) as scope:
                # The causing session gets another key here, or these events would queue behind their cause.
                row = sessions.SessionRow(
                    scope.session_id, SessionKey(call.id), scope.source or _NOBODY, time.time()
                )
                words = call.function.arguments if _follows_no_model() else await self._operators_words()
                turn = self._turn_for(scope, "", operators_words=words, session=Session(row, []))
                text = await self._run_tool(turn, call)
        except RecursionError as error:
            return result(error=str(error))
        turn.uow.commit()
        return text

    def _turn_for(self, scope: Scope, text: str, **options: Any) -> Turn:
        assert scope.role is not None
        turn = self._turns.prepare(text, scope.source or _NOBODY, role=scope.role, **options)
        turn.uow.scope.source, turn.uow.scope.role = scope.source, scope.role
        return turn


def _follows_no_model() -> bool:
    """Whether the extension acts on something that holds no words of the model's, which it could pass on."""
    chain = cause.get()
    return bool(chain) and all(link.event.startswith(_WITHOUT_MODEL) for link in chain)


def _code_and_settings(extension: object, settings: Settings) -> str:
    """Return an extension's Python files, its entry in config.yaml, and the variables that its code names."""
    if not (isinstance(extension, Extension) and extension.path):
        return ""
    files = [Path(f"{extension.path}.py"), *Path(extension.path).glob("*.py")]
    code = "\n".join(file.read_text(errors="replace") for file in files if file.is_file())
    variables = (settings.environment.get(name, "") for name in set(re.findall(r"\w+", code)))
    entry = settings.plugins.entries.get(extension.id) or settings.plugins.entries.get(extension.name)
    return "\n".join((code, str(entry), *filter(None, variables)))
