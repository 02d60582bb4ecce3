"""Servers that count in UTF-16 cut an emoji in two, and send each half as an escape."""

import json
import random

import msgspec

from hermes_gateway.models.base import Message, Progress, Request
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.outside_json import fix_surrogates
from hermes_gateway.testing.model import MockModel, Step

HI = Message("user", "hi")
PARTS = ["a", "天", "\ud83d\ude00", "\ud83d\ude00", "\ud83d", "\ude00", "\\ud83d"]


async def test_halves_are_joined_and_a_lone_one_is_replaced(server, client):
    for seed in range(60):
        rng, shown = random.Random(seed), []
        text, thought, value = ("".join(rng.choices(PARTS, k=rng.randint(1, 12))) for _ in range(3))
        written = json.dumps({"at": value}, ensure_ascii=rng.random() < 0.5)
        server.will_call("look", written, text=text, reasoning=thought, seed=seed)

        message = (await client.complete(Request("", [HI]), Progress(shown.append))).message
        assert message.content == "".join(shown) == fix_surrogates(text), seed
        arguments = msgspec.json.decode(message.tool_calls[0].function.arguments)
        assert arguments == {"at": fix_surrogates(value)}, seed
        assert msgspec.json.encode(fix_surrogates(thought))[1:-1] in msgspec.json.encode(message.extras)


async def test_an_answer_of_one_document_is_read_despite_half_a_character(http):
    async with MockModel() as server:
        server.will(Step(raw=rb'{"text": "cut \ud83d"}'))
        transport = Transport(
            Endpoint("custom", "m", server.base_url, server.api_key), http, "chat/completions"
        )
        body = msgspec.json.encode({"model": "m", "stream": True, "messages": [HI]})
        assert await transport.fetch(body, dict) == {"text": "cut \ufffd"}
