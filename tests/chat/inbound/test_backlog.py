"""More messages than memory takes: queues on disk, and what may skip them."""

import asyncio
import contextlib
import random
import sqlite3
import textwrap

import pytest

from hermes_gateway.chat.inbound.inbox import FAILED
from hermes_gateway.config.internal_limits import InternalLimits
from hermes_gateway.config.paths import Home
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow

FOR_A_CHAT = InternalLimits().messages_per_chat


def set_limits(gateway, **limits):
    gateway.configure(internal_limits=limits)


def wrap_accept(gateway, source):
    """`source` defines `wrapped`, which takes the place of `Ingress.accept` and may call `accept`."""
    lines = (
        "from hermes_gateway.chat.inbound.ingress import Ingress",
        "accept = Ingress.accept",
        textwrap.dedent(source),
        "Ingress.accept = wrapped",
        "def handle(*_): pass",
    )
    gateway.add_hook("wrap", ["gateway:startup"], "\n".join(lines))


async def flood(telegram, count, first=0, **who):
    for number in range(first, first + count):
        await telegram.say(f"m{number}", **who)
    await until(lambda: not telegram.updates.pending)


def answers(telegram, chat=""):
    return [text.removeprefix("echo: ") for text in telegram.texts(chat) if text.startswith("echo: ")]


async def test_one_chat_cannot_fill_the_backlog_and_what_was_taken_outlasts_a_crash(gateway, telegram, model):
    set_limits(gateway, backlog_per_session=5)
    model.respond = lambda seen: asyncio.Future() if seen.user_text.startswith("m") else None
    await gateway.start()
    await flood(telegram, taken := FOR_A_CHAT + 5)
    await model.asked()
    await flood(telegram, 3, taken)
    assert "this one is not taken" in (await telegram.next_message()).text
    assert (await gateway.status())["inbox"]["waiting"] == taken
    assert await telegram.ask("hello", user=telegram.friend) == "echo: hello"
    assert await telegram.ask("/stop") == "Stopped."
    await model.asked(3)

    await gateway.kill()
    model.respond = None
    await gateway.start()
    await until(lambda: len(answers(telegram)) == taken - 1)
    assert answers(telegram) == [f"m{number}" for number in range(1, taken)]


async def test_a_chat_in_line_can_stop_its_next_turn_and_a_paste_stays_whole(gateway, telegram, model):
    set_limits(gateway, ready_sessions=0)
    gateway.configure(gateway={"max_concurrent_turns": 1})
    model.gate.clear()
    await gateway.start()
    await flood(telegram, FOR_A_CHAT + 1)
    friend, group = telegram.friend, telegram.group
    await telegram.say("never mind", user=friend)
    assert await telegram.ask("/stop", user=friend) == "Stopped."
    # The second piece has no mention, and comes in a later batch.
    for piece, mention in (("x" * 4080, True), ("the end", False)):
        await telegram.say(piece, user=friend, chat=group, mention=mention, date=1_700_000_000)
        await until(lambda: not telegram.updates.pending)

    model.respond = lambda seen: "Whole." if seen.user_text == "x" * 4080 + "\nthe end" else None
    model.gate.set()
    assert (await telegram.next_message(group)).text == "Whole."
    assert await telegram.ask("and now?", user=friend) == "echo: and now?"


async def test_in_a_full_backlog_only_urgent_commands_are_taken(gateway, telegram, model):
    set_limits(gateway, backlog_messages=FOR_A_CHAT + 1)
    model.gate.clear()
    await gateway.start()
    await flood(telegram, FOR_A_CHAT + 1)
    await model.asked()
    await telegram.say("hello", user=telegram.friend)
    assert "Now: working" in await telegram.ask("/status")
    assert len(telegram.updates.pending) == 2

    model.gate.set()
    assert (await telegram.next_message(telegram.friend)).text == "echo: hello"
    await until(lambda: not telegram.updates.pending)
    assert sum("Now: " in text for text in telegram.texts()) == 1


