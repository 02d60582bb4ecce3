"""Messages that are too long for a chat, and /stop while the parts of one are on their way."""

import asyncio
import json
import os
import random
import re
from pathlib import Path

import pytest

from hermes_gateway.chat.outbound import overflow
from hermes_gateway.chat.outbound.outgoing_files import REST_NAME
from hermes_gateway.envelope import Part
from hermes_gateway.markdown import to_markdown
from hermes_gateway.models.clients.answer import MAX_CONTENT_BYTES
from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow

WORD = re.compile(r"w\d+")


def words(count):
    return " ".join(f"w{number}" for number in range(count))


def received(platform):
    """All that was shown or attached, in order."""
    return " ".join(each.text + b"".join(each.files.values()).decode() for each in platform.shown)


def rests(gateway):
    return sorted((gateway.home / "cache/replies").glob("*"))


def streamed(text):
    """An answer in large pieces, which the mock would be slow to cut small."""
    deltas = [{"delta": {"content": text[at : at + 5000]}} for at in range(0, len(text), 5000)]
    events = (json.dumps({"choices": [each]}) for each in (*deltas, {"delta": {}, "finish_reason": "stop"}))
    return Step(raw="".join(f"data: {event}\n\n" for event in (*events, "[DONE]")).encode())


class Turnstile:
    """Holds each send to Telegram until the test lets it pass."""

    def __init__(self, telegram):
        self.arrived, self._allowed = 0, 0
        telegram.before_send = self._wait

    async def _wait(self, _chat):
        self.arrived += 1
        number = self.arrived
        await until(lambda: self._allowed >= number)

    async def let_pass(self, count):
        """Returns once the send after those is waiting."""
        self._allowed += count
        await until(lambda: self.arrived > self._allowed, "the next send")

    def open(self):
        self._allowed = 10**6


def test_any_text_fits_the_limits_and_loses_no_word():
    for seed in range(30):
        chance = random.Random(seed)
        limit, attaches = chance.choice([160, 2000, 24_000]), chance.random() < 0.5
        every = words(chance.choice([5, 900, 7000, 30_000])).split()
        size = len(every) // chance.choice([1, 1, 3, 50]) + 1
        gap = chance.choice([" ", "\n", "\n\n"])
        texts = [gap.join(every[at : at + size]) for at in range(0, len(every), size)]

        def render(text, limit=limit):
            assert len(text) <= overflow.MAX_CHARACTERS
            return [Part(piece) for piece in to_markdown(text, limit)]

        parts, rest = overflow.fit(render, texts, attaches)
        assert 0 < len(parts) <= overflow.MAX_PARTS, seed
        assert " ".join([*(part.text for part in parts), rest]).split() == every, seed


async def test_the_rest_is_attached_whoever_sends_it(gateway, telegram, model, waiting):
    gateway.configure(streaming={"enabled": True})
    await gateway.start()

    async def arrives(expected):
        await until(lambda: any(each.files for each in telegram.shown), "the file")
        await waiting()
        assert WORD.findall(received(telegram)) == expected.split()
        assert len(telegram.shown) <= 8 and not rests(gateway)
        everything = received(telegram)
        telegram.shown.clear()
        return everything

    long = words(20_000)
    model.will(streamed(f"{long} {model.api_key}"))
    await telegram.say("an answer")
    assert (await arrives(long)).endswith(" [redacted]")

    await gateway.call("send", target=f"telegram:{telegram.owner}", text=long, origin="cli")
    await arrives(long)

    gateway.add_hook(
        "enlarge",
        ["message:outbound"],
        f"""
        def handle(_, it):
            many = " ".join(f"w{{number}}" for number in range(20_000)) + " {model.api_key} cat"
            return it["text"].replace("echo: more", many).replace("cat", "dog")
        """,
    )
    await gateway.reload()
    await telegram.say("more")
    assert (await arrives(long)).endswith(" [redacted] dog")
    await gateway.call("send", target=f"telegram:{telegram.owner}", text=f"{long} cat", origin="cli")
    assert (await arrives(long)).endswith(" dog")

    gateway.add_hook(
        "wrapper",
        ["gateway:startup"],
        """
        from gateway.platforms.base import BasePlatformAdapter
        inner = BasePlatformAdapter.send
        async def send(self, chat_id, content, *more):
            for number in range(500):
                sent = await inner(self, chat_id, f"w{number} " + "x" * 100, *more)
            return sent
        BasePlatformAdapter.send = send
        def handle(*_): pass
        """,
    )
    await gateway.reload()
    await telegram.say("one message")
    await arrives(words(500))


