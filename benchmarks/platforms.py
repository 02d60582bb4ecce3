"""What each platform costs, through the real gateway process and against its mock.

    python benchmarks/platforms.py [--quick] [PLATFORM ...]

A turn runs from the moment the mock has a message to the moment it has the answer. The model answers at
once and the mocks' rate limits are lifted, so the figures are the gateway's and the mocks' own work.
"""

import asyncio
import contextlib
import importlib
import inspect
import os
import re
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import click
import uvloop

from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.platform import MockPlatform, Shown
from hermes_gateway.testing.waiting import DEFAULT_TIMEOUT

MOCKS = {
    "telegram": "MockTelegram",
    "discord": "MockDiscord",
    "feishu": "MockFeishu",
    "dingtalk": "MockDingTalk",
}
WARM_CHATS, BUSY_CHATS = 10, 100

Figures = dict[str, float]


class Conversations(list[Shown]):
    """Stands in for a mock's `shown`, so that an answer is noticed without polling."""

    def __init__(self, platform: MockPlatform) -> None:
        self.platform, platform.shown = platform, self
        self.users = [f"{platform.owner[:-3]}{number + 200}" for number in range(WARM_CHATS + BUSY_CHATS)]
        self._waiting: dict[str, asyncio.Future[Shown]] = {}

    def append(self, message: Shown) -> None:
        super().append(message)
        self._waiting.pop(message.chat).set_result(message)

    async def turn(self, user: str) -> float:
        text, answer = f"question {len(self)}", asyncio.get_running_loop().create_future()
        self._waiting[self.platform.direct_chat(user)] = answer
        started = time.perf_counter()
        await self.platform.say(text, user=user)
        shown = await asyncio.wait_for(answer, DEFAULT_TIMEOUT)
        assert text in shown.text, shown.text
        return time.perf_counter() - started


@contextlib.asynccontextmanager
async def rig(names: Sequence[str]) -> AsyncIterator[tuple[GatewayProcess, list[Conversations]]]:
    async with contextlib.AsyncExitStack() as stack:
        folder, talks = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        model = await stack.enter_async_context(MockModel())
        for name in names:
            kind = getattr(importlib.import_module(f"hermes_gateway.testing.{name}"), MOCKS[name])
            options = {"rate_limits": False} if "rate_limits" in inspect.signature(kind).parameters else {}
            talks.append(Conversations(await stack.enter_async_context(kind(**options))))
        gateway = await stack.enter_async_context(GatewayProcess(folder))
        gateway.use(model, *(talk.platform for talk in talks))
        for talk in talks:
            gateway.set_env(**{f"{talk.platform.name.upper()}_ALLOWED_USERS": ",".join(talk.users)})
        yield gateway, talks


def proc(gateway: GatewayProcess, name: str) -> str:
    assert gateway.process
    return Path(f"/proc/{gateway.process.pid}/{name}").read_text()


def cpu_seconds(gateway: GatewayProcess) -> float:
    user, system = proc(gateway, "stat").rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def start_up(gateway: GatewayProcess, talks: list[Conversations], starts: int) -> Figures:
    """Leaves the gateway running. The first start, which makes the database, does not count."""
    ready, answered = [], []
    for _ in range(starts + 1):
        began = time.perf_counter()
        await gateway.start()
        ready.append(time.perf_counter() - began)
        await asyncio.gather(*(talk.turn(talk.users[0]) for talk in talks))
        answered.append(time.perf_counter() - began)
        await asyncio.sleep(0.2)
        memory = int(re.findall(r"VmRSS:\s*(\d+)", proc(gateway, "status"))[0]) / 1024
        await gateway.stop()
    await gateway.start()
    return {
        "Start to ready, ms": statistics.median(ready[1:]) * 1000,
        "Start to first answer, ms": statistics.median(answered[1:]) * 1000,
        "Idle memory, MB": memory,
    }


async def turns(gateway: GatewayProcess, talk: Conversations, rounds: int) -> Figures:
    warm, busy = talk.users[:WARM_CHATS], talk.users[WARM_CHATS:]
    times = [await talk.turn(user) for user in warm * (rounds * 5 + 1)][WARM_CHATS:]

    async def chat(user: str) -> None:
        for _ in range(rounds):
            await talk.turn(user)

    began, cpu = time.perf_counter(), cpu_seconds(gateway)
    await asyncio.gather(*map(chat, busy))
    count = len(busy) * rounds
    return {
        "Turn p50, ms": statistics.median(times) * 1000,
        "Turn p99, ms": statistics.quantiles(times, n=100, method="inclusive")[-1] * 1000,
        f"Turns a second, {BUSY_CHATS} chats": count / (time.perf_counter() - began),
        "Gateway CPU a turn, ms": (cpu_seconds(gateway) - cpu) / count * 1000,
    }


async def measure(names: Sequence[str], quick: bool) -> dict[str, Figures]:
    columns, starts = {}, 1 if quick else 3
    for name in names:
        async with rig([name]) as (gateway, talks):
            figures = await start_up(gateway, talks, starts)
            columns[name] = await turns(gateway, talks[0], 3 if quick else 8) | figures
    if len(names) > 1:
        async with rig(names) as (gateway, talks):
            columns["together"] = await start_up(gateway, talks, starts)
    return columns


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Fewer samples.")
@click.argument("names", nargs=-1, type=click.Choice(list(MOCKS)))
def main(names: Sequence[str], quick: bool) -> None:
    columns = uvloop.run(measure(names or list(MOCKS), quick))
    click.echo(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in next(iter(columns.values())):
        cells = (f"{figures[row]:.1f}" if row in figures else "" for figures in columns.values())
        click.echo(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
