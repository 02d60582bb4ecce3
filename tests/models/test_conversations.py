"""A real gateway between the fake adapter and a model that misbehaves."""

import json

import pytest

from hermes_gateway.agent.history import UNANSWERED
from hermes_gateway.testing.model import MockModel

pytestmark = pytest.mark.slow


async def test_half_a_call_and_a_blank_answer_leave_no_trace(gateway, model):
    gateway.configure(agent={"api_max_retries": 0})
    await gateway.start()
    model.will_call("write_file", {"path": "half.txt", "content": "x" * 200}, breaks="cut")
    assert "could not answer" in await gateway.say("write it")
    model.will_say(None)
    assert "no answer" in await gateway.say("anything?")

    assert await gateway.say("hello") == "echo: hello"
    answers = [each for each in model.requests[-1].messages if each["role"] != "user"]
    assert answers == [{"role": "assistant", "content": UNANSWERED.content}] * 2
    assert not (gateway.workspace / "half.txt").exists()
    assert not model.refused


@pytest.mark.parametrize("api_mode", ["chat_completions", "anthropic_messages", "codex_responses"])
async def test_reasoning_is_hidden_and_goes_back_after_a_restart(gateway, api_mode):
    async with MockModel(api_mode) as model:
        gateway.use(model)
        gateway.write("workspace/note.txt", "buy milk")
        await gateway.start()
        model.will_call("read_file", {"path": "note.txt"}, reasoning="private musing")
        model.will_say("Milk.")
        shown = await gateway.say("what do I need?")
        assert shown.endswith("Milk.") and "musing" not in shown

        await gateway.stop()
        await gateway.start()
        assert await gateway.say("thanks") == "echo: thanks"
        assert "private musing" in json.dumps(model.requests[-1].body)
        assert not model.refused


async def test_what_overflows_is_cut_and_a_reset_carries_nothing_over(gateway, model):
    gateway.write("workspace/big.txt", "a line of the big file\n" * 1500)
    model.context_limit = 6000
    await gateway.start()
    model.will_call_all(*[("read_file", {"path": "big.txt"})] * 3)
    model.will_say("All alike.")
    assert (await gateway.say("compare them")).endswith("All alike.")
    results = model.requests[-1].tool_results
    assert len(results) == 3 and all("cut to fit" in result for result in results)

    model.context_limit = 1
    assert "/new" in await gateway.say("and now?")
    model.context_limit = 6000
    await gateway.say("/new")
    asked = len(model.requests)
    assert await gateway.say("hello") == "echo: hello"
    assert [seen.messages for seen in model.requests[asked:]] == [[{"role": "user", "content": "hello"}]]
    assert not model.refused


async def test_huge_arguments_are_cut_and_a_truncated_answer_says_so(gateway, model):
    model.context_limit = 6000
    await gateway.start()
    model.will_call("write_file", {"path": "big.txt", "content": "line\n" * 8000})
    assert (await gateway.say("write")).endswith("echo: write")
    assert (gateway.workspace / "big.txt").read_text() == "line\n" * 8000
    model.will_say("It stops in the mid", truncated=True)
    assert "cut off" in await gateway.say("go on")
    assert not model.refused
