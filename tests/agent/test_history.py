"""Any stored history, however broken, is sent in a form that the strictest server accepts."""

import json
import random

import msgspec

from hermes_gateway.agent.history import for_request
from hermes_gateway.models.base import Function, Message, ToolCall
from hermes_gateway.testing import strict_rules
from hermes_gateway.testing.model.chat_completions import check_history
from hermes_gateway.testing.model.script import Seen

IDS = ["call_0", "call_1", "functions.read:0", "x" * 80, ""]


def random_message(chance):
    text = chance.choice([None, "", " \n", "words"])
    calls = tuple(
        ToolCall(
            chance.choice(IDS), Function(chance.choice(["read", "a b.c", ""]), chance.choice(["{}", "{"]))
        )
        for _ in range(chance.randint(0, 3))
    )
    message = chance.choice(
        [
            Message("user", text),
            Message("assistant", text, calls),
            Message("tool", text, tool_call_id=chance.choice(IDS)),
        ]
    )
    return message.with_extras(withheld=("earlier",)) if chance.random() < 0.1 else message


def test_any_history_is_acceptable_and_its_start_never_changes():
    for seed in range(500):
        chance = random.Random(seed)
        steps = chance.choice([(), ("plain chat",)])
        stored, earlier = [], []
        for _ in range(3):
            stored += [random_message(chance) for _ in range(chance.randint(0, 6))]
            stored.append(Message("user", "question"))
            sent = json.loads(msgspec.json.encode(for_request(stored, "another model", steps)))
            seen = Seen({}, "", sent, [])
            check_history(seen)
            assert not strict_rules.ROLES_ALTERNATE.refuses(seen), seed
            assert not strict_rules.SHORT_CALL_IDS.refuses(seen), seed
            assert sent[: len(earlier)] == earlier and sent[-1]["content"] == "question", seed
            earlier = sent
