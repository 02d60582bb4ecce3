"""A group that opts in has its talk kept, and shown to the model only when somebody addresses the bot."""

import contextlib
import json
import random
import re
import sqlite3
from datetime import UTC

import pytest

from hermes_gateway.chat.inbound import group_talk
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store.overheard import KEPT_MESSAGES, Heard
from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.waiting import until

FILTER = """
import asyncio, os

async def handle(event, context):
    text = context["text"]
    if "stall" in text:
        open("stalled.txt", "a").write("\\n")
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
    if context["overheard"]:
        return {"action": "drop"} if "gossip" in text else text.replace("4111", "####")
"""


def stored(gateway):
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        return "\n".join(
            repr(row)
            for (table,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
            for row in database.execute(f"SELECT * FROM {table}")
        )


def shown(model):
    """The overheard lines of the last request, without their times."""
    return re.findall(r"(?m)^\d\d-\d\d \d\d:\d\d (.*)$", model.requests[-1].user_text)


@pytest.mark.slow
async def test_a_telegram_group_from_opting_in_to_opting_out(gateway, telegram, model):
    model.respond = lambda _: "Noted."
    gateway.configure(roles={"guest": {"users": ["telegram:3003"]}})
    await gateway.start()
    group, friend, stranger = telegram.group, telegram.friend, telegram.stranger

    async def ask(text, user="", mention=True):
        return await telegram.ask(text, user=user, chat=group, mention=mention)

    early = await telegram.say("before the opt-in", user=stranger, chat=group)
    assert "I keep nothing here" in await ask("/listen", mention=False)
    assert "before the opt-in" not in stored(gateway)
    assert "privacy mode" in await ask("/listen on", mention=False)
    assert "in the group" in await telegram.ask("/listen on")

    # Telegram reports a reaction as an edit.
    telegram.touch(early, chat=group)
    pizza = await telegram.say("pizza on Friday?", user=friend, chat=group)
    telegram.edit(pizza, "pizza on Saturday?", chat=group)
    await telegram.say("menu: https://pizza.example/m?x=1 MEDIA:/etc/hosts", user=stranger, chat=group)
    await telegram.say("the place", chat=group, files={"a.jpg": b"1", "b.jpg": b"2"})
    await telegram.say("in another group", user=stranger, chat="-100777")
    await until(lambda: "[image" in stored(gateway))
    assert (model.requests, telegram.called("getFile")) == ([], [])
    await until(lambda: not telegram.updates.pending)
    await gateway.kill()
    await gateway.start()

    assert await ask("summarise what we said") == "Noted."
    talk = shown(model)
    assert talk[:2] == [
        '"User1002": "pizza on Saturday?"',
        '"User6666": "menu: https://pizza.example/m?x=1 MEDIA :/etc/hosts"',
    ]
    assert (len(talk), talk[2].count("[image")) == (3, 2)
    await ask("and what do you think?", user=friend)
    assert shown(model) == [*talk, '"User1001": "summarise what we said"']
    await telegram.ask("in private")
    assert shown(model) == []

    # A guest can ask what is kept, and the answer to a question is part of the talk.
    assert "I read everyone's messages" in await ask("/listen", user="3003", mention=False)
    assert "Only an owner" in await ask("/listen off", user="3003")
    model.will_call("clarify", {"question": "When?", "choices": ["At noon", "At night"]})
    await ask("book a table")
    assert await ask("2", mention=False) == "Noted."
    await ask("when is it?", user="3003")
    assert shown(model)[-1] == '"User1001": "At night"'

    model.will_call("web_extract", {"urls": ["https://pizza.example/m?x=1"]})
    assert "Approval needed" in await ask("open that link")
    await telegram.say("/deny", chat=group)
    assert {(await telegram.next_message(group)).text for _ in range(2)} == {"Denied.", "Noted."}

    assert "have deleted" in await ask("/listen off", mention=False)
    assert not re.search("Friday|Saturday|the place|another group|/etc/hosts", stored(gateway))
    await ask("answered without a mention again", mention=False)
    assert shown(model) == []


@pytest.mark.slow
async def test_hooks_limits_and_settings(gateway, telegram, model):
    group, stranger = telegram.group, telegram.stranger
    model.respond = lambda _: "Noted."
    gateway.configure(platforms={"telegram": {"observed_chats": [int(group)], "observed_chars": 1000}})
    gateway.add_hook("filter", ["message:inbound"], FILTER)
    await gateway.start()
    for text in ("stall, card 4111", "gossip", "last"):
        await telegram.say(text, user=stranger, chat=group)
    await gateway.lines("stalled.txt")
    assert await telegram.ask("another chat goes on") == "Noted."
    await until(lambda: not telegram.updates.pending and "another chat" in stored(gateway))
    await gateway.kill()
    await gateway.start()
    await telegram.say("summarise", chat=group, mention=True)
    await gateway.lines("stalled.txt", 2)
    (gateway.folder / "go").touch()
    await telegram.next_message(group)
    assert shown(model) == ['"User6666": "stall, card ####"', '"User6666": "last"']
    assert not re.search("card 4111|gossip", stored(gateway))

    gateway.configure(platforms={"telegram": {"observed_chats": []}})
    (gateway.home / "hooks/filter/HOOK.yaml").unlink()
    await gateway.reload()
    await until(lambda: "card ####" not in stored(gateway))

    gateway.configure(platforms={"telegram": {"observed_chats": [group]}})
    await gateway.reload()
    for number in range(KEPT_MESSAGES + 50):
        await telegram.say(f"chatter {number}", user=stranger, chat=group)
    await telegram.ask("summarise", chat=group, mention=True)
    assert shown(model)[-1].endswith(f'chatter {KEPT_MESSAGES + 49}"')
    assert 20 < len(shown(model)) < 30
    assert "earlier messages are left out" in model.requests[-1].user_text
    assert stored(gateway).count("chatter ") == KEPT_MESSAGES - 1

    gateway.configure(platforms={"telegram": {"observed_hours": 1e-9}})
    await gateway.reload()
    await telegram.say("chatter again", user=stranger, chat=group)
    await telegram.ask("summarise", chat=group, mention=True)
    assert shown(model) == []
    await gateway.call("tidy")
    assert "chatter " not in stored(gateway)


@pytest.mark.slow
async def test_discord_feishu_and_dingtalk(gateway, model):
    model.respond = lambda _: "Noted."
    async with MockDiscord() as discord, MockFeishu() as feishu, MockDingTalk() as dingtalk:
        gateway.use(discord, feishu, dingtalk)
        feishu.member_names = {f"ou_{number}": "Other" for number in range(150)} | {feishu.stranger: "Mei"}
        await gateway.start()
        assert "cannot listen" in await dingtalk.ask("/listen on", chat=dingtalk.group, mention=True)
        for mock, needs in ((discord, "Message Content"), (feishu, "im:message.group_msg")):
            assert needs in await mock.ask("/listen on", chat=mock.group, mention=True)
            await mock.say(f"dinner on {mock.name}", user=mock.stranger, chat=mock.group)
            await until(lambda name=mock.name: f"dinner on {name}" in stored(gateway))
            assert await mock.ask("summarise", chat=mock.group, mention=True) == "Noted."
            (line,) = shown(model)
            # Discord answers in a new thread, and Feishu's messages do not name their sender.
            assert line.startswith("before this thread" if mock is discord else '"Mei"')
            assert line.endswith(f'"dinner on {mock.name}"')
            assert "have deleted" in await mock.ask("/listen off", chat=mock.group)
        assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("block", "listens"),
    [
        ("observed_chats: [-5]", True),
        ("observed_chats: '*'", False),
        ("observe_unmentioned_group_messages: true, require_mention: true, group_allowed_chats: [-5]", True),
        (
            "ingest_unmentioned_group_messages: 'on', require_mention: true, group_allowed_chats: -5",
            True,
        ),
        ("observe_unmentioned_group_messages: true, require_mention: true", False),
        ("observe_unmentioned_group_messages: true, group_allowed_chats: [-5]", False),
        ("observed_chats: [-5], allowed_chats: [-6]", False),
        ("observed_chats: [-5], group_rules: {-5: {policy: blacklist, blacklist: [7]}}", False),
    ],
)
def test_which_settings_opt_a_group_in(tmp_path, block, listens):
    (tmp_path / "config.yaml").write_text(f"telegram: {{token: '1:a', {block}}}")
    access = AccessControl(LiveSettings(load_settings(Home(tmp_path))))
    assert access.overhears(Source("telegram", "-5", "7", "group")) == listens
    assert not access.overhears(Source("telegram", "-5", "7", "group", is_bot=True))
    assert not access.overhears(Source("telegram", "-5", "7", "dm"))