async def test_a_guest_is_held_to_their_rate_for_what_stood_in_line_at_a_crash(gateway, telegram, model):
    set_limits(gateway, ready_sessions=0)
    gateway.configure(gateway={"max_concurrent_turns": 1})
    gateway.set_env(TELEGRAM_ALLOW_ALL_USERS="true")
    model.gate.clear()
    await gateway.start()
    await flood(telegram, FOR_A_CHAT + 1)
    await flood(telegram, 30, user=telegram.stranger, date=1_700_000_000)

    await gateway.kill()
    model.gate.set()
    await gateway.start()
    await gateway.logged("over its sender's rate limit", 10)
    await until(lambda: len(answers(telegram, telegram.stranger)) == 20)


async def test_a_message_whose_end_the_database_refuses_is_parked_and_its_sender_told(gateway, telegram):
    await gateway.start()
    with contextlib.closing(sqlite3.connect(Home(gateway.home).database, timeout=30)) as database:
        database.execute("CREATE TRIGGER refuse BEFORE DELETE ON inbox BEGIN SELECT raise(ABORT, 'no'); END")
    for text in ("a turn", "/new yes", "/status"):
        assert await telegram.ask(text) == FAILED.replace("`", "")
    assert (await gateway.status())["inbox"] == {"waiting": 0, "parked": 3}


async def test_a_stranger_whom_a_hook_sees_does_not_use_up_the_notice_of_refusal(gateway, telegram, model):
    set_limits(gateway, messages_per_chat=1, backlog_per_session=1)
    gateway.add_hook("sees", ["pre_gateway_dispatch"], "def handle(*_): pass")
    gateway.configure(group_sessions_per_user=False)
    model.gate.clear()
    await gateway.start()
    await flood(telegram, 1, chat=telegram.group, mention=True)
    await model.asked()
    for user in (telegram.owner, telegram.stranger, telegram.owner):
        await flood(telegram, 1, user=user, chat=telegram.group, mention=True)
    assert "this one is not taken" in (await telegram.next_message(telegram.group)).text


async def test_an_approval_passes_however_much_its_chat_has_queued(gateway, telegram, model):
    set_limits(gateway, messages_per_chat=1)
    model.will_call("terminal", {"command": "rm -r nothing-here", "outside_sandbox": True})
    await gateway.start()
    assert "Approval needed" in await telegram.ask("tidy up")
    for text in ("/steer be careful", "/steer very careful"):
        await telegram.say(text)
        await until(lambda: not telegram.updates.pending)
    await telegram.press(telegram.shown[0], "Deny")
    await until(lambda: "Denied." in telegram.texts())


async def test_a_paste_stays_whole_when_a_line_begins_between_its_pieces(gateway, telegram, model):
    set_limits(gateway, messages_per_chat=1, next_piece_timeout=600)
    gateway.configure(group_sessions_per_user=False)
    model.respond = lambda seen: "Whole." if seen.user_text.endswith("x\nthe end") else None
    await gateway.start()
    where = {"chat": telegram.group, "date": 1_700_000_000}
    await telegram.say("x" * 4080, mention=True, **where)
    await telegram.say("me too", user=telegram.friend, mention=True, **where)
    await until(lambda: not telegram.updates.pending)
    await telegram.say("the end", **where)
    assert (await telegram.next_message(telegram.group)).text == "Whole."


async def test_a_line_keeps_its_order_when_a_reload_changes_its_session(gateway, telegram, model):
    set_limits(gateway, messages_per_chat=1)
    held = asyncio.get_running_loop().create_future()
    model.respond = lambda seen: held if seen.user_text.endswith("m0") else None
    await gateway.start()
    where = {"chat": telegram.group, "mention": True}
    await flood(telegram, 3, **where)
    await model.asked()
    gateway.configure(group_sessions_per_user=False)
    await gateway.reload()
    await flood(telegram, 1, 3, **where)
    assert [(await telegram.next_message(telegram.group)).text[-2:] for _ in range(3)] == ["m1", "m2", "m3"]
    held.set_result("Done.")