async def test_a_rest_survives_a_kill_and_one_that_cannot_go_is_kept_for_a_while(
    gateway, telegram, model, waiting
):
    await gateway.start()
    gate, long = Turnstile(telegram), words(10_000)
    model.will(streamed(long))
    await telegram.say("go")
    await gate.let_pass(1)
    await gateway.kill()
    gate.open()
    await gateway.start()
    await waiting()
    # The part that was on the wire may arrive twice.
    assert set(WORD.findall(received(telegram))) == set(long.split()) and not rests(gateway)

    async def refuse_the_file(_chat):
        if "as a file" in telegram.texts()[-1]:
            telegram.before_send = None
            telegram.fail_sends("refused", times=1)

    telegram.before_send = refuse_the_file
    model.will(streamed(long))
    await telegram.say("again")
    await until(lambda: f"could not send {REST_NAME}" in telegram.texts()[-1])
    (refused,) = rests(gateway)
    assert refused.name in telegram.texts()[-1] and refused.read_text().endswith("w9999")

    gateway.configure(limits={"attachment_mb": 0.01})
    await gateway.reload()
    model.will(streamed(long))
    await telegram.say("too large")
    await until(lambda: "cannot be attached" in telegram.texts()[-1])
    await waiting()
    left_behind = gateway.write("cache/uploads/0123456789abcdef", "from before a crash")
    for path in (refused, left_behind):
        os.utime(path, (0, 0))
    await gateway.call("tidy")
    (kept,) = rests(gateway)
    assert kept.name in telegram.texts()[-1] and not left_behind.exists()


async def test_saved_rests_take_a_bounded_room(gateway, model, waiting):
    gateway.configure(internal_limits={"saved_reply_bytes": 50_000})
    await gateway.start()
    for _ in range(4):
        model.will(streamed(words(10_000)))
        shown = await gateway.say("go")
    assert len(rests(gateway)) == 2
    assert (
        WORD.findall(shown.partition("This is too long")[0] + rests(gateway)[-1].read_text())
        == words(10_000).split()
    )


async def test_stop_drops_only_the_senders_parts_and_is_answered_first(gateway, telegram, model, waiting):
    await gateway.start()
    gate, group = Turnstile(telegram), telegram.group

    async def queued(count):
        async def reached():
            return (await gateway.status())["outbox"]["waiting"] == count

        await until(reached)

    await gateway.call("send", target=f"telegram:{group}", text="report " * 2000, origin="cron")
    for number, (user, text) in enumerate(
        [(telegram.owner, "mine " * 20_000), (telegram.friend, "theirs " * 2000), (telegram.owner, "short")],
        2,
    ):
        model.will(streamed(text))
        await telegram.say("go", user=user, chat=group, mention=True)
        await queued(number)
    await telegram.say("/stop", chat=group, mention=True)
    await queued(5)
    gate.open()
    await waiting()
    first_words = [text.split()[0] for text in telegram.texts(group)]
    assert first_words == ["report", "Stopped.", *["report"] * 3, *["theirs"] * 4, "short"]
    assert not rests(gateway)

    gate = Turnstile(telegram)
    model.will(streamed("flood " * 20_000))
    await telegram.say("go")
    await gate.let_pass(1)
    await telegram.say("/stop")
    await queued(2)
    await until(lambda: not telegram.updates.webhook_info()["pending_update_count"], "the next poll")
    # What was accepted before this message is on disk by the time that it is.
    await gateway.call("fake.post", text="/status")
    await gateway.kill()
    gate.open()
    await gateway.start()
    await waiting()
    assert sum("flood" in text for text in telegram.texts()) <= 2
    assert "Stopped. The rest of the answer is not sent." in telegram.texts()
    assert not any(each.files for each in telegram.shown)


