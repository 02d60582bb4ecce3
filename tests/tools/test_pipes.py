import asyncio
import fcntl
import os
import types

import pytest
import uvloop

from hermes_gateway.system.pipes import pipe_for_loop


@pytest.mark.parametrize("new_loop", [uvloop.new_event_loop, asyncio.SelectorEventLoop])
def test_closing_a_pipe_leaves_nothing_open_and_costs_no_other_thread_its_file(new_loop):
    async def close_a_pipe():
        loop, (out, into) = asyncio.get_running_loop(), os.pipe()
        pipe, taken = pipe_for_loop(out, "r"), loop.create_future()

        def close():
            # Another thread may open a file just now, and gets the pipe's number if that is free.
            taken.set_result(fcntl.fcntl(into, fcntl.F_DUPFD_CLOEXEC, out))
            pipe.close()

        watched = types.SimpleNamespace(fileno=pipe.fileno, close=close)
        reading, _ = await loop.connect_read_pipe(asyncio.Protocol, watched)
        reading.close()
        assert os.path.sameopenfile(await taken, into)
        with pytest.raises(BrokenPipeError):
            os.write(into, b"x")
        os.close(into)
        os.close(taken.result())

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(close_a_pipe())
