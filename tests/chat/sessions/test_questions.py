"""`clarify` in a chat: who and what answers a question, and what restarts do to it."""

import contextlib
import json
import sqlite3

import pytest

from hermes_gateway.chat.inbound.answers import CLOSED, HELD_UP, NOT_YOURS
from hermes_gateway.chat.sessions.questions import CROWDED
from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.builtin.clarify import NO_ANSWER

COLOUR = {"question": "Which colour?", "choices": ["Red", "Deep blue"]}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def reports_the_answers(seen):
    if seen.tool_results:
        return "got " + " | ".join(json.loads(each).get("user_response", each) for each in seen.tool_results)
    return None


def stored_requests(gateway):
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        return database.execute("SELECT * FROM approval_requests").fetchall()


@pytest.fixture
def ask(telegram, model):
    """Has the model ask, and returns the question as the chat shows it."""
    model.respond = reports_the_answers

    async def put(arguments=COLOUR, user="", chat=""):
        model.will_call("clarify", arguments)
        await telegram.say("paint it", user=user, chat=chat, mention=bool(chat))
        return await telegram.next_message(chat or user)

    return put


async def test_a_question_is_answered_by_button_number_or_words(gateway, telegram, model, ask, waiting):
    gateway.configure(gateway={"max_concurrent_turns": 1}, display={"busy_input_mode": "interrupt"})
    gateway.set_env(TELEGRAM_REQUIRE_MENTION="true")
    await gateway.start()

    question = await ask()
    assert "1) Red\n2) Deep blue" in question.text
    stale = dict(question.buttons)
    # The waiting turn holds no slot, and commands still work.
    assert await telegram.ask("hello", user=telegram.friend) == "echo: hello"
    assert "waiting for an answer" in await telegram.ask("/status")
    await telegram.press(question, "Deep blue")
    assert [(await telegram.next_message()).text for _ in range(2)] == [
        "You chose: Deep blue",
        "got Deep blue",
    ]
    assert json.loads(model.requests[-1].tool_results[0]) == {
        "question": "Which colour?",
        "choices_offered": ["Red", "Deep blue"],
        "user_response": "Deep blue",
    }
    await until(lambda: not question.buttons, "the buttons to go")

    await ask()
    question.buttons = stale
    await telegram.press(question, "Red")
    assert (await telegram.next_message()).text == CLOSED
    assert await telegram.ask(" 2. ") == "got Deep blue"

    question = await ask({"question": "Which folder?"})
    assert (question.text, question.buttons) == ("Which folder?", {})
    await telegram.say("/tmp", quote=question)
    assert (await telegram.next_message()).text == "got /tmp"

    await ask({"question": "Which one do you mean?"})
    await telegram.say("this one", quote=next(each for each in telegram.shown if each.text == "got /tmp"))
    assert "got /tmp" in (await telegram.next_message()).text

    # Two questions of one round come one after the other, and the first has what the model wrote before it.
    calls = [("todo", {}), ("clarify", {"question": "Who?"}), ("clarify", {"question": "When?"})]
    model.will(Step("I plan a party.\nWho?", calls))
    first, second, reply = [await telegram.ask(text) for text in ("go", "Ada", "May")]
    assert (first, second, reply.endswith("Ada | May")) == ("I plan a party.\n\nWho?", "When?", True)

    # In a group only the person who was asked can answer, and their other talk is no answer.
    question = await ask(chat=telegram.group)
    await telegram.press(question, "Red", user=telegram.friend)
    assert (await telegram.next_message(telegram.group)).text == NOT_YOURS
    await telegram.say("1", user=telegram.friend, chat=telegram.group)
    await telegram.say("lunch, anyone?", chat=telegram.group)
    assert await telegram.ask("2", chat=telegram.group) == "got Deep blue"

    # A topic is one conversation for all, in which another person's message waits.
    topic = {"chat": telegram.forum, "thread": telegram.topic, "mention": True}
    model.will_call("clarify", {"question": "Who?"})
    for count, (user, text) in enumerate((("", "go"), (telegram.friend, "me"), ("", "Ada")), 1):
        await telegram.say(text, user=user, **topic)
        await until(lambda count=count: len(telegram.texts(telegram.forum)) >= count)
    await waiting()
    assert telegram.texts(telegram.forum)[1:3] == [HELD_UP, "got Ada"]
    assert telegram.texts(telegram.forum)[3].endswith("] me")

    # A task in the background cannot ask.
    model.will_call("clarify", COLOUR)
    await gateway.say("/background paint", user="another")
    await waiting()
    assert any("no tool called clarify" in "".join(each.tool_results) for each in model.requests)

    question = await ask()
    assert await telegram.ask("/stop") == "Stopped."
    await until(lambda: not question.buttons, "the buttons to go")
    assert await telegram.ask("Red") == "echo: Red"

    await ask()
    for command in ("/steer be quick", "/resume", "/title Paint"):
        assert "runs once you have answered" in await telegram.ask(command)
    await telegram.ask("/new")
    await until(lambda: "Started a new conversation." in telegram.texts())
    assert "Title: Paint" in telegram.texts()
    await waiting()

    # The fake platform's caller gets the question, and then what follows each answer.
    model.will_call("clarify", COLOUR)
    model.will_call("clarify", {"question": "Sure?"})
    said = [await gateway.say(text) for text in ("go", "1", "yes")]
    assert [text[:13] for text in said] == ["Which colour?", "Sure?", "got yes"]
    assert not model.refused