async def test_callers_who_wait_for_room_keep_their_order(gateway, model):
    # The second comes just as there is room, while the first is still asleep.
    set_limits(gateway, messages_per_chat=0)
    wrap_accept(
        gateway,
        """
        import asyncio
        from msgspec.structs import replace

        async def wrapped(self, messages):
            overload = self._overload
            overload.is_full = lambda: True
            first = asyncio.create_task(accept(self, messages))
            await asyncio.sleep(0)
            del overload.is_full
            overload._activity.notify()
            return await accept(self, [replace(messages[0], key="second", text="second")]) + await first
        """,
    )
    await gateway.start()
    await gateway.call("fake.post", text="first")
    await model.asked(2)
    assert [seen.user_text for seen in model.requests] == ["first", "second"]


@pytest.mark.parametrize("seed", [1, 2, 3])
async def test_under_any_small_limits_each_message_is_answered_once_and_in_order(
    gateway, telegram, model, seed
):
    rng = random.Random(seed)
    set_limits(
        gateway,
        messages_per_chat=rng.randint(1, 4),
        ready_sessions=rng.randint(0, 2),
        read_ahead=rng.randint(1, 8),
        messages_in_memory=rng.randint(4, 12),
        texts_in_memory=rng.randint(0, 3),
        backlog_round_interval=0.002,
    )
    gateway.configure(gateway={"max_concurrent_turns": rng.randint(1, 2)})
    users = [str(7000 + number) for number in range(5)]
    gateway.set_env(TELEGRAM_ALLOWED_USERS=",".join(users))
    model.respond = lambda seen: "echo: " + seen.user_text.lstrip("x\n")
    said = {user: [] for user in users}

    async def write(count):
        for _ in range(count):
            user, kind = (
                rng.choice(users),
                rng.choice(["", "", "", "paste", "/queue ", "/status", "/new yes"]),
            )
            if kind in ("/status", "/new yes") and model.gate.is_set():
                await telegram.say(kind, user=user)
                continue
            said[user].append(text := f"m{len(said[user])}")
            if kind == "paste":
                await telegram.say("x" * 4080, user=user, date=1_700_000_000)
            await telegram.say(kind * (kind == "/queue ") + text, user=user, date=1_700_000_000)
            if rng.random() < 0.3:
                await until(lambda: not telegram.updates.pending)
        await until(lambda: not telegram.updates.pending)

    # No reply is on the wire at the crash, so none may come twice.
    model.gate.clear()
    await gateway.start()
    await write(40)
    await gateway.logged("wait their turn on disk")
    await gateway.kill()
    model.gate.set()
    await gateway.start()
    await write(40)

    async def is_idle():
        return not (await gateway.status())["inbox"]["waiting"]

    await until(is_idle)
    await until(lambda: all(len(answers(telegram, user)) >= len(said[user]) for user in users))
    assert {user: answers(telegram, user) for user in users} == said


async def test_a_taken_message_that_its_platform_repeats_is_not_called_refused(gateway, telegram, model):
    set_limits(gateway, messages_per_chat=1, backlog_per_session=1)
    twice = "async def wrapped(*arguments): return await accept(*arguments) + await accept(*arguments)"
    wrap_accept(gateway, twice)
    model.gate.clear()
    await gateway.start()
    await flood(telegram, 2)
    model.gate.set()
    assert [(await telegram.next_message()).text for _ in range(2)] == ["echo: m0", "echo: m1"]


async def test_a_group_that_gets_a_new_id_while_busy_keeps_its_order_and_history(gateway, telegram, model):
    set_limits(gateway, messages_per_chat=1)
    model.gate.clear()
    await gateway.start()
    await flood(telegram, 3, chat="-55", mention=True)
    await model.asked()
    telegram.migrate("-55", telegram.group)
    await flood(telegram, 1, 3, chat=telegram.group, mention=True)
    model.gate.set()
    await until(lambda: len(answers(telegram, telegram.group)) == 4)
    heard = [message["content"] for message in model.requests[-1].messages if message["role"] == "user"]
    assert heard == ["m0", "m1", "m2", "m3"]
