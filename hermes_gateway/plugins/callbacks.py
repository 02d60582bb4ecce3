"""Wrapping a plugin's callbacks as handlers that take an event's name and payload.

A callback's signature is inspected once, when it is registered.
"""

import inspect
import json
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import msgspec

from hermes_gateway.extensions.signatures import as_text, keywords_of
from hermes_gateway.hooks import catalog, events
from hermes_gateway.hooks.call import Unavailable
from hermes_gateway.plugins.interfaces import DispatchObjects

EventHandler = Callable[[str, dict[str, Any]], object]

SCHEMA_VERSION = "hermes.observer.v1"
#: These are given only to a callback that names them.
_ON_REQUEST = frozenset({"event_type", "context"})
#: `pre_gateway_dispatch` passes these objects besides its keys.
_DISPATCH_OBJECTS = frozenset({"event", "gateway", "session_store"})


class _AttributeDict(dict[str, Any]):
    """A dict that can be read by attribute, as plugins read the SDK's object that hermes-agent passes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _add_reply(payload: dict[str, Any]) -> None:
    """Give the payload of `post_api_request` the model's reply in the shape that hermes-agent gives it."""
    written = msgspec.json.encode({"tool_calls": None} | (payload["assistant_message"] or {}))
    message = payload["assistant_message"] = json.loads(written, object_hook=_AttributeDict)
    payload["response"] |= {"assistant_message": message, "usage": payload["usage"]}


def missing_parameters(callback: Callable[..., object], pattern: str) -> list[str]:
    """Return the callback's required parameters that the event has no value for."""
    if (event := catalog.event_named(pattern)) is None:
        return []
    given = {*event.__struct_fields__, *_ON_REQUEST, "telemetry_schema_version", "event_id", "event_time"}
    if event is events.PreGatewayDispatch:
        given |= _DISPATCH_OBJECTS
    return [name for name, required in keywords_of(callback)[0].items() if required and name not in given]


def with_keywords(
    callback: Callable[..., object], pattern: str, dispatch_objects: DispatchObjects | None = None
) -> EventHandler:
    """Wrap a callback that takes an event's keys as keyword arguments, and may name only some of them."""
    named, takes_all = keywords_of(callback)
    wants_name = "event_type" in named or catalog.is_glob(pattern)
    wants_context = "context" in named
    wants_objects = pattern == events.PreGatewayDispatch.name
    # A parameter that the event lacks gets None, since a guard that runs is better than one that raises.
    blanks = dict.fromkeys(name for name, required in named.items() if required)

    def call(name: str, payload: dict[str, Any]) -> object:
        if name == events.PostApiRequest.name:
            _add_reply(payload)
        if wants_context:
            payload = payload | {"context": payload}
        if wants_name:
            payload["event_type"] = name
        if wants_objects and dispatch_objects:
            payload |= dispatch_objects(payload)
        payload["telemetry_schema_version"] = SCHEMA_VERSION
        if not takes_all:
            payload = {key: payload[key] for key in named if key in payload}
        return callback(**(blanks | payload))

    return call


def with_one_dict(handler: Callable[..., object], pattern: str) -> EventHandler:
    """Wrap a handler that the manifest declares. It takes one dict, and may return that dict changed."""
    event = catalog.event_named(pattern)

    def call(name: str, payload: dict[str, Any]) -> object:
        if "tool_call_id" in payload:
            payload |= {"call_id": payload["tool_call_id"], "arguments": payload["args"]}
        payload["event_type"] = name
        keys = set(payload)
        return then(handler(payload), lambda returned: _as_hook_result(returned, pattern, event, keys))

    return call


def then(value: object, read: Callable[[Any], object]) -> object:
    """Return `read(value)`. If the value is awaitable, return a coroutine that awaits it first."""

    async def later(pending: Awaitable[object]) -> object:
        return read(await pending)

    return later(value) if inspect.isawaitable(value) else read(value)


def _as_hook_result(
    returned: Any, pattern: str, event: type[events.Event] | None, given: Collection[str]
) -> object:
    """Translate the dict that a declared handler returned. `given` are the keys that it was called with."""
    if event is None or not isinstance(returned, dict):
        return returned
    verdict = returned.get("action") or returned.get("decision")
    if pattern == "before_tool_call" and verdict not in (None, "allow", "modify"):
        raise Unavailable("before_tool_call cannot stop a call. Declare the event pre_tool_call to do that.")
    if event is events.PreToolCall and verdict in (None, "modify"):
        arguments = returned.get("arguments", returned.get("args"))
        return None if arguments is None else {"action": "modify", "args": arguments}
    if verdict:
        return returned
    if event.rewrites:
        text = returned.get(event.rewrites, returned.get("text"))
        return text if text is None else as_text(text)
    return {key: value for key, value in returned.items() if key not in given}
