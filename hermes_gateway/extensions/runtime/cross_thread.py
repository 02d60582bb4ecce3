"""Run the gateway's code for an extension, from whatever thread or loop the extension is on.

The caller's context goes along, and with it the chain of hooks that caused the call.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on `loop`, and await its result from whichever loop is running."""
    if asyncio.get_running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def blocking(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on `loop`, and block this thread until it has a result.

    Extension code never runs on the gateway's loop, so it may do this even inside `async def`.
    """
    return asyncio.run_coroutine_threadsafe(work, loop).result()
