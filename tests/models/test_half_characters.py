"""Servers that count in UTF-16 cut an emoji in two, and send each half as an escape."""

import json
import random

import msgspec
import pytest

from hermes_gateway.models.base import Message, Progress, Request
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.transport import Transport
from hermes_gateway.outside_json import whole_characters
from hermes_gateway.testing.model import MockModel, Seen, Step
from hermes_gateway.testing.model_anthropic import AnthropicDialect
from hermes_gateway.testing.model_chat import ChatDialect
from hermes_gateway.testing.model_responses import ResponsesDialect

HI = Message("user", "hi")
DIALECTS = {
    "chat_completions": ChatDialect,
    "anthropic_messages": AnthropicDialect,
    "codex_responses": ResponsesDialect,
}
PARTS = ["a", "天", "\ud83d\ude00", "\ud83d\ude00", "\ud83d", "\ude00", "\\ud83d"]


@pytest.mark.parametrize("api_mode", DIALECTS)
async def test_halves_are_joined_and_a_lone_one_is_replaced(settings_of, http, api_mode):
    body = {"model": "m", "messages": [], "include": ["reasoning.encrypted_content"]}
    async with MockModel(api_mode) as server:
        model = build_model(settings_of(server.config(), **server.env()), http)
        for seed in range(60):
            rng, shown = random.Random(seed), []
            text, thought, value = ("".join(rng.choices(PARTS, k=rng.randint(1, 12))) for _ in range(3))
            call = ("c1", "look", json.dumps({"at": value}, ensure_ascii=rng.random() < 0.5))
            events = DIALECTS[api_mode]().events(
                Step(text, reasoning=thought), [call], Seen(body, "", [], [])
            )
            lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
            server.will(Step(raw="".join(f"data: {line}\n\n" for line in lines).encode()))

            message = (await model.complete(Request("", [HI]), Progress(shown.append))).message
            assert message.content == "".join(shown) == whole_characters(text), seed
            arguments = msgspec.json.decode(message.tool_calls[0].function.arguments)
            assert arguments == {"at": whole_characters(value)}, seed
            assert msgspec.json.encode(whole_characters(thought))[1:-1] in msgspec.json.encode(message.extras)


async def test_an_answer_of_one_document_is_read_despite_half_a_character(http):
    async with MockModel() as server:
        server.will(Step(raw=rb'{"text": "cut \ud83d"}'))
        transport = Transport(
            Endpoint("custom", "m", server.base_url, server.api_key), http, "chat/completions"
        )
        body = msgspec.json.encode({"model": "m", "stream": True, "messages": [HI]})
        assert await transport.fetch(body, dict) == {"text": "cut \ufffd"}
