"""An owner hears of a pairing request in their own chat, and settles it there."""

import json
import re

import pytest

from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu


def code_in(text):
    return re.search(r"approve \w+ ([A-Z2-9]{8})", text)[1]


async def test_an_owner_lets_people_in_and_out_with_no_shell(gateway, telegram):
    gateway.configure(roles={"helper": {"users": ["telegram:3003"], "commands": ["*"]}})
    await gateway.start()
    stranger = telegram.stranger
    assert "are ignored" in await telegram.ask("/pairing")
    assert "can ask to be let in" in await telegram.ask("/pairing on")

    name = "`[Mum](http://evil.test)\n/yolo @all \u202e**"
    await telegram.say(
        "hi", user=stranger, **{"from": {"id": int(stranger), "is_bot": False, "first_name": name}}
    )
    offer, notice = await telegram.next_message(stranger), await telegram.next_message()
    code = code_in(offer.text)
    assert ("I have asked" in offer.text, code_in(notice.text)) == (True, code)
    shown = "'[Mum](http://evil.test) /yolo @all \\u202e**"
    assert notice.text.startswith(shown)
    assert notice.raw["entities"][0] == {"type": "code", "offset": 0, "length": len(shown)}
    assert {each["type"] for each in notice.raw["entities"]} == {"code"}

    assert "Only an owner" in await telegram.ask(f"/pairing approve {code}", user="3003")
    in_group = await telegram.ask("/pairing list", chat=telegram.group)
    assert ("direct chat" in in_group, code in in_group) == (True, False)
    assert code in await telegram.ask("/pairing list")

    await gateway.kill()
    await gateway.start()
    await telegram.press(notice, "Approve")
    while "is now a guest" not in (answer := (await telegram.next_message()).text):
        assert code in answer  # The last reply before the kill may be sent again.
    assert "You are paired" in (await telegram.next_message(stranger)).text
    assert "guest" in await telegram.ask("/whoami", user=stranger)
    assert "not available" in await telegram.ask("/pairing", user=stranger)
    for _ in range(6):
        await telegram.press(notice, "Deny")
        assert "answered already" in (await telegram.next_message()).text
    assert f"(id {stranger}) on telegram" in await telegram.ask("/pairing")
    assert "platform's name" in await telegram.ask(f"/pairing revoke ../x {stranger}")
    assert "Revoked" in await telegram.ask(f"/pairing revoke `{stranger}`")
    assert json.loads((gateway.home / "platforms/pairing/telegram-approved.json").read_text()) == {}

    # Each denial makes room for another stranger, until the day's notices are used up.
    for number in range(9):
        code = code_in(await telegram.ask("hi", user=str(7000 + number)))
        assert ("Many have asked" in (await telegram.next_message()).text) == (number == 8)
        assert "ignored for a week" in await telegram.ask(f"/pairing DENY {code.lower()}")
    await telegram.say("me again", user="7000")
    assert "Ask whoever runs" in await telegram.ask("hi", user="7009")
    assert "7009" in await telegram.ask("/pairing")
    assert len(telegram.texts("7000")) == 1
    assert "voided: 1" in await telegram.ask("/pairing clear-pending")
    assert "I do not know you" in await telegram.ask("me again", user="7000")
    assert "are ignored" in await telegram.ask("/pairing off")


@pytest.mark.slow
async def test_the_other_platforms_tell_an_owner_and_never_a_group(gateway, model):
    async with MockDiscord() as discord, MockFeishu() as feishu, MockDingTalk() as dingtalk:
        mocks = discord, feishu, dingtalk
        gateway.use(*mocks)
        gateway.set_env(**{f"{mock.name.upper()}_HOME_CHANNEL": mock.group for mock in mocks})
        gateway.configure(unauthorized_dm_behavior="pair")
        await gateway.start()
        for mock in mocks:
            await mock.attached()
            assert await mock.ask("hi") == "echo: hi"
            code = code_in(await mock.ask("hi", user=mock.stranger))
            notice = await mock.next_message()
            assert code_in(notice.text) == code
            if mock is dingtalk:
                await mock.say(f"/pairing approve {code}")
            else:
                await mock.press(notice, "Approve")
            assert "You are paired" in (await mock.next_message(mock.direct_chat(mock.stranger))).text
            assert await mock.ask("hi", user=mock.stranger) == "echo: hi"
            assert mock.texts(mock.group) == []