@pytest.mark.slow
async def test_a_question_and_its_answer_outlast_restarts(gateway, telegram, model, ask, waiting):
    hold = "import os, time\ndef handle(_, it):\n    print('held', file=open('held', 'a'))\n"
    hold += "    while os.path.exists('hold'): time.sleep(0.02)"
    gateway.set_env(TELEGRAM_REQUIRE_MENTION="true")
    gateway.add_hook("hold", ["transform_tool_result"], hold)
    await gateway.start()
    pressed = await ask({"question": "Which colour?", "options": ["Red", "Deep blue"]})
    typed = await ask(user=telegram.friend)
    in_group = await ask(chat=telegram.group)
    await waiting(3)
    await gateway.kill()

    await telegram.say("green, please", user=telegram.friend)
    await telegram.say("and then rest", user=telegram.friend)
    await telegram.say("1", chat=telegram.group)
    await gateway.start()
    await waiting(1)
    assert telegram.texts(telegram.friend) == [typed.text, "got green, please", "echo: and then rest"]
    assert telegram.texts(telegram.group) == [in_group.text, "got Red"]

    # A restart does not wait for the answer, leaves the buttons, and brings no second question forward.
    model.will_call_all(("clarify", {"question": "Who?"}), ("clarify", {"question": "When?"}))
    await telegram.say("plan it", chat=telegram.group, mention=True)
    await until(lambda: telegram.texts(telegram.group)[2:], "the first question")
    await telegram.say("/restart", user=telegram.friend)
    await gateway.logged(" is running", 3)
    assert "Not waiting any longer" not in gateway.log
    await waiting(2)
    assert [text[:4] for text in telegram.texts(telegram.group)[2:]] == ["Who?"]
    await telegram.say("Ada", chat=telegram.group, mention=True)
    await until(lambda: telegram.texts(telegram.group)[3:], "the second question")
    await telegram.say("May", chat=telegram.group, mention=True)
    await until(lambda: telegram.texts(telegram.group)[-1] == "got Ada | May", "the reply")

    # The gateway dies when the turn has the answer, and has not stored it yet.
    (gateway.folder / "hold").touch()
    await telegram.press(pressed, "Red")
    await gateway.lines("held", 5)
    await until(lambda: len(telegram.texts()) == 2, "the press to be confirmed")
    # Somebody else loses access meanwhile, and nothing stays of their question.
    model.will_call("clarify", COLOUR)
    await telegram.say("paint it", user=telegram.friend)
    await until(lambda: telegram.shown[-1].buttons, "the question")
    await waiting(3)
    await gateway.kill()
    gateway.set_env(TELEGRAM_ALLOWED_USERS=telegram.owner)
    (gateway.folder / "hold").unlink()
    await gateway.start()
    await waiting()
    assert telegram.texts() == [pressed.text, "You chose: Red", "got Red"]
    await until(lambda: not any(each.buttons for each in telegram.shown), "the buttons to go")
    await until(lambda: not stored_requests(gateway), "the requests to be deleted")


