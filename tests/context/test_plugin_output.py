import random

import pytest

from hermes_gateway.agent.context.plain import plain_messages, read_messages
from hermes_gateway.models.base import Extras, Function, Message, ToolCall
from hermes_gateway.testing.model import Seen
from hermes_gateway.testing.model.chat_completions import check_history

HISTORY = [
    Message("user", "look", extras=Extras(images=("cat.png",))),
    Message("assistant", None, tuple(ToolCall(id_, Function("tool", "{}")) for id_ in "ab")),
    Message("tool", "one", tool_call_id="a"),
    Message("tool", "two", tool_call_id="b"),
    Message("assistant", "A cat."),
    Message("user", "thanks"),
]


def test_what_is_unchanged_keeps_its_images():
    assert read_messages(plain_messages(HISTORY), HISTORY) == HISTORY


def test_whatever_an_engine_leaves_out_the_rest_is_a_valid_history():
    chance, plain = random.Random(3), plain_messages(HISTORY)
    for _ in range(100):
        kept = read_messages([each for each in plain[:-1] if chance.random() < 0.6] + plain[-1:], HISTORY)
        check_history(Seen({}, "", plain_messages(kept), []))


def test_losing_the_question_is_refused():
    with pytest.raises(ValueError, match="last message"):
        read_messages(plain_messages(HISTORY)[:-1], HISTORY)
