"""What several scenarios do."""

import contextlib
import random
import time
from collections.abc import Awaitable, Iterable

import msgspec

from benchmarks.crowd import FIRST_USER, Crowd, MeasuredGateway
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.models.base import Message
from hermes_gateway.store import sessions
from hermes_gateway.store.schema import Write, connect, transact
from hermes_gateway.testing.waiting import until

USERS = 10_000
#: They take no part in any flood.
QUIET, STOPPER = FIRST_USER + USERS - 1, FIRST_USER + USERS - 2
TIMEOUT = 600
Figures = dict[str, float]


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def command(crowd: Crowd, user: int, text: str, reply: str) -> None:
    await crowd.telegram.say(text, user=str(user))
    await until(lambda: reply in crowd.others[str(user)], reply, TIMEOUT)


async def all_accepted(crowd: Crowd) -> None:
    await until(lambda: not crowd.telegram.updates.pending, "every message to be accepted", TIMEOUT)


async def all_answered(crowd: Crowd) -> None:
    while (answered := crowd.answered) < crowd.said and not crowd.wrong:
        await until(lambda so_far=answered: crowd.answered > so_far, f"answer {answered + 1}", 90)  # type: ignore[misc]


def allow(gateway: MeasuredGateway, users: int) -> None:
    gateway.set_env(TELEGRAM_ALLOWED_USERS=",".join(map(str, range(FIRST_USER, FIRST_USER + users))))


def seed(gateway: MeasuredGateway, writes: Iterable[Write]) -> None:
    with contextlib.closing(connect(gateway.home / "gateway.db")) as database:
        transact(database, writes)


def long_history(user: int, chance: random.Random, length: int = 200) -> list[Write]:
    """1.25 KB a message. The curly quote doubles a string's size in Python."""
    name = str(user)
    row = sessions.SessionRow(
        name, SessionKey(f"agent:main:telegram:dm:{name}"), Source("telegram", name, name), 0
    )
    texts = (f"{chance.random()} ’" + "words " * 200 for _ in range(length))
    history = (Message("assistant" if at % 2 else "user", text) for at, text in enumerate(texts))
    writes = (sessions.append(name, at, 0, msgspec.json.encode(each)) for at, each in enumerate(history))
    return [sessions.add(row), *writes]