@pytest.mark.slow
async def test_what_an_answer_carries_and_how_long_it_may_take(gateway, telegram, model, ask, waiting):
    stt = {
        "echo_transcripts": False,
        "provider": "openai",
        "openai": {"base_url": model.base_url, "api_key": model.api_key},
    }
    gateway.configure(
        stt=stt, web={"allowed_addresses": ["127.0.0.1"]}, internal_limits={"messages_per_chat": 2}
    )
    await gateway.start()

    await ask()
    await telegram.say("", files={"note.ogg": b"the red one"})
    assert (await telegram.next_message()).text == "got [Voice note] the red one"
    await ask()
    await telegram.say("like this", files={"plan.txt": b"teal"})
    assert "plan.txt]" in (await telegram.next_message()).text
    assert [path.read_text() for path in gateway.workspace.glob("attachments/*plan.txt")] == ["teal"]
    await ask()
    await telegram.say("", files={"wall.png": PNG})
    await telegram.next_message()
    assert len(model.requests[-1].images) == 1

    # A typed URL is the person's own. One among the model's choices is not, however it is picked.
    typed, offered = f"{model.base_url}/typed", f"{model.base_url}/offered"
    for answer, url, is_asked in ((f"see {typed}", typed, False), ("A", offered, True)):
        await ask({"question": "Where?", "choices": [offered]})
        model.will_call("web_extract", {"urls": [url]})
        assert (await telegram.ask(answer)).startswith("Approval needed") == is_asked
    await telegram.say("/deny")
    await waiting()
    [await telegram.next_message() for _ in range(2)]

    # Messages from before the question are no answer, and do not keep the answer from its turn.
    model.gate.clear()
    model.will_call("clarify", COLOUR)
    for text in ("paint it", "a", "b", "c"):
        await telegram.say(text)
    await waiting(4)
    model.gate.set()
    await telegram.next_message()
    assert await telegram.ask("red") == "got Red"
    assert [(await telegram.next_message()).text for _ in "abc"] == ["echo: a", "echo: b", "echo: c"]

    # Buttons do not repeat what a filter removes from the text, and no lead-in gets past one on answers.
    gateway.add_hook("answers", ["transform_llm_output"], "def handle(_, it): pass")
    gateway.add_hook("hide", ["message:outbound"], "def handle(_, it): return it['text'].replace('Red', '*')")
    await gateway.reload()
    model.will(Step("Unfiltered.", [("clarify", COLOUR)]))
    await telegram.say("paint it")
    question = await telegram.next_message()
    assert ("Red" in question.text, list(question.buttons)) == (False, ["1", "2"])
    assert question.text.startswith("Which colour?")
    await telegram.press(question, "2")
    assert [(await telegram.next_message()).text for _ in range(2)][1] == "got Deep blue"

    gateway.configure(agent={"clarify_timeout": 0.05})
    await gateway.reload()
    question = await ask()
    assert (await telegram.next_message()).text == f"got {NO_ANSWER}"
    assert not question.buttons and not model.refused


@pytest.mark.slow
async def test_guests_answer_by_letter_and_cannot_fill_the_gateway_with_questions(
    gateway, telegram, model, ask
):
    gateway.configure(
        gateway={"max_concurrent_turns": 1}, internal_limits={"ready_sessions": 2, "messages_per_chat": 2}
    )
    model.will_call("clarify", {"question": "How long?", "choices": ["2 hours", "1 hour"]})
    async with MockDingTalk() as dingtalk:
        gateway.use(dingtalk)
        gateway.set_env(DINGTALK_ALLOW_ALL_USERS="true", TELEGRAM_ALLOW_ALL_USERS="true")
        await gateway.start()
        await dingtalk.attached()
        question = await dingtalk.ask("book it", user=dingtalk.stranger)
        assert {"A) 2 hours", "B) 1 hour"} <= {line.strip() for line in question.splitlines()}
        for guest in ("7001", "7002", "7003"):
            assert CROWDED in (await ask(user=guest)).text
        assert await telegram.ask("hi") == "echo: hi"
        assert await dingtalk.ask("b", user=dingtalk.stranger) == "got 1 hour"
    assert "terminal" not in model.requests[0].tools
    assert not stored_requests(gateway)
