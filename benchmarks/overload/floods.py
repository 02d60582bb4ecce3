"""One kind of overload each."""

import asyncio
import random
import time

from benchmarks.crowd import FIRST_USER, Scene, answer_to
from benchmarks.overload.steps import (
    QUIET,
    STOPPER,
    TIMEOUT,
    Figures,
    all_accepted,
    all_answered,
    allow,
    command,
    long_history,
    seed,
    timed,
)
from hermes_gateway.chat.inbound.pairing import MOST_PENDING
from hermes_gateway.config.internal_limits import InternalLimits
from hermes_gateway.testing.model import Seen
from hermes_gateway.testing.waiting import until


async def ten_times(it: Scene, chance: random.Random, scale: float) -> Figures:
    """The model serves 64 requests a second and 640 messages come, a fifth of them from ten chats."""
    crowd, chats, slots, is_slow = it.crowd, max(40, int(500 * scale)), asyncio.Semaphore(16), True
    is_stuck = asyncio.Event()

    async def respond(seen: Seen) -> str:
        if seen.user_text == "never ends":
            is_stuck.set()
            await asyncio.Future()
        async with slots:
            await asyncio.sleep(0.25 * is_slow)
        return answer_to(seen.user_text)

    async def flood() -> None:
        began = time.monotonic()
        for number in range(int(640 * 60 * scale)):
            await crowd.say(FIRST_USER + chance.randrange(10 if chance.random() < 0.2 else chats))
            if not number % 16:
                await asyncio.sleep(began + number / 640 - time.monotonic())

    it.model.respond = respond
    await it.gateway.start()
    await crowd.telegram.say("never ends", user=str(STOPPER))
    await asyncio.wait_for(is_stuck.wait(), TIMEOUT)
    flooding, statuses = asyncio.create_task(flood()), []
    while not flooding.done():
        statuses.append(await timed(it.gateway.status()))
        await asyncio.sleep(0.1)
    await all_accepted(crowd)
    backlog, before = crowd.said - crowd.answered, crowd.answered
    stop = await timed(command(crowd, STOPPER, "/stop", "Stopped."))
    ahead_of_stop, before = crowd.answered - before, crowd.answered
    quiet = await crowd.turn(QUIET, timeout=TIMEOUT)
    ahead = crowd.answered - before - 1
    served = [crowd.answered_by_chat[str(FIRST_USER + number)] for number in range(chats)]
    assert backlog > 10 * chats, f"a backlog of {backlog} is no overload"
    assert ahead <= 2 * chats, f"{ahead} answers got ahead of a quiet chat's, with {chats} chats busy"
    assert ahead_of_stop <= chats, f"{ahead_of_stop} answers got ahead of /stop"
    assert max(served[:10]) <= max(served[10:]) + 2, "the ten loudest chats got more than their share"
    is_slow = False
    await all_answered(crowd)
    return {
        "messages": crowd.said,
        "backlog": backlog,
        "slowest status, ms": max(statuses) * 1000,
        "/stop, ms": stop * 1000,
        "answers ahead of a quiet chat's": ahead,
        "its wait, s": quiet,
        "most answers to a loud chat": max(served[:10]),
        "most to another": max(served[10:]),
    }


async def full_inbox(it: Scene, chance: random.Random, scale: float) -> Figures:
    """The model answers nothing while more comes than the inbox takes. Then the gateway is killed."""
    crowd, gateway, chats = it.crowd, it.gateway, int(InternalLimits().backlog_sessions * 1.03 * scale)
    senders = [*chance.choices(range(chats // 3), k=chats), *range(chats)]
    total = len(senders)
    allow(gateway, chats)
    it.model.gate.clear()
    await gateway.start()
    for sender in senders:
        await crowd.say(FIRST_USER + sender, "words " * 100)

    async def is_full() -> bool:
        return (await gateway.status())["inbox"]["waiting"] == total or "backlog is full" in gateway.log

    await until(is_full, "the inbox to fill", TIMEOUT)
    status, peak = await timed(gateway.status()), gateway.reading("VmHWM") / 1024
    await gateway.kill()
    stored = gateway.count("inbox")
    assert total - len(crowd.telegram.updates.pending) <= stored
    assert scale < 1 or stored < total, "the backlog has no limit"
    start = await timed(gateway.start())
    it.model.gate.set()
    await all_answered(crowd)
    return {
        "messages": total,
        "accepted at the kill": stored,
        "status, ms": status * 1000,
        "peak before the kill, MB": peak,
        "start, s": start,
    }


async def strangers(it: Scene, chance: random.Random, scale: float) -> Figures:
    """Each message is from someone new, and an allowed person writes after every thousand."""
    crowd, gateway, waits = it.crowd, it.gateway, []
    gateway.configure(platforms={"telegram": {"unauthorized_dm_behavior": "pair"}})
    await gateway.start()
    await crowd.turn(QUIET)
    before = gateway.database_mb
    for _ in range(thousands := max(1, int(200 * scale))):
        for _ in range(1000):
            await crowd.telegram.say("let me in " * 50, user=str(chance.randrange(10**7, 10**10)))
        waits.append(await crowd.turn(QUIET))
    assert gateway.count("seen") == crowd.said
    # The owners are told of the requests.
    answered = [chat for chat in crowd.others if int(chat) >= 10**7]
    assert len(answered) == MOST_PENDING
    return {
        "messages": thousands * 1000,
        "strangers answered": len(answered),
        "slowest answer behind 1,000 of them, ms": max(waits) * 1000,
        "database growth, MB": gateway.database_mb - before,
        "log, KB": len(gateway.log) / 1024,
    }


async def no_way_out(it: Scene, chance: random.Random, scale: float) -> Figures:
    """Long answers pile up while every send fails, and the gateway is restarted meanwhile."""
    crowd, gateway = it.crowd, it.gateway
    it.model.respond = lambda seen: answer_to(seen.user_text) + " very long" * 400
    gateway.configure(gateway={"max_retry_delay": 30 * min(scale, 1)})
    crowd.telegram.fail_sends("down")
    await gateway.start()
    for _ in range(int(30_000 * scale)):
        await crowd.say(FIRST_USER + chance.randrange(int(3000 * scale)))
    last = None

    async def has_settled() -> bool:
        nonlocal last
        await asyncio.sleep(0.5)
        earlier, last = last, (await gateway.status())["outbox"]["waiting"]
        return bool(last == earlier and last and not crowd.telegram.updates.pending)

    await until(has_settled, "the answers to pile up", TIMEOUT)
    peak = gateway.reading("VmHWM") / 1024
    assert await gateway.stop() == 0
    await gateway.start()
    crowd.telegram.fail_sends(None)
    await all_answered(crowd)
    return {"messages": crowd.said, "answers waiting": last or 0, "peak before the restart, MB": peak}


async def long_conversations(it: Scene, chance: random.Random, scale: float) -> Figures:
    """Chats whose history is 250 KB each all write at once, and the model takes its time."""
    users = range(FIRST_USER, FIRST_USER + int(400 * scale))
    seed(it.gateway, (write for user in users for write in long_history(user, chance)))
    begun = ended = most = 0

    async def respond(seen: Seen) -> str:
        nonlocal begun, ended, most
        if seen.tokens > 40_000:
            begun += 1
            most = max(most, begun - ended)
            await asyncio.sleep(2)
            ended += 1
        return answer_to(seen.user_text)

    it.model.respond = respond
    await it.gateway.start()
    for user in users:
        await it.crowd.say(user)
    await all_answered(it.crowd)
    assert ended >= len(users), "the histories never reached the model"
    return {"messages": len(users), "most long requests at once": most}
