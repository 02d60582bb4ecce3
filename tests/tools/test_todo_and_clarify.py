"""`todo` and `clarify` in a real agent with a mock model, without a chat."""

import json
import random
from contextlib import asynccontextmanager

import pytest

from hermes_gateway.agent.context.open_todos import HEADING
from hermes_gateway.agent.turn import Answer
from hermes_gateway.app.core import Core
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Source
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store.question import Question
from tests.cli.test_chat import on_a_terminal


@asynccontextmanager
async def agent(gateway, model, session=None):
    """Yield a function that runs a turn with these calls, and returns their results."""
    core = Core(LiveSettings(load_settings(Home(gateway.home))), messenger=None, hook_folders=False)

    async def run(*calls, text="go", **options):
        if calls:
            model.will_call_all(*calls)
        turn = core.headless_turns.prepare(text, Source("cli", "cli", "ada"), session=run.session, **options)
        run.session = turn.session
        await core.headless_turns.run(turn)
        return [json.loads(each) for each in model.requests[-1].tool_results]

    run.session = session
    try:
        await core.start()
        yield run
    finally:
        await core.close()


def item(id_, content, status="pending"):
    return {"id": id_, "content": content, "status": status}


async def test_the_list_is_replaced_merged_and_read_after_a_restart(gateway, model):
    async with agent(gateway, model) as run:
        (listed,) = await run(
            ("todo", {"todos": json.dumps([item(1, "dig"), item("2", "sow", "In progress")])})
        )
        assert listed == {
            "todos": [item("1", "dig"), item("2", "sow", "in_progress")],
            "summary": {"total": 2, "pending": 1, "in_progress": 1, "completed": 0, "cancelled": 0},
        }
        changes = ({"id": "1", "status": "done"}, item("3", "reap"), {"id": "2", "content": "sow peas"})
        await run(*(("todo", {"todos": [each], "merge": True}) for each in changes))
        refused = {
            "needs a `content`": [{"id": "1", "status": "completed"}],
            "Two items": [item("1", "a"), item("1", "b")],
            "Use one of: pending": [item("1", "a", "soon")],
            "at most 100": [item(str(number), "a") for number in range(101)],
            "length <= 500": [item("1", "a" * 501)],
        }
        for words, todos in refused.items():
            assert words in (await run(("todo", {"todos": todos})))[0]["error"]
    async with agent(gateway, model, run.session) as run:
        assert (await run(("todo", {})))[0]["todos"] == [
            item("1", "dig", "completed"),
            item("2", "sow peas", "in_progress"),
            item("3", "reap"),
        ]
        kept, run.session = run.session, None
        assert (await run(("todo", {})))[0]["todos"] == []
        run.session = kept
        assert (await run(("todo", {"todos": []})))[0]["summary"]["total"] == 0


@pytest.mark.parametrize("engine", ["compressor", "window"])
async def test_open_items_are_shown_again_after_each_compression(gateway, model, engine):
    gateway.configure(context={"engine": engine, "turns": 2}, model={"context_length": 8000})
    model.respond = lambda seen: "Fine."
    async with agent(gateway, model) as run:
        await run(("todo", {"todos": [item("1", "dig", "completed"), item("2", "sow"), item("3", "reap")]}))
        for shown in ("- 2 (pending): sow\n- 3 (pending): reap", "- 3 (pending): reap", None):
            before = run.session.compressions
            while run.session.compressions == before:
                await run(text="words " * 400)
            texts = [each["content"] or "" for each in model.requests[-1].messages]
            notes = [text.partition(HEADING)[2].strip() for text in texts if HEADING in text]
            assert notes == ([shown] if shown else [])
            done = {"id": "2" if shown and "sow" in shown else "3", "status": "completed"}
            await run(("todo", {"todos": [done], "merge": True}))
    assert not model.refused


async def test_clarify_needs_a_person_and_a_question_that_can_be_shown(gateway, model):
    asked = []

    async def asker(turn, _uow, _request, question, timeout):
        assert turn.deadline.when() is None, "the step's time runs while the person thinks"
        asked.append((question.choices, timeout))
        return Answer("yes")

    async with agent(gateway, model) as run:
        assert "no tool called clarify" in (await run(("clarify", {"question": "Well?"})))[0]["error"]
        assert "clarify" not in model.requests[-1].tools
        for choices in ('["a", "b"]', [{"label": "a"}, " b\n", "", "a", None], ["a", "b"]):
            await run(("clarify", {"question": "Well?", "choices": choices}), asker=asker)
        assert asked == [(("a", "b"), 3600)] * 3
        for arguments in (
            {"question": " "},
            {"question": "x" * 4001},
            {"question": "x", "choices": list("abcde")},
        ):
            assert "error" in (await run(("clarify", arguments), asker=asker))[0]
        assert len(asked) == 3


@pytest.mark.parametrize(
    ("choices", "answer", "picked"),
    [
        (("Red", "Blue"), "２", "Blue"),
        (("Red", "Blue"), "(1)", "Red"),
        (("Red", "Blue"), "2) blue", "Blue"),
        (("Red", "Blue"), "3", None),
        (("Red", "Blue"), "1, but darker", None),
        (("2 people", "4 people"), "2", None),
        (("2 people", "4 people"), "b", "4 people"),
        (("3", "1", "2"), "1", "1"),
        (("10", "20"), "2", "20"),
        (("polish", "Polish"), "Polish", "Polish"),
        ((), "1", None),
    ],
)
def test_which_choice_an_answer_names(choices, answer, picked):
    assert Question("Well?", choices).choice_named_by(answer) == picked


def test_every_choice_can_be_picked_by_its_words_and_its_key():
    chance = random.Random(7)
    for _ in range(500):
        words = ("".join(chance.choices("124xyZ .", k=chance.randint(1, 3))).strip() for _ in range(4))
        question = Question("Well?", tuple(dict.fromkeys(filter(None, words))))
        for key, choice in zip(question.keys, question.choices, strict=True):
            assert question.choice_named_by(choice) == question.choice_named_by(key) == choice


@pytest.mark.slow
async def test_hermes_chat_asks_on_the_terminal(gateway, model):
    model.will_call("clarify", {"question": "Which \x1b[2Jcolour?", "choices": ["Red", "Blue"]})
    model.respond = lambda seen: f"got {json.loads(seen.tool_results[0])['user_response']}"
    async with on_a_terminal(gateway, "chat", "paint") as terminal:
        for text in ("Which \\x1b[2Jcolour?", "2) Blue", "your own answer>"):
            await terminal.shows(text)
        terminal.type("2\n")
        await terminal.shows("got Blue")
        assert await gateway.process.wait() == 0
