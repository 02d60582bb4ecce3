"""Waiting on conditions, so that tests need no sleeps."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, overload

T = TypeVar("T")

#: The default timeout in seconds. It is generous, since it only matters when a test is about to fail.
DEFAULT_TIMEOUT = 30.0


@overload
async def until(
    condition: Callable[[], Awaitable[T]], what: str = "", timeout: float = DEFAULT_TIMEOUT
) -> T: ...
@overload
async def until(condition: Callable[[], T], what: str = "", timeout: float = DEFAULT_TIMEOUT) -> T: ...
async def until(
    condition: Callable[[], T | Awaitable[T]], what: str = "", timeout: float = DEFAULT_TIMEOUT
) -> T:
    """Call `condition`, which may be async, until it returns a true value, and return that value.

    After `timeout` seconds it fails the test with a message that names `what` was waited for.
    """
    deadline, pause = time.monotonic() + timeout, 0.002
    while True:
        outcome = condition()
        value: T = await outcome if inspect.isawaitable(outcome) else outcome
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or condition}")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.05)
