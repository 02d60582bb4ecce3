"""Asking each API for a level of reasoning, against servers that take only some levels or none."""

import pytest

from hermes_gateway.models.base import Message, ModelError, Reasoning, Request, ToolSchema
from hermes_gateway.models.factory import build_model
from hermes_gateway.testing.strict_rules import Rule

FIELDS = ("reasoning_effort", "reasoning", "thinking", "output_config")
HIGH = {
    "chat_completions": {"reasoning_effort": "high"},
    "anthropic_messages": {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
    "codex_responses": {"reasoning": {"effort": "high"}},
}


def asking(effort, is_shown=False, tools=()):
    return Request("", [Message("user", "2+2?")], tools, reasoning=Reasoning(effort, is_shown))


def asked(seen):
    return {name: seen.body[name] for name in FIELDS if name in seen.body}


def refusing(is_refused, message):
    return Rule(lambda seen: is_refused(asked(seen)), 400, {"error": {"message": message}})


def only(api_mode):
    return pytest.mark.parametrize("server", [api_mode], indirect=True)


async def test_the_nearest_level_is_found_once_and_remembered(server, client):
    await client.complete(asking(""))
    assert asked(server.requests[-1]) == {}
    complaint = "Unsupported value: this effort is not supported. Supported values are: 'low', 'high'."
    server.rules = [refusing(lambda fields: "'high'" not in str(fields), complaint)]
    assert (await client.complete(asking("ultra"))).effort == "high"
    count = len(server.requests)
    await client.complete(asking("ultra"))
    assert list(map(asked, server.requests[count:])) == [HIGH[client.api_mode]]


@pytest.mark.parametrize(
    "complaint",
    ["Unrecognized request argument supplied: reasoning_effort", '"llama3" does not support thinking', "Bad"],
)
async def test_a_model_that_does_not_reason_answers_all_the_same(server, client, complaint):
    server.rules = [refusing(bool, complaint)]
    tools = (ToolSchema("look", "Look.", {"type": "object", "properties": {}}),)
    for level in ("none", "medium", "max"):
        reply = await client.complete(asking(level, is_shown=True, tools=tools))
        assert (reply.message.content, reply.effort) == ("echo: 2+2?", "")


async def test_a_refusal_for_another_reason_does_not_cost_the_level(server, client):
    server.rules = [refusing(lambda fields: True, "Your message was flagged.")]
    with pytest.raises(ModelError, match="flagged"):
        await client.complete(asking("high"))
    server.rules = []
    await client.complete(asking("high"))
    server.will_fail(400, "Expected a thinking block first.")
    assert (await client.complete(asking("high"))).effort == ""
    assert (await client.complete(asking("high"))).effort == "high"


async def test_reasoning_comes_back_only_if_it_is_to_be_shown(server, client):
    for is_shown in (False, True):
        server.will_say("Four.", reasoning="Two 🙂 and two.", seed=3)
        server.will_say("<think>Two 🙂 and two.</think>\n\nFour.")
        for _ in range(2):
            reply = await client.complete(asking("low", is_shown))
            assert reply.message.content == "Four."
            assert reply.reasoning.strip() == ("Two 🙂 and two." if is_shown else "")


@only("anthropic_messages")
async def test_an_older_claude_gets_a_budget_that_leaves_room_for_the_answer(server, client):
    complaint = "thinking: Input tag 'adaptive' found using 'type' does not match any of the expected tags"
    server.rules = [refusing(lambda fields: "adaptive" in str(fields), complaint)]
    await client.complete(asking("max"))
    assert asked(server.requests[-1]) == {"thinking": {"type": "enabled", "budget_tokens": 12_288}}
    assert server.requests[-1].body["max_tokens"] == 16_384


@only("chat_completions")
async def test_a_model_that_takes_tools_only_without_reasoning(server, client):
    complaint = "Function tools with reasoning_effort are not supported. Use /v1/responses."
    server.rules = [refusing(lambda fields: fields != {"reasoning_effort": "none"}, complaint)]
    tools = (ToolSchema("look", "Look.", {"type": "object", "properties": {}}),)
    assert (await client.complete(asking("high", tools=tools))).effort == "none"


@only("chat_completions")
async def test_openrouter_has_a_field_of_its_own(server, settings_of, http):
    config = server.config()
    config["model"]["provider"] = "openrouter"
    await build_model(settings_of(config, **server.env()), http).complete(asking("high"))
    assert asked(server.requests[-1]) == {"reasoning": {"effort": "high"}}
