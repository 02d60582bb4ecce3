"""The workbench on a large log: `python benchmarks/workbench.py [EVENTS]`.

A real gateway with 20 hooks answers one turn, which is then copied until the log holds EVENTS
(1,000,000) and the hooks have a week of totals. Commands are timed whole, Python's start included.
Then turns are timed with no viewer, with one that reads, and with ten that never read.
"""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import aiohttp

from hermes_gateway.config.paths import Home
from hermes_gateway.console.server import Dashboard
from hermes_gateway.store import events, hook_calls, sessions, turns
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.testing.gateway import GatewayProcess

HOOKS = 20
COMMANDS = ("--version", "hooks stats", "hooks stats --since 7d", "trace", "trace --list")
PAGES = ("health", "hooks", "events", "events?pattern=session:compress", "turns", "trace", "usage")


def fill(home: Home, count: int) -> None:
    with contextlib.closing(connect(home.database)) as log:
        (turn,) = turns.up_to(log, turns.LAST, 1)
        logged, spans = events.of_turn(log, turn.id, 1000), hook_calls.spans_of(log, turn.id)
        ids = range(turn.id + 1, turn.id + 1 + count // len(logged) + 1)
        rows = [
            (it.at, it.name, turn_id, it.session_id, it.platform, it.chat_id, it.user_id, it.payload, "")
            for turn_id in ids
            for it in logged
        ]
        summary = [getattr(turn, field) for field in turn.__struct_fields__[1:]]
        writes = [events.add(rows), *(sessions.add_turn(sessions.TurnRow(it, *summary)) for it in ids)]
        writes += hook_calls.add_spans(dict.fromkeys(ids[-hook_calls.KEPT_SPAN_ROWS :], spans))
        for age in range(1, hook_calls.KEPT_HOURS):
            buckets = dict.fromkeys(range(30, 90), 5)
            hour = hook_calls.HourlyTotals(int(time.time() // 3600) - age, "", 300, buckets=buckets)
            writes.append(hook_calls.put_hours({f"hook:h{n}": hour for n in range(HOOKS)}))
        transact(log, writes)
        print(f"{events.newest_id(log):,} events in {len(ids):,} turns")


async def report(name: str, work: Callable[[], Awaitable[object]], runs: int = 5) -> None:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        await work()
        times.append((time.perf_counter() - start) * 1000)
    print(f"{name:44} median {statistics.median(times):7.1f} ms   worst {max(times):7.1f} ms")


async def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with GatewayProcess(Path(folder)) as gateway:
            gateway.configure(retention={"max_events": 2 * count})
            for number in range(HOOKS):
                gateway.add_hook(f"h{number}", ["agent:*"], "def handle(event_type, context): ...")
            await gateway.start()
            await gateway.say("!pwd")
            await gateway.stop()
            fill(Home(gateway.home), count)
            await gateway.start()
            await time_reading(gateway)
            await time_viewers(gateway)


async def time_reading(gateway: GatewayProcess) -> None:
    async def run(command: str) -> None:
        finished = await gateway.cli(*command.split())
        assert finished.code == 0, finished.err

    for command in COMMANDS:
        await report(f"hermes {command}", partial(run, command))
    async with Dashboard(Home(gateway.home)).serving(0) as link:
        base, token = link.split("#token=")
        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:

            async def fetch(page: str) -> None:
                async with http.get(f"{base}api/{page}") as response:
                    await response.read()

            for page in PAGES:
                await report(f"page {page}", partial(fetch, page))


async def time_viewers(gateway: GatewayProcess) -> None:
    users = iter(range(10**6))

    async def turn() -> None:
        await gateway.say("hello", chat=f"room{next(users)}")

    async def viewer() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_unix_connection(Home(gateway.home).socket)
        writer.write(b'{"method": "hooks.tail"}\n')
        return reader, writer

    async def read_all(reader: asyncio.StreamReader) -> None:
        while await reader.read(1 << 20):
            pass

    await report("a turn, warming up", turn, 200)
    await report("a turn, no viewer", turn, 200)
    reader, writer = await viewer()
    reading = asyncio.create_task(read_all(reader))
    await report("a turn, one viewer that reads", turn, 200)
    writer.close()
    await reading
    stalled = [await viewer() for _ in range(10)]
    await report("a turn, ten viewers filling up", turn, 100)
    await report("a turn, ten stalled viewers", turn, 200)
    for _, writer in stalled:
        writer.close()
    await report("a turn, no viewer again", turn, 200)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
