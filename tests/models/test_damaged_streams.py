"""Whatever a server makes of a stream, the outcome is a reply that can be stored, or a model's failure."""

import contextlib
import json
import random

import msgspec
import pytest

from hermes_gateway.models.base import Message, ModelError, Progress, Request
from hermes_gateway.models.clients import sse
from hermes_gateway.models.factory import build_model
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.model.script import Step
from tests.feishu_dingtalk.test_frame_fuzz import ODD_VALUES, damaged_bytes

HI = Request("", [Message("user", "hi")])
ROUNDS = 300


def with_an_odd_value(rng, value):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice([*ODD_VALUES, -5, 2**63])
    changed = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[key] = with_an_odd_value(rng, value[key])
    return changed


def damaged(rng, events):
    events, at = list(events), rng.randrange(len(events))
    if (roll := rng.random()) < 0.7 and events[at].startswith(b"{"):
        events[at] = json.dumps(with_an_odd_value(rng, json.loads(events[at]))).encode()
    elif roll < 0.85:
        events[at : at + 1] = rng.choices(events, k=rng.randint(0, 2))
    stream = b"".join(b"data: %s\n\n" % event for event in events)
    return stream if roll < 0.85 else damaged_bytes(rng, stream)


@pytest.mark.parametrize("api_mode", ["chat_completions", "anthropic_messages", "codex_responses"])
async def test_no_damage_escapes_as_another_error(settings_of, http, monkeypatch, api_mode):
    rng, events, feed, replies = random.Random(1), [], sse.EventParser.feed, 0
    async with MockModel(api_mode) as server:
        model = build_model(
            settings_of(server.config() | {"agent": {"api_max_retries": 0}}, **server.env()), http
        )
        server.will_call_all(("look", {"at": "sky"}), ("look", {}), text="Looking.", reasoning="Hm")
        with monkeypatch.context() as patch:
            patch.setattr(
                sse.EventParser, "feed", lambda *given: events.extend(it := list(feed(*given))) or it
            )
            await model.complete(HI)
        for _ in range(ROUNDS):
            server.will(Step(raw=damaged(rng, events)))
            with contextlib.suppress(ModelError):
                reply = await model.complete(HI, Progress(str.encode))
                assert msgspec.json.decode(msgspec.json.encode(reply.message), type=Message) == reply.message
                counts = (reply.usage.prompt_tokens, reply.usage.output_tokens)
                assert all(type(count) is int and 0 <= count < 2**40 for count in counts)
                replies += 1
    assert 0 < replies < ROUNDS
