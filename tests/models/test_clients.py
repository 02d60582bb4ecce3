"""Each client against the strict mock of its API."""

import asyncio
import json

import msgspec
import pytest

from hermes_gateway.models.base import (
    ContextOverflow,
    Extras,
    Function,
    ImageRejected,
    Message,
    ModelError,
    Progress,
    Request,
    ToolCall,
    ToolSchema,
)
from hermes_gateway.models.factory import build_model
from hermes_gateway.testing.model import MockModel, Step

HI = Message("user", "hi")
TOOLS = (ToolSchema("look", "Looks.", {"anyOf": [{"properties": {"at": {"type": "string"}}}]}),)
CHAT, ANTHROPIC, RESPONSES = "chat_completions", "anthropic_messages", "codex_responses"


def only(mode):
    return pytest.mark.parametrize("server", [mode], indirect=True)


async def step(client, history, tools=TOOLS):
    """One call. Its reply joins the history as it would come back from storage, with its results."""
    reply = await client.complete(Request("Be brief.", history, tools))
    history.append(msgspec.json.decode(msgspec.json.encode(reply.message), type=Message))
    history += [Message("tool", "seen", tool_call_id=call.id) for call in reply.message.tool_calls]
    return reply


def stream(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": finish}]
    return Step(raw="".join(f"data: {json.dumps({'choices': [one]})}\n\n" for one in choices).encode())


async def test_a_tool_round_keeps_its_reasoning_and_its_connection(server, client):
    server.will_call_all(
        ("look", {"at": "天\u2028空"}), ("look", {}), text="Looking.", reasoning="Let me see"
    )
    history, shown = [HI], []
    first = await step(client, history)
    assert [json.loads(call.function.arguments) for call in first.message.tool_calls] == [
        {"at": "天\u2028空"},
        {},
    ]
    assert (first.message.content, first.finish_reason) == ("Looking.", "tool_calls")

    second = await client.complete(Request("Be brief.", history, TOOLS), Progress(shown.append))
    before, seen = server.requests
    assert second.message.content == "".join(shown) == "echo: hi" and len(shown) == 2
    assert (second.usage.prompt_tokens, second.usage.output_tokens) == (seen.tokens, 10)
    assert (seen.system, seen.tools, seen.tool_results) == ("Be brief.", ["look"], ["seen", "seen"])
    assert "Let me see" in json.dumps(seen.body)
    assert seen.port == before.port and not server.refused


async def test_reasoning_goes_to_no_other_model(server, client, settings_of, http):
    server.will_say("Done.", reasoning="private")
    history = [HI]
    await step(client, history)
    await step(build_model(settings_of(server.config(), **server.env()), http, "other"), [*history, HI])
    assert "private" not in json.dumps(server.requests[1].body)


@pytest.mark.parametrize("how", ["cut", "end", "error"])
async def test_a_broken_stream_is_tried_again(server, client, how):
    server.will_call("look", {"at": "a long argument " * 9}, breaks=how)
    retries = []
    reply = await client.complete(Request("", [HI]), Progress(None, lambda _, count: retries.append(count)))
    assert (reply.message, retries) == (Message("assistant", "echo: hi"), [0])


async def test_a_call_cut_by_the_token_cap_is_dropped_and_a_malformed_one_spoils_nothing(server, client):
    server.will_call("look", '{"at": "ha', truncated=True)
    cut = await step(client, [HI])
    assert (cut.message.tool_calls, cut.finish_reason) == ((), "length")
    server.will_call("look", '{"at": oops')
    history = [HI]
    assert (await step(client, history)).message.tool_calls[0].function.arguments == '{"at": oops'
    assert (await step(client, history)).message.content == "echo: hi"


async def test_overflow_names_the_window(server, client):
    server.context_limit = 500
    with pytest.raises(ContextOverflow) as caught:
        await step(client, [Message("user", "word " * 1000)])
    assert (caught.value.limit, len(server.requests)) == (500, 1)


async def test_images_are_sent_and_their_rejection_is_recognised(server, client, tmp_path):
    (tmp_path / "misnamed.jpg").write_bytes(b"\x89PNG..")
    message = Message("user", "", extras=Extras((f"{tmp_path}/misnamed.jpg", f"{tmp_path}/deleted.png")))
    await step(client, [message])
    assert server.requests[0].images == ["data:image/png;base64,iVBORy4u"]
    assert "deleted.png is too old, too large or gone" in server.requests[0].user_text
    server.accepts_images = False
    with pytest.raises(ImageRejected):
        await step(client, [message])


async def test_the_mock_refuses_a_call_without_a_result(server, client):
    call = Message("assistant", None, (ToolCall("a", Function("look", "{}")),))
    with pytest.raises(ModelError, match="have no result"):
        await step(client, [HI, call, HI])


@only(CHAT)
@pytest.mark.parametrize(
    ("failure", "attempts", "says"),
    [
        (Step("Slow down.", status=429), 4, "Slow down. Try again"),
        (Step("x", status=429, code="insufficient_quota"), 1, "Add credit"),
        (Step("x", status=429, headers={"Retry-After": "3600"}), 1, "Try again"),
        (Step("x", status=429, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), 1, "Try again"),
        (Step("x", status=500, headers={"x-should-retry": "false"}), 1, "status 500"),
        (Step(f"Bad key {MockModel.api_key}", status=401), 1, "Bad key ***. Check the API key"),
        (Step("x", status=307, headers={"Location": "/v1/chat/completions"}), 1, "base_url"),
        (Step(raw=b"<html>Bad gateway</html>", status=502), 4, "status 502."),
        (Step(raw=b'[{"error": {"message": "No such model"}}]', status=404), 1, "No such model"),
        (Step(raw=b'data: {"error": {"code": 402, "message": "Broke"}}\n\n'), 1, "Broke. Add credit"),
        (Step(raw=b"data: {oops\n\n"), 4, "cannot be read"),
    ],
)
async def test_only_what_may_pass_is_retried(server, client, failure, attempts, says):
    server.respond = lambda _: failure
    with pytest.raises(ModelError) as caught:
        await step(client, [HI])
    assert says in str(caught.value)
    assert len(server.requests) == attempts


@only(CHAT)
async def test_a_silent_or_absent_server_is_given_up(server, settings_of, http):
    config = {"model": server.config()["model"] | {"idle_timeout": 0.05}, "agent": {"api_max_retries": 0}}
    client = build_model(settings_of(config, **server.env()), http)
    server.will_say("Never finished", breaks="stall")
    with pytest.raises(ModelError, match=r"model\.idle_timeout"):
        await step(client, [HI])
    await server.__aexit__()
    with pytest.raises(ModelError, match="cannot be reached"):
        await step(client, [HI])


@only(CHAT)
async def test_a_refused_parameter_is_learned_by_calls_that_overlap(server, client):
    refusal = Step("Use 'max_completion_tokens' instead.", status=400)
    server.respond = lambda seen: refusal if "max_tokens" in seen.body else None
    request = Request("", [HI], max_tokens=9)
    await asyncio.gather(client.complete(request), client.complete(request))
    count = len(server.requests)
    await client.complete(request)
    assert [seen.body["max_completion_tokens"] for seen in server.requests[count:]] == [9]


@only(CHAT)
async def test_calls_without_index_or_id_stay_apart_and_signed_reasoning_goes_back(server, client):
    signed = {"google": {"thought_signature": "s"}}
    detail = {"type": "reasoning.text", "index": 0}
    server.will(
        stream(
            *(
                {"reasoning_details": [detail | part]}
                for part in ({"text": "a"}, {"text": "b", "signature": "z"})
            ),
            {"tool_calls": [{"function": {"name": "one", "arguments": {"n": 1}}, "extra_content": signed}]},
            {"tool_calls": [{"id": "", "function": {"name": "two"}}]},
            {"tool_calls": [{"index": 0, "id": name, "function": {"name": name}} for name in ("x", "y")]},
        )
    )
    history = [HI]
    await step(client, history)
    await step(client, history)
    sent = server.requests[1].messages[1]
    assert [call["function"]["name"] for call in sent["tool_calls"]] == ["one", "two", "x", "y"]
    assert [call.get("extra_content") for call in sent["tool_calls"]] == [signed, None, None, None]
    assert sent["reasoning_details"] == [detail | {"text": "ab", "signature": "z"}]


@only(CHAT)
async def test_a_server_that_does_not_stream_is_understood(server, client):
    body = {"choices": [{"message": {"content": "<think>hm</think>\n\nYes."}, "finish_reason": "stop"}]}
    server.will(Step(raw=json.dumps(body).encode(), headers={"Content-Type": "application/json"}))
    assert (await step(client, [HI])).message.content == "Yes."


@only(ANTHROPIC)
async def test_thinking_is_sent_for_just_as_long_as_it_is_valid(server, client):
    server.respond = lambda _: Step("ok", reasoning=f"thought {len(server.requests)}")
    history = []

    async def thinking_sent(text="hi", tools=TOOLS):
        history.append(Message("user", text))
        await step(client, history, tools)
        blocks = [block for turn in server.requests[-1].body["messages"] for block in turn["content"]]
        return [int(block["thinking"][-1]) for block in blocks if "thinking" in block]

    assert [await thinking_sent(), await thinking_sent()] == [[], [1]]
    assert await thinking_sent("hi\n\nhook context") == [1, 2]
    history[-2] = HI
    assert [await thinking_sent(), await thinking_sent()] == [[], [4]]
    del history[:2]
    assert [await thinking_sent(), await thinking_sent(tools=()), await thinking_sent(tools=())] == [
        [],
        [],
        [7],
    ]
    assert not server.refused
    assert json.dumps(server.requests[-1].body).count("cache_control") == 4


@only(ANTHROPIC)
async def test_another_providers_history_and_a_temperature_are_made_acceptable(server, client):
    call = Message("assistant", " ", (ToolCall("functions.look:0", Function("look", "{}")),))
    round_ = [HI, call, Message("tool", "", tool_call_id="functions.look:0")]
    reply = await client.complete(Request("", round_ * 2, temperature=0.2))
    assert reply.message.content == "echo: hi"
    assert server.refused == ["temperature is not supported for this model"]