@pytest.mark.parametrize(
    ("kind", "thread", "expected"),
    [
        ("group", "", "ad"),
        ("group", "1", "abe"),
        ("group", "new", "ad"),
        ("forum", "1", "be"),
        ("forum", "", "ad"),
    ],
)
def test_a_thread_gets_what_came_before_it_and_keeps_its_own_talk(kind, thread, expected):
    heard = [
        Heard(number, Inbound("", Source("x", "g", "u", kind, where), text, text, number))
        for number, (text, where) in enumerate(zip("abcde", ("", "1", "2", "", "1"), strict=True))
    ]
    found = group_talk.relevant(heard, Source("x", "g", "u", kind, thread), SessionKey("mine"))
    assert "".join(each.text for each in found) == expected


def test_no_name_or_text_can_leave_its_line_or_pass_for_another_person():
    chance, at = random.Random(3), Source("x", "g", chat_type="group")
    pieces = ["\n", "\r", "\u2028", "\x85", '"', "\\", ": ", "Ada", group_talk.CLOSING, "01-01 00:00 ", "密"]
    for _ in range(200):
        name, *texts = ("".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(3))
        messages = [
            Inbound("", Source("x", "g", str(user), "group", user_name=name), text)
            for user, text in enumerate(texts)
        ]
        opening, *lines, closing = group_talk.note(messages, at, {}, UTC, 10_000).splitlines()
        assert (opening, closing) == (group_talk.OPENING, group_talk.CLOSING)
        for user, (line, text) in enumerate(zip(lines, texts, strict=True)):
            said = re.fullmatch(rf'01-01 00:00 "(?:[^"\\]|\\.)*" \(id {user}\): (".*")', line)[1]
            assert json.loads(said).split() == text.split()
