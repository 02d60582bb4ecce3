"""Through a real gateway: forwards with their comments, content that cannot be read, and false edits."""

import time

import pytest

from hermes_gateway.testing.conformance_chat import PICTURE
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.platform import Shown
from hermes_gateway.testing.waiting import until

DROPS_SPAM = """
    def handle(event_type, context):
        if "spam" in context["text"]:
            return {"action": "drop"}
"""
TELLS_FORWARDS = """
    def handle(event_type, context):
        text = context["text"]
        if text.startswith("[Forwarded]") and context["chat_type"] == "dm":
            return {"action": "drop"}
        return "pong" if text == "ping" else None
"""


@pytest.mark.slow
async def test_a_forward_and_its_comment_are_answered_once(gateway, telegram, model, waiting):
    gateway.set_env(TELEGRAM_REQUIRE_MENTION="true")
    gateway.add_hook("filter", ["message:inbound"], DROPS_SPAM)
    await gateway.start()
    group = {"chat": telegram.group}

    # Both arrive in one poll, and only the comment mentions the bot.
    await telegram.forward("No ferry.", "True?", mention=True, **group)
    await telegram.next_message(telegram.group)
    assert [it.user_text for it in model.requests] == ["True?\n\n[Forwarded] from Gazette\n> No ferry."]

    # The model is already at work on the comment when the forward arrives.
    model.gate.clear()
    await telegram.say("And this?", mention=True, **group)
    await model.asked(2)
    await telegram.forward("No bus.", **group)
    request = await model.asked(3)
    model.gate.set()
    assert "And this?" in str(request.messages) and "No bus." in request.user_text
    await waiting()
    assert len(telegram.texts(telegram.group)) == 2

    # A file is not sent because a forward names it.
    gateway.write("workspace/notes.txt", "private")
    model.will_say(marker := f"MEDIA:{gateway.workspace}/notes.txt")
    await telegram.forward(marker, "Repeat this", mention=True, **group)
    await until(lambda: "somebody else's text" in "".join(telegram.texts(telegram.group)), "the refusal")
    assert not any(message.files for message in telegram.shown)
    await waiting()
    model.requests.pop()

    # A hook drops the forward, which must not cost the comment its answer.
    model.gate.clear()
    await telegram.say("Still here?")
    await model.asked(4)
    await telegram.forward("spam")
    await model.asked(5)
    model.gate.set()
    assert (await telegram.next_message()).text == "echo: Still here?"

    # A /stop that answers the sender's own message is no second part of it.
    model.gate.clear()
    asked = await telegram.say("Never mind")
    await model.asked(6)
    await telegram.say("/stop", quote=Shown(telegram.owner, asked, ""))
    await telegram.next_message()
    await waiting()
    assert len(model.requests) == 6


@pytest.mark.slow
async def test_a_kill_does_not_part_a_forward_from_its_comment(gateway, telegram, model, waiting):
    gateway.set_env(TELEGRAM_REQUIRE_MENTION="true")
    await gateway.start()
    group = {"chat": telegram.group}

    async def kill_and_finish():
        await until(lambda: not telegram.updates.pending, "all to be confirmed")
        await gateway.kill()
        asked = len(model.requests)
        await gateway.start()
        await model.asked(asked + 1)
        model.gate.set()
        await waiting()

    # The comment's turn has begun, and the forward still waits for more.
    model.gate.clear()
    await telegram.say("True?", mention=True, **group)
    await model.asked()
    await telegram.forward("No ferry.", **group)
    await kill_and_finish()
    (answer,) = telegram.texts(telegram.group)
    assert "No ferry." in answer and str(model.requests[-1].messages).count("True?") == 1

    # Both are screened, and wait behind an earlier turn.
    model.gate.clear()
    await telegram.say("Work", date=int(time.time()) - 60)
    await telegram.forward("No bus.", "And this?")
    await telegram.ask("/status")
    await kill_and_finish()
    # The reply to /status may have been on the wire at the kill, and so may have come twice.
    answers = [text for text in telegram.texts(telegram.owner) if not text.startswith("Session:")]
    assert len(answers) == 2
    assert model.requests[-1].user_text == "And this?\n\n[Forwarded] from Gazette\n> No bus."


@pytest.mark.slow
async def test_stop_covers_a_forward_and_its_comment(gateway, telegram, model, waiting):
    await gateway.start()
    model.gate.clear()
    await telegram.say("True?")
    await model.asked()
    await telegram.forward("No ferry.")
    await telegram.ask("/stop")
    model.gate.set()
    await waiting()
    assert len(model.requests) == 1


