"""Adapting a context engine that a plugin provides."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from hermes_gateway.agent.context.engine import AskMemory, Engine, Fitting
from hermes_gateway.agent.context.plain import plain_messages, read_messages
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.extensions.runtime.hosted import HostedObject, SessionCopies, scope_of
from hermes_gateway.hooks import events
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.models.base import Message
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.tools.base import Arguments, ToolContext, ToolError
from hermes_gateway.tools.registry import ToolRegistry


async def find_engine(name: str, extensions: ExtensionManager, causes: CauseTracker) -> HostedObject | None:
    """Return the engine of that name that a loaded plugin provides, if there is one."""
    for extension in [entry.slot.extension for entry in extensions.entries.values()]:
        for original in extension.provides.get("context_engines", ()):
            hosted = HostedObject(extension, original, causes)
            if str(await hosted.run(partial(getattr, original, "name", ""))).lower() == name.lower():
                return hosted
            hosted.close()
    return None


class PluginEngine(Engine):
    """Calls a plugin's engine off the loop. Each session has its own copy of the plugin's object."""

    def __init__(
        self,
        hosted: HostedObject,
        settings: LiveSettings,
        database: Database,
        recorder: EventRecorder,
        tools: ToolRegistry,
        ask_memory: AskMemory,
    ) -> None:
        self._hosted = hosted
        self._settings = settings
        self._database = database
        self._recorder = recorder
        self._tools = tools
        self._ask_memory = ask_memory
        self._copies = SessionCopies(hosted)

    async def start(self) -> None:
        """Check that the engine can be copied, offer its tools, and begin to follow events."""
        await self._hosted.run(self._copies.copy)
        tools = await self._hosted.tools(self._hosted.original, "context_engine", self._handle_tool)
        self._tools.provide("context_engine", tools)
        self._recorder.subscribe(self._on_event)

    async def is_due(self, fitting: Fitting) -> bool:
        turn = fitting.turn
        async with asyncio.timeout(self._settings.now.context.timeout):
            call = partial(self._call, await self._session_copy(fitting), turn.uow.scope)
            is_due = await call("should_compress", prompt_tokens=_tokens(fitting))
            if not is_due and not turn.model_calls:
                is_due = await call("should_compress_preflight", plain_messages(turn.session.messages))
        return bool(is_due)

    async def compact(self, fitting: Fitting) -> list[Message]:
        turn, messages = fitting.turn, fitting.turn.session.messages
        call = partial(self._call, await self._session_copy(fitting), turn.uow.scope)
        if await call("has_content_to_compress", plain_messages(messages)) is False:
            return messages
        compressed = await call(
            "compress",
            plain_messages(messages),
            current_tokens=_tokens(fitting),
            focus_topic=fitting.focus or None,
            force=fitting.forced,
            memory_context=await self._ask_memory(turn, messages),
        )
        return read_messages(compressed, messages)

    async def close(self) -> None:
        self._recorder.unsubscribe(self._on_event)
        self._tools.provide("context_engine", ())
        await self._copies.close()

    async def _call(self, engine: Any, scope: Scope, method: str, /, *values: Any, **offered: Any) -> Any:
        return await self._hosted.call(engine, method, scope, *values, **offered)

    async def _session_copy(self, fitting: Fitting) -> Any:
        """Return the session's copy of the engine, started and told of the current model."""
        turn, model, session = fitting.turn, fitting.model, fitting.turn.session
        model_info = (model.name, model.context_length)

        async def update_model(engine: Any) -> None:
            about = {"base_url": model.base_url, "provider": model.provider, "api_mode": model.api_mode}
            await self._call(engine, turn.uow.scope, "update_model", *model_info, **about)
            session.attached["engine_model"] = model_info

        async def begin(engine: Any) -> None:
            await update_model(engine)
            await self._call(
                engine,
                turn.uow.scope,
                "on_session_start",
                session.id,
                hermes_home=str(self._settings.now.home.root),
                platform=turn.source.platform,
                model=model.name,
                context_length=model.context_length,
                conversation_id=session.row.key.text,
            )

        engine = await self._copies.get(session.id, begin)
        if session.attached.get("engine_model") != model_info:
            await update_model(engine)
        return engine

    async def _handle_tool(self, name: str, arguments: Arguments, context: ToolContext) -> Any:
        async def refuse(_: Any) -> None:
            raise ToolError("The context engine has not started in this conversation.")

        reader = self._database.reader
        row = sessions.by_id(reader, context.session_id)
        messages = plain_messages(sessions.context(reader, row) if row else [])
        engine = await self._copies.get(context.session_id, refuse)
        return await self._call(
            engine, scope_of(context), "handle_tool_call", name, arguments, messages=messages
        )

    def _on_event(self, name: str, event: events.Event, scope: Scope) -> None:
        session_id = scope.session_id

        async def report_usage(usage: dict[str, int], engine: Any) -> None:
            usage = usage | {"completion_tokens": usage["output_tokens"]}
            await self._call(engine, scope, "update_from_response", usage)

        async def end(engine: Any) -> None:
            read = partial(sessions.transcript, session_id=session_id)
            transcript = plain_messages(await self._database.scan(read))
            await self._call(engine, scope, "on_session_end", session_id, transcript)
            await self._call(engine, scope, "on_session_reset")

        if isinstance(event, events.PostApiRequest):
            self._copies.then(session_id, partial(report_usage, event.usage))
        elif name == "session:end":
            self._copies.retire(session_id, end)


def _tokens(fitting: Fitting) -> int:
    return (fitting.turn.session.size + fitting.fixed_size) // 4
