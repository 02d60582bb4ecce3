"""The limits that no flood reaches, one after another in one gateway, so that their memory adds up."""

import asyncio
import contextlib
import os
import random
import time
from collections import Counter
from typing import Any

import aiohttp

from benchmarks.crowd import FIRST_USER, Scene, answer_to
from benchmarks.overload.steps import (
    QUIET,
    STOPPER,
    TIMEOUT,
    Figures,
    all_accepted,
    all_answered,
    command,
    long_history,
    seed,
)
from hermes_gateway.platforms.telegram.edits import message_key
from hermes_gateway.service.control.client import ControlError
from hermes_gateway.store import events, inbox
from hermes_gateway.testing.model import Seen
from hermes_gateway.testing.telegram import BOT
from hermes_gateway.testing.waiting import until

DAY = 86_400
SHORT, LONG = range(FIRST_USER, FIRST_USER + 300), range(FIRST_USER + 300, FIRST_USER + 440)
GUEST = "42"
HANGS = "import asyncio\nasync def handle(*_): await asyncio.Event().wait()"
LOGS = """
    import logging, time

    def handle(*_):
        for _ in range(800):
            logging.getLogger("noisy").info("x" * 30_000)
            time.sleep(0.001)
        logging.getLogger("noisy").info("That was all")
"""


async def other_limits(it: Scene, chance: random.Random, scale: float) -> Figures:
    """The numbers are those of the docs, and not the code's constants. Only the event log is scaled."""
    gateway, port, most_events = it.gateway, it.port, int(1_000_000 * scale)
    route = {"secret": "s" * 32, "rate_limit": 5000, "prompt": "never ends", "deliver": "log"}
    gateway.configure(platforms={"webhook": {"extra": {"port": port, "routes": {"flood": route}}}})
    # So that the long histories are not compressed.
    gateway.configure(model={"context_length": 1_000_000})
    if scale != 1:
        gateway.configure(retention={"max_events": most_events})
    gateway.set_env(TELEGRAM_ALLOW_ALL_USERS="true")
    gateway.add_hook("many", ["*"], HANGS, timeout=TIMEOUT)
    gateway.add_hook("large", ["post_llm_call"], HANGS, timeout=TIMEOUT)
    gateway.add_hook("noisy", ["command:whoami"], LOGS)
    seed(gateway, (write for user in LONG for write in long_history(user, chance)))
    seed(
        gateway, [events.add([(time.time(), "old", None, "", "", "", "", b"{}", "")] * (most_events + 5000))]
    )

    async def respond(seen: Seen) -> str:
        if "never ends" in seen.user_text:
            await asyncio.Future()
        return answer_to(seen.user_text) + " from disk" * ("changed on disk" in str(seen.body["messages"][1]))

    it.model.respond = respond
    await gateway.start()
    figures = await _retention(it, most_events) | await _guest(it)
    figures |= await _idle_conversations(it) | await _hooks(it) | await _logs(it)
    figures |= await _sends(it) | await _webhook(it, port, str(route["secret"]))
    return figures | await _one_chat(it) | await _waiting_replies(it)


async def _retention(it: Scene, most_events: int) -> Figures:
    gateway, telegram, now = it.gateway, it.crowd.telegram, time.time()
    files = [gateway.write(f"workspace/attachments/{'a' * 13}-{days}-file", "") for days in (29, 31)]
    for file, days in zip(files, (29, 31), strict=True):
        os.utime(file, (now - days * DAY,) * 2)
    # These two are held back, to arrive as redeliveries from six and from eight days ago.
    for text in ("m0 is remembered", "forgotten"):
        await telegram.say(text, user=str(QUIET))
    old = [update["message"] for update in telegram.updates.pending[-2:]]
    del telegram.updates.pending[-2:]
    keys = (f"telegram:{message_key(BOT['id'], message)}" for message in old)
    seed(gateway, map(inbox.mark_seen, keys, (now - 6 * DAY, now - 8 * DAY)))
    await gateway.call("tidy")
    kept = gateway.count("events")
    assert most_events <= kept < most_events + 100 and [file.exists() for file in files] == [True, False]
    for message in old:
        telegram.updates.add("message", message)
    await it.crowd.turn(QUIET)
    answers = [*it.crowd.others.pop(str(QUIET), ()), *it.crowd.wrong]
    assert answers == [answer_to("forgotten")], f"only the forgotten message is answered again: {answers}"
    return {"events kept": kept}


async def _guest(it: Scene) -> Figures:
    telegram, now, before = it.crowd.telegram, int(time.time()), it.crowd.answered
    for _ in range(20):
        await it.crowd.say(int(GUEST), date=now)
    for _ in range(200):
        await telegram.say("m0", user=GUEST, date=now)
    await it.crowd.say(int(GUEST), date=now + 60)
    await all_answered(it.crowd)
    assert ["more than 20 messages a minute" in text for text in it.crowd.others[GUEST]] == [True]
    return {"a guest's 220 messages in a minute: answered": it.crowd.answered - before - 1}