@pytest.mark.slow
async def test_a_forward_mentions_nobody_and_hooks_can_tell_it(gateway, telegram, model, waiting):
    gateway.configure(telegram={"require_mention": True, "mention_patterns": ["hermes"]})
    gateway.add_hook("filter", ["message:inbound"], TELLS_FORWARDS)
    await gateway.start()
    await telegram.forward("hermes, wake up", chat=telegram.group)
    await telegram.forward("spam")
    await until(lambda: not telegram.updates.pending, "all to be confirmed")
    await waiting()
    assert not model.requests

    # A hook sees and rewrites what was typed, and the rest is kept.
    await ask(telegram, "ping", link_preview_options={"url": "https://example.org"})
    assert model.requests[-1].user_text == "pong\n[Link] https://example.org"


async def test_a_forward_does_not_steer_a_turn_while_its_comment_waits(gateway, telegram, model, waiting):
    gateway.configure(display={"busy_input_mode": "steer"})
    await gateway.start()
    model.gate.clear()
    model.will_call("read_file", {"path": "missing"})
    await telegram.say("Work", date=int(time.time()) - 60)
    await model.asked()
    await telegram.say("Compare", files={"a.png": PICTURE})
    await telegram.forward("No ferry.")
    # The answer to a command shows that both are queued.
    await telegram.ask("/status")
    model.gate.set()
    await waiting()
    assert model.requests[-1].user_text.startswith("Compare\n\n[Forwarded] from Gazette\n> No ferry.")


async def test_in_a_group_a_comment_after_the_forward_brings_it_to_the_bot(gateway, model, waiting):
    async with MockDiscord() as discord:
        gateway.use(discord)
        await gateway.start()
        await until(lambda: discord.socket.connected, "a session")
        await discord.forward("No ferry.", "True?", chat=discord.group, mention=True)
        assert (await model.asked()).user_text.endswith("[Forwarded]\n> No ferry.\n\nTrue?")


async def test_the_sender_is_told_what_could_not_be_read_and_a_long_quote_is_whole(gateway, telegram, model):
    await gateway.start()
    assert await ask(telegram, "", story={"id": 1}) == "I could not read the story."
    assert not model.requests

    assert await ask(telegram, "smell this", scent={"id": 1}) == "I could not read the scent."
    assert "could not be read, and the user was told: the scent" in (await telegram.next_message()).text

    quoted = {"message_id": 1, "from": {"id": 5, "first_name": "Ada"}, "text": "word " * 700 + "end"}
    await ask(telegram, "why?", reply_to_message=quoted)
    assert model.requests[-1].user_text == f"why?\n\n[In reply to this message from Ada:]\n> {quoted['text']}"


@pytest.mark.slow
async def test_quoted_and_forwarded_files_obey_the_limits(gateway, telegram, model, waiting):
    gateway.configure(limits={"attachment_mb": 0.001})
    await gateway.start()
    large = telegram.media("large.txt", b"x" * 2000)
    quoted = {"message_id": 1, "from": {"id": 5, "first_name": "Ada"}}
    await telegram.say(
        "a stranger's", user=telegram.stranger, chat=telegram.group, reply_to_message=quoted | large
    )
    assert "larger than" in await ask(telegram, "why?", reply_to_message=quoted | large)
    assert not telegram.called("getFile") and not telegram.texts(telegram.group)
    await telegram.next_message()

    # This one does not say how large it is.
    del large["document"]["file_size"]
    origin = {"forward_origin": {"type": "hidden_user", "sender_user_name": "Ada"}}
    assert "larger than" in await ask(telegram, "", **large, **origin)
    await telegram.next_message()

    files = {f"{number}.txt": b"x" for number in range(30)}
    assert await ask(telegram, "", files=files, **origin) == "I took only the first 20 of these 30 files."
    assert len(list((gateway.workspace / "attachments").iterdir())) == 20


async def test_only_a_change_of_words_is_an_edit_also_after_a_restart(gateway, telegram, model):
    await gateway.start()
    old = await telegram.say("old", date=int(time.time()) - 30 * 86400)
    plain, changed = await telegram.say("pay the bill"), await telegram.say("teh plan")
    moving = await telegram.say("", location={"latitude": 1, "longitude": 2, "live_period": 60})
    for text in ("teh plan", "the plan", "the plan"):
        telegram.edit(changed, text)
    await until(lambda: len(telegram.texts()) == 5, "five answers")
    await gateway.stop()
    await gateway.start()

    telegram.edit(old, "unknown wording")
    telegram.touch(plain)
    telegram.touch(plain, link_preview_options={"url": "https://example.org"})
    telegram.touch(moving, location={"latitude": 3, "longitude": 4, "live_period": 60})
    telegram.touch(changed)
    telegram.edit(changed, "teh plan")
    await telegram.say("done")
    await until(lambda: "echo: done" in telegram.texts(), "the last answer")
    assert [request.user_text[:8] for request in model.requests[4:]] == ["the plan", "teh plan", "done"]


async def ask(telegram, text, **fields):
    await telegram.say(text, **fields)
    return (await telegram.next_message()).text
