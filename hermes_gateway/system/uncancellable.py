"""Waits that a cancellation does not cut short."""

import asyncio
from typing import Any


class Uncancellable(asyncio.Future[None]):
    """A task that is cancelled while it waits for this gets its `CancelledError` once this is done."""

    def cancel(self, msg: object = None) -> bool:
        return False


def end_of(work: asyncio.Future[Any]) -> Uncancellable:
    """Return a future that ends when `work` does, and that delays a cancellation until then.

    Use it to wait for clean-up. With `asyncio.shield`, a cancelled caller would go on before `work` is done.
    """
    ended = Uncancellable()
    work.add_done_callback(lambda _: ended.set_result(None))
    return ended
