"""Keeps a platform's own menu of slash commands equal to the gateway's commands, which plugins can change."""

import asyncio
from collections.abc import Awaitable, Callable


async def keep_published(
    publish: Callable[[], Awaitable[bool]], may_differ: asyncio.Event, pause: float = 60
) -> None:
    """Call `publish` now, and again whenever it returns False or `may_differ` is set, until cancelled.

    Calls are at least `pause` seconds apart, since platforms limit how often a menu may change.
    """
    while True:
        may_differ.clear()
        is_published = await publish()
        await asyncio.sleep(pause)
        if is_published:
            await may_differ.wait()
