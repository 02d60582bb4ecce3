"""Giving a pipe to the event loop, so that it is closed exactly once."""

import asyncio
import io


def pipe_for_loop(descriptor: int, mode: str) -> io.FileIO:
    """Wrap a descriptor for `connect_read_pipe` or `connect_write_pipe`, which then own it.

    uvloop closes the descriptor and then the file object. By then another thread may have been given the
    same number, and would lose its file. The standard loop closes only the file object.
    """
    is_standard = isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
    return io.FileIO(descriptor, mode, closefd=is_standard)
