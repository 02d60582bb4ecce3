import contextlib
import json
import re
import sqlite3
import time

import pytest
from click.testing import CliRunner

from hermes_gateway.chat.inbound import pairing as rules
from hermes_gateway.cli.pairing import pairing
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.config.roles import GUEST, members
from hermes_gateway.envelope import Source
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import state
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow


async def test_pairing_from_the_code_to_the_revocation(gateway, telegram, model, waiting):
    gateway.configure(unauthorized_dm_behavior="pair")
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    await gateway.start()
    stranger = telegram.stranger
    await telegram.say("hello", user=stranger, chat=telegram.group)
    (code,) = re.findall(r"approve telegram ([A-HJ-NP-Z2-9]{8})$", await telegram.ask("hi", user=stranger))
    for number in range(300):
        await telegram.say("flood", user=stranger if number % 2 else str(7000 + number))
    await telegram.say("still served")
    await until(lambda: "echo: still served" in telegram.texts())
    await waiting()
    told = [*[telegram.owner] * 4, stranger, "7000", "7002"]
    assert sorted(message.chat for message in telegram.shown) == told
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        assert database.execute("SELECT count(*) FROM seen").fetchone() == (1,)

    assert f"telegram {code}  {stranger}" in (await gateway.cli("pairing", "list")).out
    assert (await gateway.cli("pairing", "approve", "Telegram", code.lower())).code == 0
    file = gateway.home / "platforms/pairing/telegram-approved.json"
    assert json.loads(file.read_text())[stranger]["user_name"] == f"User{stranger}"
    assert file.stat().st_mode & 0o777 == 0o600
    assert "You are paired" in (await telegram.next_message(stranger)).text
    assert await telegram.ask("hi", user=stranger) == "echo: hi"
    assert not {"terminal", "read_file", "send_file", "send_message"} & set(model.requests[-1].tools)

    assert (await gateway.cli("pairing", "revoke", "telegram", stranger)).code == 0
    assert "I do not know you" in await telegram.ask("hi", user=stranger)
    gateway.write(
        "pairing/telegram-approved.json", '\ufeff{"7002": {"user_name": "Old", "approved_at": 1}}\r\n'
    )
    await telegram.next_message("7002")
    assert await telegram.ask("from the older folder", user="7002") == "echo: from the older folder"


def test_wrong_codes_lock_pairing_and_codes_expire(tmp_path, monkeypatch):
    def request(code, age):
        row = rules.Request(code, Source("telegram", "5", "5"), time.time() - age)
        transact(connect(tmp_path / "gateway.db"), [state.put(rules.REQUESTS, "telegram:5", row)])

    def run(*arguments):
        return CliRunner().invoke(pairing, arguments).output

    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    request("AAAAAAAA", age=3601)
    for _ in range(5):
        assert "Nobody on telegram has the code" in run("approve", "telegram", "AAAAAAAA")
    request("BBBBBBBB", age=0)
    assert "locked" in run("approve", "telegram", "BBBBBBBB")
    assert run("clear-pending") == "Open codes voided: 1.\n"
    request("CCCCCCCC", age=0)
    assert "Paired 5" in run("approve", "telegram", "CCCCCCCC")


def touch_what_is_said(request):
    if request.messages[-1]["role"] == "tool":
        return "finished"
    return Step(
        calls=[("terminal", {"command": f"touch {request.user_text.split()[-1]}", "outside_sandbox": True})]
    )


async def test_sharing_a_session_with_an_owner_gives_none_of_their_rights(
    gateway, model, waiting, no_sandbox
):
    helper = {"users": ["fake:helper"], "tools": ["terminal"], "commands": ["*"]}
    gateway.configure(group_sessions_per_user=False, display={"busy_input_mode": "steer"})
    gateway.configure(roles={"helper": helper, "guest": {"users": ["fake:guest"]}})
    model.respond = touch_what_is_said
    await gateway.start()

    async def say(user, text):
        return await gateway.say(text, user=user, chat="team")

    async def is_asked(user, text):
        asked = "Approval needed" in await say(user, text)
        if asked:
            assert "not yours" in await say("helper", "/approve")
            await say("owner", "/deny")
        return asked

    await say("owner", "make a")
    await say("owner", "/approve session")
    assert not await is_asked("owner", "make a")
    assert await is_asked("helper", "make a")

    assert "only for people who may approve" in await say("helper", "/yolo")
    assert "not available" in await say("guest", "/yolo")
    await say("owner", "/yolo")
    assert not await is_asked("owner", "make b")
    (gateway.workspace / "b").unlink()
    assert "only if it is yours" in await say("helper", "/retry")
    assert await is_asked("helper", "make b")
    assert await is_asked("helper", "/retry")
    assert "only if it is yours" in await say("owner", "/retry")
    await say("owner", "make a")
    await say("owner", "/undo")
    assert "only if it is yours" in await say("owner", "/retry")

    model.gate.clear()
    asked = len(model.requests)
    await gateway.call("fake.post", text="make c", chat="team")
    await model.asked(asked + 1)
    for text in ("/steer make d", "make e"):
        await gateway.call("fake.post", text=text, user="guest", chat="team")
    await say("guest", "/version")
    model.gate.set()
    await waiting()
    assert not any("make d" in str(r.messages) for r in model.requests if "terminal" in r.tools)

    await say("owner", "/new")
    await say("guest", "/resume 2")
    assert await is_asked("helper", "make a")
    assert await is_asked("owner", "make f")
    assert sorted(path.name for path in gateway.workspace.iterdir()) == ["a", "c"]

    await say("owner", "make g")
    await say("owner", "/approve always")
    assert "touch g" in await say("owner", "/approvals")
    assert "Only an owner" in await say("helper", "/approvals revoke touch g")
    assert await say("owner", "/approvals revoke touch g") == "Revoked."
    assert await is_asked("owner", "make g")


