"""Killing a busy gateway over and over."""

import asyncio
import contextlib
import random
import signal
import sys
import time
from functools import partial
from math import inf
from pathlib import Path

from benchmarks.crashes.forking import ForkedGateway
from benchmarks.crashes.traffic import Traffic
from benchmarks.crashes.verdict import Verdict, commands_alive, job_runs, judge
from hermes_gateway.service.control.client import NotRunning
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.telegram import MockTelegram
from hermes_gateway.testing.waiting import until

TIMEOUT = 90


async def run(folder: Path, seed: int, kills: int, mutant: str = "") -> Verdict:
    """With a mutant, it ends at the first broken requirement."""
    async with (
        MockModel() as model,
        MockTelegram() as telegram,
        MockDiscord(rate_limits=False) as discord,
        ForkedGateway(folder) as gateway,
    ):
        discord.socket.identify_gap = 0
        traffic = Traffic(seed, gateway, model, {telegram: 8, discord: 3})
        await gateway.open(mutant)
        await gateway.fork()
        await until(lambda: discord.socket.connected, "the first start")
        await _ask_everyone(traffic)
        async with asyncio.TaskGroup() as group:
            pressing = group.create_task(traffic.press_forever())
            noise = [group.create_task(each) for each in (traffic.talk_forever(), traffic.disturb_forever())]
            verdict = await _kill_repeatedly(random.Random(seed), gateway, traffic, kills, bool(mutant))
            for task in noise:
                task.cancel()
            if not verdict.broken:
                verdict = await _finish(gateway, traffic)
            pressing.cancel()
    if model.refused:
        verdict.broken["invalid history"] = model.refused
    verdict.counts.update(traffic.counts, kills=traffic.life)
    return verdict


async def _kill_repeatedly(
    chance: random.Random, gateway: ForkedGateway, traffic: Traffic, kills: int, has_mutant: bool
) -> Verdict:
    verdict, start_up = Verdict(), 0.1
    while traffic.life < kills and not verdict.broken:
        # The gateway holds back a message from its third interruption and parks it at its eighth,
        # so most messages meet two kills at most. Now and then they meet four.
        most = 4 if traffic.life % 100 in (50, 51) else 2
        began, is_early, delay = time.monotonic(), chance.random() < 0.25, chance.random()
        if is_early and _has_progressed(traffic, most):
            traffic.counts["kills while starting"] += 1
            await asyncio.sleep(delay * start_up)
        else:
            await until(partial(_has_caught_up, gateway), "a start", TIMEOUT)
            start_up = time.monotonic() - began
            # A mutant is caught long before the durable hook's lag matters.
            traffic.is_paused = not (has_mutant or await _has_caught_up(gateway, events=2000))
            if traffic.is_paused:
                await until(partial(_has_caught_up, gateway, events=200), "the durable hook", TIMEOUT)
                traffic.is_paused = False
            if has_mutant and not await _progresses(traffic, most, within=2):
                # A loss shows when a later question is answered, and a chat that lost three asks no more.
                for chat in traffic.chats.values():
                    await traffic.ask(chat, "plain")
            if not await _progresses(traffic, most, within=TIMEOUT):
                verdict.broken["stuck"] = [f"{chat.waiting}" for chat in traffic.chats.values()]
            await asyncio.sleep(delay * 0.15)
        if (status := await gateway.end(signal.SIGKILL)) != -signal.SIGKILL:
            verdict.broken["ended by itself"].append(f"with {status} after {traffic.life} kills")
        # What it had written to a socket is still the dead gateway's.
        for _ in range(30):
            await asyncio.sleep(0)
        traffic.life += 1
        if not traffic.life % 100:
            print(f"{traffic.life} kills", file=sys.stderr)
        if has_mutant:
            verdict.broken |= judge(traffic, gateway, is_over=False).broken
        traffic.begin_life()
        await gateway.fork()
    return verdict


def _has_progressed(traffic: Traffic, most_kills: int) -> bool:
    waiting = (question for chat in traffic.chats.values() for question in chat.waiting)
    return all(traffic.life - question.life < most_kills for question in waiting)


async def _progresses(traffic: Traffic, most_kills: int, within: float) -> bool:
    with contextlib.suppress(AssertionError):
        await until(partial(_has_progressed, traffic, most_kills), timeout=within)
    return _has_progressed(traffic, most_kills)


async def _ask_everyone(traffic: Traffic) -> None:
    chats = traffic.chats.values()
    for chat in chats:
        await traffic.ask(chat, "plain")
    await until(lambda: not any(chat.waiting for chat in chats), "an answer in each chat", TIMEOUT)


async def _has_caught_up(gateway: ForkedGateway, events: float = inf, messages: float = inf) -> bool:
    """Whether it is ready, with no more than this waiting."""
    with contextlib.suppress(NotRunning):
        status = await gateway.status()
        lags = [each["durable"]["lag"] for each in status["extensions"] if each["durable"]]
        waiting = status["inbox"]["waiting"] + status["outbox"]["waiting"]
        return bool(status["ready"]) and sum(lags) <= events and waiting <= messages
    return False


async def _pause_jobs(gateway: ForkedGateway, traffic: Traffic) -> bool:
    """Whether they have all ended. The gateway writes jobs.json too, so it may take more than one try."""
    traffic.schedule_jobs(enabled=False)
    await gateway.reload()
    runs = job_runs(gateway)
    await asyncio.sleep(1.2)
    return job_runs(gateway) == runs and not runs[1]


async def _finish(gateway: ForkedGateway, traffic: Traffic) -> Verdict:
    # What does not come in time, the verdict names.
    with contextlib.suppress(AssertionError):
        await _ask_everyone(traffic)
        await until(partial(_pause_jobs, gateway, traffic), timeout=TIMEOUT)
        await until(partial(_has_caught_up, gateway, 0, 0), timeout=TIMEOUT)
    await gateway.end(signal.SIGTERM)
    verdict = judge(traffic, gateway, is_over=True)
    with contextlib.suppress(AssertionError):
        await until(lambda: not commands_alive(gateway))
    if left := commands_alive(gateway):
        verdict.broken["process left behind"] = left
    if "Traceback" in (output := gateway.output):
        verdict.broken["traceback"].append(output[output.index("Traceback") :][:3000])
    return verdict