async def _idle_conversations(it: Scene) -> Figures:
    """The first chat is pushed out of memory by the number of others, and then by their size."""
    for users in (SHORT, LONG):
        for at in range(0, len(users), 10):
            await asyncio.gather(*map(it.crowd.turn, users[at : at + 10]))
        for user, is_read_again in ((users[-1], False), (users[0], True)):
            change = (
                "UPDATE messages SET body = json_set(body, '$.content', 'changed on disk') "
                "WHERE seq = 0 AND session_id IN (SELECT id FROM sessions WHERE key = ?)"
            )
            seed(it.gateway, [(change, [(f"agent:main:telegram:dm:{user}",)])])
            await it.crowd.turn(user)
            assert it.crowd.last_answer.endswith("from disk") == is_read_again, f"the history of {user}"
    return {}


async def _hooks(it: Scene) -> Figures:
    """Both have hung through all those turns."""
    hooks = {each["name"]: each for each in (await it.gateway.status())["extensions"]}
    many, large = hooks["many"], hooks["large"]
    assert many["backlog"] == 2000 and many["overflowed"], many
    assert len(SHORT) + 60 < large["backlog"] < len(SHORT) + 110 and large["overflowed"], large
    assert "too far behind" in it.gateway.log
    return {"small events that a hung hook holds": many["backlog"], "with large ones": large["backlog"]}


async def _logs(it: Scene) -> Figures:
    await it.crowd.telegram.say("/whoami", user=str(QUIET))
    await until(lambda: it.crowd.others[str(QUIET)], "24 MB to be logged", TIMEOUT)
    await it.gateway.logged("That was all")
    sizes = [path.stat().st_size / 2**20 for path in it.gateway.home.glob("logs/gateway.log*")]
    assert len(sizes) == 4 and max(sizes) < 5.1, sizes
    return {"logs after 24 MB, MB": sum(sizes)}


async def _sends(it: Scene) -> Figures:
    """200 chats fail once and 200 more are new, and then Telegram answers none."""
    telegram, attempts, held, is_over = it.crowd.telegram, Counter[int](), Counter[bool](), asyncio.Event()
    failing, new = range(FIRST_USER + 1000, FIRST_USER + 1200), range(FIRST_USER + 1200, FIRST_USER + 1400)

    async def hold(chat: str) -> None:
        attempts[user := int(chat)] += 1
        if user in new or attempts[user] > 1:
            held[user in new] += not is_over.is_set()
            await is_over.wait()

    telegram.before_send = hold
    for user in failing:
        telegram.fail_sends("down", chat=str(user), times=1)
        await it.crowd.say(user)
    await until(lambda: held[False] >= 128, "128 repeats on the wire")
    for user in new:
        await it.crowd.say(user)
    await until(lambda: it.gateway.count("outbox") == 400 and held.total() >= 256, "256 sends on the wire")
    await it.gateway.status()
    is_over.set()
    await all_answered(it.crowd)
    assert held == {True: 128, False: 128}, held
    return {"sends at once": held.total()}


async def _webhook(it: Scene, port: int, secret: str) -> Figures:
    await until(lambda: not it.gateway.count("outbox"))
    statuses, url = Counter[int](), f"http://127.0.0.1:{port}/webhooks/flood"
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {secret}"}) as http:
        for _ in range(1010):
            async with http.post(url, json={}) as response:
                statuses[response.status] += 1
    assert statuses == {202: 1000, 503: 10}, statuses
    return {"webhook deliveries taken": statuses[202]}


async def _one_chat(it: Scene) -> Figures:
    before = it.gateway.count("inbox")
    for _ in range(6000):
        await it.crowd.telegram.say("never ends", user=str(STOPPER))
    await all_accepted(it.crowd)
    taken = it.gateway.count("inbox") - before
    await it.crowd.turn(QUIET)
    await command(it.crowd, STOPPER, "/stop", "Stopped.")
    assert 5000 <= taken <= 5200 and "this one is not taken" in it.crowd.others[str(STOPPER)][0]
    return {"one chat's 6,000 messages: taken": taken}


async def _waiting_replies(it: Scene) -> Figures:
    it.crowd.telegram.fail_sends("down", chat=str(FIRST_USER))
    params: dict[str, Any] = {"target": f"telegram:{FIRST_USER}", "text": "long " * 800, "origin": "cli"}

    async def send_until_refused() -> None:
        with contextlib.suppress(ControlError):
            for _ in range(10_001):
                await it.gateway.call("send", **params)

    await asyncio.gather(*(send_until_refused() for _ in range(4)))
    waiting = it.gateway.count("outbox")
    assert waiting == 10_000, waiting
    await it.crowd.turn(QUIET)
    return {"replies waiting when sends are refused": waiting}
