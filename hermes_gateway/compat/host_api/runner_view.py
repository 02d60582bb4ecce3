"""The running gateway, as extensions written for hermes-agent know it."""

from collections.abc import Callable
from datetime import datetime
from types import SimpleNamespace
from typing import Any, TypeVar

import msgspec

from hermes_gateway.compat.host_api.adapters import for_extensions
from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.compat.host_api.registries import HookRegistry
from hermes_gateway.compat.host_api.shapes import (
    GatewayConfig,
    MessageEvent,
    MessageType,
    Platform,
    SessionSource,
    build_session_key,
)
from hermes_gateway.extensions.runtime.cross_thread import blocking
from hermes_gateway.hooks.call import cause
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store import sessions

T = TypeVar("T")


def _read(query: Callable[[Any], T]) -> T:
    return blocking(host().loop, host().database.scan(query))


class SessionStore:
    """The gateway's sessions. It is read-only, since only a session's own worker may change one."""

    _generate_session_key = staticmethod(build_session_key)

    def list_sessions(self) -> list[Any]:
        return [
            SimpleNamespace(
                session_key=row.key.text,
                session_id=row.id,
                created_at=datetime.fromtimestamp(row.started_at),
                updated_at=datetime.fromtimestamp(row.active_at),
                platform=Platform(row.source.platform),
                chat_type=row.source.chat_type,
                origin=SessionSource.of(row.source),
            )
            for row in _read(sessions.all_open)
        ]

    @property
    def _entries(self) -> dict[str, Any]:
        return {entry.session_key: entry for entry in self.list_sessions()}

    def load_transcript(self, session_id: str) -> list[dict[str, Any]]:
        messages = _read(lambda reader: sessions.transcript(reader, session_id))
        masked = host().settings.secrets.mask_json(msgspec.json.encode(messages))
        return msgspec.json.decode(masked, type=list[dict[str, Any]])


class GatewayRunner:
    """The object that `_gateway_runner_ref()` returns, and `pre_gateway_dispatch` passes as `gateway`."""

    session_store = SessionStore()
    hooks = HookRegistry()

    @property
    def adapters(self) -> dict[Platform, BasePlatformAdapter]:
        gateway = host().gateway
        if gateway is None:
            return {}
        return {Platform(name): for_extensions(adapter) for name, adapter in gateway.adapters().items()}

    @property
    def config(self) -> GatewayConfig:
        return GatewayConfig()

    def _is_user_authorized(self, source: SessionSource) -> bool:
        async def ask() -> bool:
            gateway = host().gateway
            return bool(gateway and gateway.role_of(source.as_source()))

        return blocking(host().loop, ask())


RUNNER = GatewayRunner()


def dispatch_objects(payload: dict[str, Any]) -> dict[str, Any]:
    """Return what a `pre_gateway_dispatch` callback takes besides the event's keys."""
    source = cause.get()[-1].scope.source
    event = MessageEvent(payload["text"], message_id=payload["message_id"] or None)
    event.source = SessionSource.of(source) if source else None
    event.message_type = MessageType.COMMAND if event.is_command() else MessageType.TEXT
    return {"event": event, "gateway": RUNNER, "session_store": RUNNER.session_store}