async def test_rate_limits_and_a_model_and_prompt_for_one_chat(gateway, telegram, model, waiting):
    guest, now = telegram.stranger, int(time.time())
    gateway.configure(roles={"guest": {"users": [f"telegram:{guest}"], "messages_per_minute": 2}})
    chats = {telegram.group: {"model": "small", "prompt": "Speak French."}}
    gateway.configure(platforms={"telegram": {"chats": chats}})
    for number in range(4):
        await telegram.say(f"backlog {number}", user=guest, date=now - 3600 + 60 * (number ^ 2))
    for number in range(5):
        await telegram.say(f"burst {number}", user=guest, date=now)
    for number in range(30):
        await telegram.say(f"owner {number}")
    await gateway.start()
    await until(lambda: len(telegram.texts()) == 30)
    await waiting()
    answers = [text for text in telegram.texts(guest) if text.startswith("echo")]
    assert [text[6:] for text in answers] == [*(f"backlog {n}" for n in range(4)), "burst 0", "burst 1"]
    (notice,) = [text for text in telegram.texts(guest) if text not in answers]
    assert "more than 2 messages a minute" in notice

    assert "French" not in model.requests[-1].system
    await telegram.ask("salut", chat=telegram.group)
    assert model.requests[-1].body["model"] == "small" and model.requests[-1].system.endswith("Speak French.")


async def test_buttons_go_after_a_crash_and_after_a_timeout(gateway, telegram, model, waiting):
    model.respond = touch_what_is_said
    await gateway.start()
    await telegram.say("make a")
    first = await telegram.next_message()
    await waiting(1)
    assert first.buttons
    await gateway.kill()
    gateway.configure(approvals={"timeout": 0.3})
    await gateway.start()
    await until(lambda: telegram.texts()[-1] == "finished")
    assert [(m.text[:8], m.buttons) for m in telegram.shown] == [("Approval", {})] * 2 + [("finished", {})]
    assert not list(gateway.workspace.iterdir())


def test_roles_as_people_write_them(tmp_path):
    def load(text):
        return load_settings(Home(tmp_path), config_text=text, env_text="")

    roles = load(
        "roles:\n  Family:\n    users: Telegram:1, discord:2\n    commands: [/Help]\n  spare:\n"
    ).roles
    role = members(roles)["telegram", "1"]
    assert (role.name, role.commands, role.tools, role.approves) == ("family", ("help",), GUEST.tools, False)
    with pytest.raises(ConfigError, match=r"config.yaml:2.*like telegram:123456789"):
        load("roles:\n  family:\n    users: [12345]")
    with pytest.raises(ConfigError, match="telegram:1 is in both a and b"):
        load("roles:\n  a: {users: ['telegram:1']}\n  b: {users: ['telegram:1']}")


async def test_a_guest_cannot_end_what_an_owner_began(gateway, telegram, model, history):
    guest, old, new = telegram.stranger, "-555", "-1005550000000"
    gateway.configure(group_sessions_per_user=False, roles={"guest": {"users": [f"telegram:{guest}"]}})
    gateway.configure(platforms={"telegram": {"chats": {old: {"prompt": "Speak French."}}}})
    await gateway.start()

    async def ask(text, user=guest, chat=old):
        return await telegram.ask(text, user=user, chat=chat)

    await ask("among guests")
    assert "taken back" in await ask("/undo")
    assert "Started" in await ask("/new")

    model.gate.clear()
    await telegram.say("a long job", chat=old)
    await model.asked(2)
    assert "someone else's" in await ask("/stop")
    model.gate.set()
    assert "a long job" in (await telegram.next_message(old)).text
    for command in ("/undo", "/new", "/reset", "/resume 2", "/title mine"):
        assert "only an owner" in await ask(command)

    for stopper in (guest, telegram.owner):
        model.gate.clear()
        asked = len(model.requests)
        await telegram.say("the guest's", user=guest, chat=old)
        await model.asked(asked + 1)
        assert await ask("/stop", stopper) == "Stopped."
    model.gate.set()

    telegram.migrate(old, new)
    await gateway.logged("A chat has a new id")
    await gateway.stop()
    await gateway.start()
    assert "only an owner" in await ask("/new", chat=new)
    await ask("still here", chat=new)
    assert "a long job" in history()[0] and model.requests[-1].system.endswith("Speak French.")
    assert "Started" in await ask("/new", telegram.owner, new)
    assert "Started" in await ask("/new", chat=new)
