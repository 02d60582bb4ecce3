"""Blocking an extension's thread on work that may call back into that same extension."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from hermes_gateway.extensions.cause_tracker import CauseTracker, blocked_extensions
from hermes_gateway.extensions.runtime.cross_thread import blocking

T = TypeVar("T")


def wait_for(loop: asyncio.AbstractEventLoop, causes: CauseTracker, work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the gateway's loop, and block until it is done.

    If that blocks the extension's own event loop, the extension is marked as blocked meanwhile.
    Handlers of its that the work fires then run on another thread, where they cannot deadlock.
    """
    keys = {causes.caller()} if asyncio._get_running_loop() else set()
    token = blocked_extensions.set(blocked_extensions.get() | keys)
    try:
        return blocking(loop, work)
    finally:
        blocked_extensions.reset(token)
