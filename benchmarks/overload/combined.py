"""Every overload that takes much memory, in one gateway."""

import asyncio
import random
from collections.abc import Iterator

from benchmarks.crowd import FIRST_USER, Scene, add_marking_server
from benchmarks.overload.steps import (
    STOPPER,
    TIMEOUT,
    USERS,
    Figures,
    all_accepted,
    allow,
    command,
    long_history,
    seed,
    timed,
)
from hermes_gateway.config.internal_limits import InternalLimits
from hermes_gateway.envelope import Address, Inbound, Source
from hermes_gateway.store import inbox, outbox
from hermes_gateway.store.schema import Write
from hermes_gateway.testing.model import Seen
from hermes_gateway.testing.waiting import until

#: One is compressed, and one stays whole and so fills the memory of idle conversations.
LENGTHS = (200, 140)
WAITS = "This gets no answer until the model has recovered. " * 3


async def all_at_once(it: Scene, chance: random.Random, scale: float) -> Figures:
    """A full backlog, replies that cannot leave, long conversations at the model, and the MCP client.

    It starts from a database that holds all this, which saves the minutes that a flood would take.
    """
    crowd, gateway, most = it.crowd, it.gateway, int(InternalLimits().backlog_messages * scale)
    talkers = range(FIRST_USER, FIRST_USER + int(400 * scale))
    unreachable = range(talkers.stop, talkers.stop + int(3200 * scale))
    others = range(FIRST_USER + USERS, FIRST_USER + USERS + int(24_900 * scale))
    replies = [*unreachable] * 5
    messages = [STOPPER, *talkers, *chance.choices(others, k=most - len(replies) - len(talkers) - 1)]
    seed(gateway, (write for user in talkers for write in long_history(user, chance, LENGTHS[user % 2])))
    seed(gateway, _backlog(messages, talkers, replies))
    allow(gateway, others.stop - FIRST_USER)
    add_marking_server(gateway)
    gateway.configure(internal_limits={"backlog_messages": most})
    for user in unreachable:
        crowd.telegram.fail_sends("down", chat=str(user))
    answered, has_recovered, has_mcp = 0, asyncio.Event(), asyncio.Event()

    async def respond(seen: Seen) -> str:
        nonlocal answered
        if not has_mcp.is_set() and "mcp__marks__mark" in str(seen.body.get("tools")):
            has_mcp.set()
        if seen.user_text.startswith(WAITS):
            await has_recovered.wait()
        await asyncio.sleep(2 * (seen.tokens > 40_000))
        answered += seen.user_text.startswith(WAITS)
        return "Noted."

    async def has_room_for(count: int) -> bool:
        status = await gateway.status()
        return bool(status["inbox"]["waiting"] + status["outbox"]["waiting"] == most - count)

    it.model.respond = respond
    start = await timed(gateway.start())
    await until(lambda: all(crowd.others[str(user)] for user in talkers), "the long turns", TIMEOUT)
    room = len(talkers)
    await until(lambda: has_room_for(room), "their answers to be marked as sent")
    for user in others[:room]:
        await crowd.telegram.say(WAITS, user=str(user))
    await all_accepted(crowd)
    status = await timed(gateway.status())
    await crowd.telegram.say(WAITS, user=str(others[0]))
    stop = await timed(command(crowd, STOPPER, "/stop", "Stopped."))
    assert "backlog is full" in gateway.log
    assert gateway.count("seen") <= room + 2

    has_recovered.set()
    await all_accepted(crowd)
    await until(has_mcp.is_set, "the MCP server's tools")
    assert gateway.count("inbox") >= len(messages) - answered, "messages were lost"
    return {
        "messages waiting": len(messages),
        "replies waiting": len(replies),
        "start, s": start,
        "status, ms": status * 1000,
        "/stop, ms": stop * 1000,
        "counted against the cap at the end, MB": gateway.reading("VmData") / 1024,
    }


def _backlog(senders: list[int], talkers: range, addressees: list[int]) -> Iterator[Write]:
    for number, user in enumerate(map(str, senders), 1):
        message = Inbound(
            f"old{number}", Source("telegram", user, user), "Go on." if int(user) in talkers else WAITS
        )
        yield inbox.add(inbox.Item(number, inbox.Accepted(message)))
    for number, user in enumerate(map(str, addressees), 1):
        yield outbox.add(outbox.Item(number, outbox.Outgoing(Address("telegram", user), "long " * 800)))
