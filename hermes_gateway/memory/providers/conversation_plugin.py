"""Adapting a plugin's provider that follows each conversation, by `initialize`, `prefetch` and `sync_turn`.

It serves only the owner, unless the operator says that it keeps users apart.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import structlog

from hermes_gateway.agent.context.plain import plain_messages
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.extensions.runtime.hosted import HostedObject, SessionCopies, scope_of
from hermes_gateway.hooks import events
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.memory.notices import MemoryNotices
from hermes_gateway.memory.providers.connection import ProviderConnection, ProviderDown
from hermes_gateway.memory.scopes import OWNER, MemoryScopes
from hermes_gateway.models.base import Message, ToolSchema
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.base import Arguments, ToolContext, ToolError
from hermes_gateway.tools.registry import ToolRegistry

log = structlog.get_logger("hermes.memory")

_TAKE_SESSION_ID = ("prefetch", "queue_prefetch", "sync_turn", "handle_tool_call")


class _QueuedCall(msgspec.Struct):
    """A call that is stored until it has worked. Its session may have left memory long before that."""

    method: str
    source: Source
    session_key: str
    session_id: str
    values: list[Any]


class ConversationPluginProvider:
    """Calls the plugin's provider as turns begin and end. Each user in each session gets a copy of it."""

    def __init__(
        self,
        hosted: HostedObject,
        settings: LiveSettings,
        database: Database,
        faults: Faults,
        recorder: EventRecorder,
        tools: ToolRegistry,
        scopes: MemoryScopes,
        notices: MemoryNotices,
    ) -> None:
        self._hosted = hosted
        self._settings = settings
        self._database = database
        self._recorder = recorder
        self._tools = tools
        self._scopes = scopes
        self._notices = notices
        self._copies = SessionCopies(hosted)
        self._schemas: dict[str, ToolSchema] = {}
        #: The ids of the running turns that use memory, and whose exchanges the plugin is therefore sent.
        self._turns: set[int | None] = set()
        name = hosted.extension.name
        self.connection = ProviderConnection(
            name,
            f"memory_calls:{name}",
            settings,
            database,
            faults,
            self._deliver,
            self._check,
        )
        recorder.subscribe(self._on_event)

    def serves(self, scope: Scope) -> bool:
        """Return whether the plugin may see the conversation of `scope`."""
        if scope.source is None:
            return False
        whose = self._scopes.of(scope.source, scope.session_key, bool(scope.role and scope.role.is_owner))
        is_private = scope.source.chat_type == "dm" or self._settings.now.memory.in_groups
        # Even one that tells users apart would bring a user's private memory into a group.
        is_trusted = self._settings.now.memory.plugin_separates_users
        is_person = whose and not self._settings.now.traits_of(scope.source.platform).unattended
        return whose == OWNER or bool(is_person and is_trusted and is_private)

    async def prompt(self, turn: Turn) -> str:
        """Return the plugin's paragraph for the system prompt of a new session."""
        return await self._read(turn.uow.scope, partial(self._call, turn.uow.scope, "system_prompt_block"))

    async def recall(self, turn: Turn) -> str:
        """Tell the plugin that a turn begins, and return what it recalls for the message."""
        self._turns.add(turn.id)
        number = sum(message.role == "user" for message in turn.session.messages)
        scope = turn.uow.scope

        async def ask() -> Any:
            await self._call(scope, "on_turn_start", number, turn.text)
            return await self._call(scope, "prefetch", turn.text)

        return await self._read(scope, ask)

    async def before_compression(self, turn: Turn, messages: Sequence[Message]) -> str:
        scope = turn.uow.scope
        return await self._read(
            scope, partial(self._call, scope, "on_pre_compress", plain_messages(messages))
        )

    def tell(self, scope: Scope, method: str, *values: Any) -> None:
        """Queue a call whose result nobody waits for. It is retried until it works, across restarts too."""
        if scope.source and self.serves(scope):
            call = _QueuedCall(method, scope.source, scope.session_key.text, scope.session_id, list(values))
            with contextlib.suppress(ProviderDown):  # It has been logged.
                self.connection.write({str(self._database.new_id()): msgspec.to_builtins(call)})

    async def close(self) -> None:
        await self._copies.close()

    def detach(self) -> None:
        """Stop following events and offering tools, at once. `close` then shuts the copies down."""
        self._recorder.unsubscribe(self._on_event)
        self._tools.provide("memory_plugin", ())
        self.connection.close()

    def _on_event(self, name: str, event: events.Event, scope: Scope) -> None:
        if isinstance(event, events.PostLlmCall) and scope.turn_id in self._turns:
            self.tell(scope, "sync_turn", event.user_message, event.assistant_response)
        elif isinstance(event, events.OnSessionEnd):
            self._turns.discard(scope.turn_id)
        elif name == "session:end":
            self.tell(scope, "on_session_end")

    async def _check(self) -> None:
        await self._require_available(self._hosted.original)
        await self._offer_tools(self._hosted.original)

    async def _require_available(self, provider: Any) -> None:
        if not await self._hosted.call(provider, "is_available", None):
            raise ProviderDown("its is_available() says no. Check the plugin's settings and keys")

    async def _offer_tools(self, provider: Any) -> None:
        if tools := await self._hosted.tools(provider, "memory", self._handle_tool):
            self._schemas |= {tool.schema.name: tool.schema for tool in tools}
            self._tools.provide("memory_plugin", tools)

    async def _handle_tool(self, name: str, arguments: Arguments, context: ToolContext) -> Any:
        if not self.serves(scope := scope_of(context)):
            raise ToolError("This memory is not available in this conversation.")
        # This comes first, since a call that fails or is stopped may have stored something all the same.
        if whose := self._scopes.of(context.source, context.session_key, context.role == "owner"):
            self._notices.plugin_called(context, whose, self._schemas[name], arguments)
        return await self._call(scope, "handle_tool_call", name, arguments)

    async def _read(self, scope: Scope, ask: Callable[[], Awaitable[Any]]) -> str:
        with contextlib.suppress(ProviderDown):
            if self.serves(scope):
                return str(await self.connection.read(ask) or "")
        return ""

    async def _deliver(self, stored: Any) -> None:
        call = msgspec.convert(stored, _QueuedCall)
        scope = Scope(call.source, SessionKey(call.session_key), call.session_id)
        if call.method == "on_session_end":
            read = partial(sessions.transcript, session_id=call.session_id)
            if transcript := await self._database.scan(read):
                await self._call(scope, call.method, plain_messages(transcript))
            self._copies.retire(_copy_key(scope))
            return
        await self._call(scope, call.method, *call.values)
        if call.method == "sync_turn":
            try:
                await self._call(scope, "queue_prefetch", call.values[0])
            except Exception as error:
                # It is only a head start, and must not have the turn stored twice.
                log.warning("The memory provider's queue_prefetch failed", error=repr(error))

    async def _call(self, scope: Scope, method: str, *values: Any) -> Any:
        provider = await self._copies.get(_copy_key(scope), partial(self._initialize, scope))
        about = {"session_id": scope.session_id} if method in _TAKE_SESSION_ID else {}
        return await self._hosted.call(provider, method, scope, *values, **about)

    async def _initialize(self, scope: Scope, provider: Any) -> None:
        home, source = self._settings.now.home, scope.source or Source("")
        await self._require_available(provider)
        names = ("platform", "user_id", "user_name", "chat_id", "chat_type", "thread_id")
        about = {name: value for name in names if (value := getattr(source, name))}
        about |= {"hermes_home": str(home.root), "agent_context": "primary", "agent_identity": home.profile}
        about["gateway_session_key"] = scope.session_key.text
        await self._hosted.call(provider, "initialize", scope, scope.session_id, **about)
        await self._offer_tools(provider)


def _copy_key(scope: Scope) -> str:
    """Return the key of a copy. People in one session get separate copies, since each knows its user."""
    return f"{scope.session_id} {scope.source.user_id if scope.source else ''}"
