"""Outages, bad keys, empty credit and rate limits are not refusals, and cost a conversation nothing."""

import json

import pytest

from hermes_gateway.testing import strict_rules
from hermes_gateway.testing.model import MockModel, Step

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def without_retries(gateway):
    gateway.configure(agent={"api_max_retries": 0})


def is_whole(seen):
    return bool(seen.tools) and "I am Ada" in json.dumps(seen.body)


async def test_a_rate_limit_is_no_refusal_although_a_fallback_is_broken(gateway, model):
    async with MockModel() as spare:
        gateway.configure(fallback_providers=[spare.config()["model"] | {"model": "retired"}])
        spare.respond = lambda seen: Step("No such model.", status=404)
        await gateway.start()
        await gateway.say("I am Ada")
        # What is left of this minute's tokens is enough for a small request.
        model.respond = lambda seen: Step("Slow down.", status=429) if seen.tools else None
        shown = await gateway.say("hello")
        assert shown.startswith("The model could not answer") and "Slow down" in shown
        assert len(model.requests) == 2
        model.respond = None
        assert await gateway.say("and now?") == "echo: and now?" and is_whole(model.requests[-1])


async def test_a_server_that_fails_now_and_then_gets_the_whole_conversation(gateway, model):
    await gateway.start()
    await gateway.say("I am Ada")
    failure = Step("Internal error.", status=500)
    model.will(failure, Step("Small."), failure)
    assert await gateway.say("hello") == "echo: hello" and is_whole(model.requests[-1])

    # By bad luck it looks just like a server without tools, for as long as one message takes.
    model.respond = lambda seen: failure if seen.tools else None
    assert "my tools" in await gateway.say("unlucky")
    model.respond = None
    assert await gateway.say("and now?") == "echo: and now?" and is_whole(model.requests[-1])


async def test_an_outage_does_not_undo_what_was_found_out(gateway, model):
    model.rules = [strict_rules.content_filter("TOUCHY")]
    await gateway.start()
    for text in ("I am Ada", "TOUCHY", "never mind", "one", "two"):
        await gateway.say(text)
    await gateway.say("/model other")
    model.respond = lambda seen: Step("Internal error.", status=500)
    assert "Internal error" in await gateway.say("hello")
    model.respond = None
    assert await gateway.say("and now?") == "echo: and now?" and is_whole(model.requests[-1])


async def test_an_outage_drops_no_turns_that_were_due_to_be_summarised(gateway, model):
    gateway.configure(model={"context_length": 20_000})
    model.respond = lambda seen: "Fine."
    await gateway.start()
    for number in range(6):
        await gateway.say(f"fact{number} " + "long " * 900)
    model.respond = lambda seen: Step("Down.", status=503)
    before = len(model.requests)
    assert "Down" in await gateway.say("long " * 900)
    assert "running summary" in model.requests[before].system

    model.respond = lambda seen: "Fine."
    before = len(model.requests)
    await gateway.say("and now?")
    read = json.dumps([seen.messages for seen in model.requests[before:]])
    assert all(f"fact{number}" in read for number in range(6))
