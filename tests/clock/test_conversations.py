"""Conversations in a real gateway whose clock is set."""

import asyncio
import re

import pytest

from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.waiting import until
from tests.chat.outbound.test_live import TAIL
from tests.hooks.recording import RECORDER, seen

pytestmark = pytest.mark.real


async def test_a_wait_that_the_platform_asked_for_is_not_stretched(gateway, set_clock, telegram, model):
    gateway.configure(streaming={"enabled": True})
    set_clock("+8h")
    await gateway.start()
    telegram.fail_sends("throttled", chat="-1001", times=1, after=1, wait=1)
    model.will_say(f"Patient{TAIL}", pause=(rest := asyncio.Event()))
    await telegram.say("slowly", chat="-1001")
    await until(lambda: telegram.called("editMessageText"), "the refused edit")
    await gateway.say("/whoami")
    set_clock("+0")
    rest.set()
    await until(lambda: telegram.texts("-1001") == [f"Patient{TAIL}"], "the whole answer")


async def test_pairing_codes_and_locks_from_before_a_step_back_are_over(gateway, set_clock, telegram):
    async def code_for(user):
        return re.findall(r"approve telegram (\w+)", await telegram.ask("hi", user=user))[0]

    gateway.configure(unauthorized_dm_behavior="pair")
    set_clock("+8h")
    await gateway.start()
    old_codes = [await code_for(user) for user in ("7001", "7002", "7003")]
    for _ in range(5):
        await gateway.cli("pairing", "approve", "telegram", "AAAAAAAA")
    set_clock("+0")
    assert (await gateway.cli("pairing", "approve", "telegram", old_codes[0])).code == 1
    assert (await gateway.cli("pairing", "approve", "telegram", await code_for("7004"))).code == 0


async def test_a_stop_finalizes_a_session_that_was_used_after_a_step_back(gateway, set_clock, model):
    gateway.add_hook("record", ["on_session_finalize"], RECORDER)
    await gateway.start()
    set_clock("-8h")
    await gateway.say("hi")
    await gateway.stop()
    assert [context["reason"] for _, context in await seen(gateway)] == ["shutdown"]


async def test_discords_catch_up_goes_by_discords_clock(gateway, set_clock, model):
    async with MockDiscord() as discord:
        gateway.use(discord)
        await gateway.start()
        await discord.ask("first", chat=discord.group, mention=True)
        await gateway.stop()
        discord.socket.expire_sessions()
        await discord.say("missed", chat=discord.group, mention=True)
        set_clock("+400d")
        await gateway.start()
        assert (await discord.next_message(discord.group)).text.endswith(" missed")