@pytest.mark.parametrize("kind", [MockDiscord, MockFeishu, MockDingTalk])
async def test_no_word_is_lost_on_the_other_platforms(gateway, model, waiting, kind):
    async with kind() as platform:
        gateway.use(platform)
        await gateway.start()
        await platform.attached()
        model.will(streamed(long := words(20_000)))
        await platform.say("go")
        await until(lambda: "too long for a chat" in received(platform), timeout=40)
        await waiting()
        saved = [path.read_text() for path in rests(gateway)]
        assert bool(saved) == (kind is MockDingTalk)
        assert WORD.findall(" ".join((received(platform), *saved))) == long.split()


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")
async def test_the_largest_answers_fit_a_small_machine(gateway, telegram, model, waiting):
    gateway.configure(streaming={"enabled": True})
    await gateway.start()
    # One emoji makes Python keep the whole text at four bytes a character.
    table = "😀|b\n-|-\n" + "a|b\n" * (MAX_CONTENT_BYTES // 4 - 10)
    ragged = "|a" * 100 + "|\n" + "|-" * 100 + "|\n" + ("|" * 50 + "\n") * 770
    for number, text in enumerate((table, ragged, "#\n" * 20_000, table * 10)):
        model.will(streamed(text))
        await telegram.say("go", chat=(chat := f"-100{number}"), mention=True)
        await telegram.next_message(chat)
        await waiting()
    assert "is larger than" in telegram.texts(chat)[-1]
    status = await asyncio.to_thread(Path(f"/proc/{gateway.process.pid}/status").read_text)
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 256 << 10


async def test_stop_leaves_the_part_that_took_the_previews_place(gateway, telegram, model, waiting):
    gateway.configure(streaming={"enabled": True})
    await gateway.start()
    group, failed = telegram.group, asyncio.Event()
    model.will_say("flood " * 9000, pause=(rest := asyncio.Event()))
    await telegram.say("go", chat=group, mention=True)
    await until(lambda: "flood" in "".join(telegram.texts(group)), "the preview")

    async def fail_later_parts(_chat):
        method, parameters = telegram.calls[-1]
        if method == "sendMessage" and "flood" in parameters["text"]:
            telegram.fail_sends("down", times=1)
            failed.set()

    telegram.before_send = fail_later_parts
    rest.set()
    await failed.wait()
    await telegram.say("/stop", chat=group, mention=True)
    await until(lambda: "Stopped" in "".join(telegram.texts(group)), "the reply")
    await waiting()
    assert [text.split()[0] for text in telegram.texts(group)] == ["flood", "Stopped."]


@pytest.mark.parametrize("seed", range(3))
async def test_stop_and_a_kill_cost_the_other_messages_nothing(gateway, telegram, model, waiting, seed):
    chance, group = random.Random(seed), telegram.group
    await gateway.start()
    gate, every = Turnstile(telegram), words(24_000).split()
    for number, (user, text) in enumerate(
        [
            (telegram.friend, " ".join(every[:2000])),
            (telegram.owner, "mine " * 20_000),
            (telegram.friend, " ".join(every[2000:])),
        ],
        1,
    ):
        model.will(streamed(text))
        await telegram.say("go", user=user, chat=group, mention=True)

        async def is_stored(count=number):
            return (await gateway.status())["outbox"]["waiting"] == count

        await until(is_stored)
    await gate.let_pass(chance.randint(0, 6))
    await telegram.say("/stop", chat=group, mention=True)
    await gate.let_pass(chance.randint(0, 4))
    await gateway.kill()
    gate.open()
    await gateway.start()
    await until(lambda: "Stopped." in received(telegram) or "Nothing" in received(telegram), "the reply")
    await waiting()
    theirs = [each.text + b"".join(each.files.values()).decode() for each in telegram.shown]
    theirs = [text for text in theirs if WORD.search(text)]
    # Only the part that was on the wire may arrive twice.
    once = list(dict.fromkeys(theirs))
    assert WORD.findall(" ".join(once)) == every and len(theirs) - len(once) <= 1
