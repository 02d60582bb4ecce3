"""Events and handler calls as they happen, for the control socket."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Callable
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import Call, Scope
from hermes_gateway.hooks.call_stats import result_of, seconds_of
from hermes_gateway.hooks.events import Event
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.service.control.abridged import abridged

#: A viewer with this many unread items misses further ones, and is told how many it missed.
MAX_UNREAD = 2000

Item = dict[str, Any]


async def tail(
    settings: LiveSettings, recorder: EventRecorder, hooks: HookRegistry, pattern: str = "*"
) -> AsyncIterator[list[Item]]:
    """Yield batches of events and handler calls. The first batch is empty, and says that watching has begun.

    `pattern` is matched against the names of events and of extensions.
    """
    unread: list[Item] = []
    arrived, missed = asyncio.Event(), 0
    show = settings.shown

    @functools.lru_cache(4096)
    def is_wanted(name: str, hook: str) -> bool:
        return catalog.matches(pattern, name) or (
            hook != "" and (hook == pattern or fnmatchcase(hook, pattern))
        )

    def offer(name: str, scope: Scope, details: Callable[[], Item], hook: str = "") -> None:
        nonlocal missed
        if is_wanted(name, hook):
            if len(unread) >= MAX_UNREAD:
                missed += 1
                return
            source, turn = scope.source, f"{scope.turn_id:x}" if scope.turn_id else ""
            where = {"platform": source.platform, "chat_id": source.chat_id} if source else {}
            unread.append({"at": time.time(), "event": name, "turn": turn, **where, **details()})
            arrived.set()

    def on_event(name: str, event: Event, scope: Scope) -> None:
        offer(
            name, scope, lambda: {"type": "event", "payload": abridged(msgspec.structs.asdict(event), show)}
        )

    def on_call(call: Call) -> None:
        def details() -> Item:
            error = abridged(f"{type(call.error).__name__}: {call.error}", show) if call.error else ""
            timing = {"ms": round(seconds_of(call) * 1000, 3), "result": result_of(call), "error": error}
            return {"type": "call", "hook": show(call.extension.name), **timing}

        offer(call.name, call.scope, details, call.extension.name)

    recorder.subscribe(on_event)
    hooks.subscribe(on_call)
    try:
        yield []
        while True:
            await arrived.wait()
            arrived.clear()
            batch = unread.copy()
            if missed:
                batch.append({"at": time.time(), "type": "missed", "count": missed})
            unread.clear()
            missed = 0
            yield batch
            # The pause makes a busy gateway write a few large batches, and not one for each event.
            await asyncio.sleep(0.02)
    finally:
        recorder.unsubscribe(on_event)
        hooks.unsubscribe(on_call)
