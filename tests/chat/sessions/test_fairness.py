"""One chat's wait never stalls another."""

import pytest

from hermes_gateway.chat.outbound.delivery import CHATS_AT_ONCE
from hermes_gateway.testing.waiting import until


@pytest.mark.slow
async def test_chats_that_are_throttled_or_failing_hold_up_no_other(gateway, telegram, waiting):
    chats = [str(8000 + number) for number in range(2 * CHATS_AT_ONCE + 2)]
    gateway.set_env(TELEGRAM_ALLOW_ALL_USERS="true")
    for number, chat in enumerate(chats):
        telegram.fail_sends("throttled" if number % 2 else "down", chat=chat, wait=600)
        await telegram.say("stuck", user=chat)
    await gateway.start()
    await until(lambda: {str(sent["chat_id"]) for sent in telegram.called("sendMessage")} == set(chats))
    telegram.fail_sends("throttled", chat=telegram.owner, times=1)
    assert await telegram.ask("free") == "echo: free"

    telegram.fail_sends(None)
    await until(lambda: len(telegram.shown) > len(chats) // 2, "the chats that work again")
    assert sorted(message.chat for message in telegram.shown if "stuck" in message.text) == chats[::2]
    assert telegram.impatient_sends == 0


@pytest.mark.parametrize("limit", [{"max_concurrent_turns": 1}, {"max_history_mb": 0.00001}], ids=str)
async def test_a_turn_that_waits_for_approval_leaves_its_place_to_others(gateway, telegram, model, limit):
    gateway.configure(gateway=limit)
    model.will_call("terminal", {"command": "touch a", "outside_sandbox": True})
    await gateway.start()
    model.gate.clear()
    await telegram.say("make a")
    await telegram.say("meanwhile", user=telegram.friend)
    await model.asked()
    assert "Session" in await telegram.ask("/status")
    assert len(model.requests) == 1
    model.gate.set()
    question = await telegram.next_message()
    assert (await telegram.next_message(telegram.friend)).text == "echo: meanwhile"
    await telegram.press(question, "Approve")
    await until(lambda: "echo: make a" in telegram.texts())
    assert (gateway.workspace / "a").exists()
