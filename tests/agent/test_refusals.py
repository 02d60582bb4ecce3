"""A real gateway, and model servers that refuse a conversation or only seem to."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from hermes_gateway.testing import strict_rules
from hermes_gateway.testing.model import MockModel, Step

pytestmark = pytest.mark.slow

FILTER = strict_rules.content_filter("TOUCHY")


async def asked_for(gateway, model, text, **sender):
    """What the chat was shown, and the requests that it took, but for the client's probes of its tools."""
    before = len(model.requests)
    shown = await gateway.say(text, **sender)
    return shown, [seen for seen in model.requests[before:] if seen.user_text != "Say OK."]


async def restart_after_the_wait(gateway):
    await gateway.stop()
    with closing(sqlite3.connect(gateway.home / "gateway.db")) as database, database:
        database.execute(
            "UPDATE sessions SET adaptation = CAST(json_set(CAST(adaptation AS TEXT), '$.due_at', 1) AS BLOB)"
        )
    await gateway.start()


async def test_only_the_refused_result_is_left_out_and_only_while_it_is_refused(gateway, model):
    gateway.write("workspace/news.txt", "TOUCHY")
    gateway.write("workspace/list.txt", "buy milk")
    model.rules = [FILTER]
    await gateway.start()
    model.will_call("read_file", {"path": "list.txt"})
    await gateway.say("my list")
    model.will_call("read_file", {"path": "news.txt"})
    shown = await gateway.say("the news")
    assert "without 1 tool result. Nothing was deleted." in shown and "Content Exists Risk" in shown
    assert shown.endswith("echo: the news")

    await gateway.stop()
    await gateway.start()
    shown, (request,) = await asked_for(gateway, model, "thanks")
    assert (
        shown == "echo: thanks" and "buy milk" in str(request.messages) and request.system and request.tools
    )
    assert "TOUCHY" in (await gateway.cli("sessions", "export")).out

    await restart_after_the_wait(gateway)
    shown, (whole, reduced) = await asked_for(gateway, model, "still")
    assert shown == "echo: still" and FILTER.refuses(whole) and not FILTER.refuses(reduced)
    assert len((await asked_for(gateway, model, "again"))[1]) == 1

    _, (whole, reduced) = await asked_for(gateway, model, "/compress")
    assert FILTER.refuses(whole) and not FILTER.refuses(reduced) and "running summary" in reduced.system


async def test_a_refused_message_fails_alone_and_another_model_sees_it(gateway, model):
    model.rules = [FILTER]
    await gateway.start()
    await gateway.say("I am Ada")
    shown, requests = await asked_for(gateway, model, "what is TOUCHY?")
    assert shown.startswith("The model could not answer") and "Content Exists Risk" in shown
    assert len(requests) == 2
    assert "without 1 earlier message." in await gateway.say("never mind")

    model.rules = []
    await gateway.say("/model other")
    shown, (request,) = await asked_for(gateway, model, "and you?")
    assert shown == "echo: and you?" and FILTER.refuses(request) and "I am Ada" in str(request.messages)


async def test_failures_that_are_not_about_the_conversation_cost_it_nothing(gateway, model):
    gateway.configure(agent={"api_max_retries": 0})
    model.rules = [strict_rules.ROLES_ALTERNATE]
    await gateway.start()
    model.will_call("read_file", {"path": "none.txt"}, reasoning="hmm")
    await gateway.say("first")
    start = model.requests[-1].body
    for status, times in [(401, 1), (429, 1), (503, 1), (400, 1), (500, 1), (400, 2), (404, 2), (500, 2)]:
        model.will_fail(status, times=times)
        shown, requests = await asked_for(gateway, model, "now?")
        is_cured = status in (400, 500) and times == 1
        assert shown == "echo: now?" if is_cured else f"status {status}" in shown
        assert len(requests) == (3 if is_cured else times)
        shown, (request,) = await asked_for(gateway, model, "next")
        assert shown == "echo: next" and request.body["tools"] == start["tools"]
        assert request.body["messages"][: len(start["messages"])] == start["messages"]

    model.rules = [strict_rules.tokens_per_minute(1).reworded(429, "Request too large.")]
    assert "Request too large" in await gateway.say("now?")
    model.rules = []
    _, (request,) = await asked_for(gateway, model, "next")
    assert request.body["messages"][: len(start["messages"])] == start["messages"]

    # The server breaks down just after it has taken the smallest request.
    model.will(Step("No.", status=400), Step("Small."))
    model.respond = lambda seen: Step("No.", status=400)
    assert (await gateway.say("now?")).endswith("Small.")
    model.respond = None
    _, (request,) = await asked_for(gateway, model, "next")
    assert request.tools and request.body["messages"][: len(start["messages"])] == start["messages"]


async def test_a_model_without_tools_keeps_the_conversation_and_a_job_reports_it(gateway, model):
    gateway.write("workspace/list.txt", "buy milk")
    await gateway.start()
    model.will_call("read_file", {"path": "list.txt"})
    await gateway.say("my list")
    model.rules = [strict_rules.NO_TOOLS, strict_rules.NO_CALLS_IN_HISTORY]
    assert "answering without my tools. Nothing" in await gateway.say("hello")
    shown, (request,) = await asked_for(gateway, model, "again")
    assert shown == "echo: again" and "buy milk" in str(request.messages) and "no tools" in request.system
    assert "without my tools" in (await gateway.cli("chat", "-Q", "hello")).err

    # Another conversation needs no search, but loses its tools only once it has been refused itself.
    shown, (refused, request) = await asked_for(gateway, model, "hello", chat="team")
    assert "without my tools" in shown and refused.tools and not request.tools

    model.rules = []
    await restart_after_the_wait(gateway)
    _, (request,) = await asked_for(gateway, model, "upgraded")
    assert request.tools and "tool" in [each["role"] for each in request.messages]


async def test_each_kind_of_refusal_costs_only_what_it_must(gateway, model):
    people = ["reasoning", "ids", "system", "rate", "window", "filter", "hook"]
    gateway.configure(platforms={"fake": {"enabled": True, "allow_from": people}})
    gateway.add_hook(
        "noting",
        ["pre_llm_call"],
        "def handle(event, context):\n    return 'TOUCHY' if context['user_message'] == 'noted' else None",
    )
    await gateway.start()

    for user, rule in zip(
        people,
        (strict_rules.NO_OLD_REASONING, strict_rules.SHORT_CALL_IDS, strict_rules.NO_SYSTEM_ROLE),
        strict=False,
    ):
        model.rules = []
        model.will_call("read_file", {"path": "none.txt"})
        model.will_say("Gone.", reasoning="hmm")
        await gateway.say("look", user=user)
        model.rules = [rule]
        assert await gateway.say("hello", user=user) == "echo: hello"
        _, (request,) = await asked_for(gateway, model, "again", user=user)
        assert request.tools and "Gone." in str(request.messages) and "You are Hermes" in str(request.body)
    await gateway.say("/compress", user="system")
    assert re.search(r"user: hello \[said on \d{4}-\d\d-\d\d\]", model.requests[-1].user_text)
    assert not rule.refuses(model.requests[-1])

    model.rules = [FILTER]
    assert "without what hooks and memory added" in await gateway.say("noted", user="hook")

    model.rules = []
    held_back = {"choices": [{"delta": {}, "finish_reason": "content_filter"}]}
    step = Step(raw=f"data: {json.dumps(held_back)}\n\ndata: [DONE]\n\n".encode())
    model.respond = lambda seen: step if FILTER.refuses(seen) else "Fine."
    assert "content filter" in await gateway.say("TOUCHY", user="filter")
    assert (await gateway.say("hello", user="filter")).endswith("Fine.")

    too_large = strict_rules.tokens_per_minute(5000)
    for user, rule in (("window", too_large.reworded(400, "Nope.")), ("rate", too_large)):
        model.rules = [rule]
        for number in range(12):
            shown, requests = await asked_for(gateway, model, f"turn{number} " + "long " * 300, user=user)
            assert shown.endswith("Fine.") and "my tools" not in shown
            if rule is too_large:
                assert shown == "Fine." and sum(map(rule.refuses, requests)) <= 2
        _, (*_, request) = await asked_for(gateway, model, "last", user=user)
        assert request.tools and "turn11" in str(request.messages) and not rule.refuses(request)


async def test_a_fallback_answers_in_full_or_adapts_only_while_it_stands_in(gateway, model):
    async with MockModel() as spare:
        gateway.configure(
            agent={"api_max_retries": 0}, fallback_providers=[spare.config()["model"] | {"model": "spare"}]
        )
        await gateway.start()
        # What the fallback wrote is acceptable to a strict main model at once.
        model.rules = [strict_rules.SHORT_CALL_IDS]
        model.will_fail(400)
        spare.will_call("read_file", {"path": "none.txt"})
        assert await gateway.say("look") == "echo: look" and len(spare.requests) == 1
        await gateway.say("long " * 2000)

        model.respond = lambda seen: Step("Down.", status=503)
        spare.rules, spare.context_limit = [strict_rules.NO_TOOLS], 1500
        shown = await gateway.say("hello")
        assert "my tools" in shown and "status 503" in shown and shown.endswith("echo: hello")

        model.respond = None
        await gateway.stop()
        await gateway.start()
        await gateway.say("back?")
        _, (request,) = await asked_for(gateway, model, "good")
        assert request.tools and "long long" in str(request.messages)


async def test_messages_that_were_left_out_for_their_size_are_in_the_summary(gateway, model):
    model.respond = lambda seen: "Fine."
    model.rules = [strict_rules.Rule(lambda seen: len(seen.messages) > 12, 400, {"error": "Nope."})]
    await gateway.start()
    shown = [await gateway.say(f"fact{number} " + "long " * 100) for number in range(8)]
    assert any("earlier messages" in each for each in shown) and "fact2" not in str(model.requests[-1].body)
    _, (request,) = await asked_for(gateway, model, "/compress")
    assert "fact2" in request.user_text


async def test_a_server_that_always_refuses_its_reasoning_is_searched_once(gateway, model):
    model.respond = lambda seen: Step("Fine.", reasoning="Hmm.")
    model.rules = [strict_rules.NO_OLD_REASONING]
    await gateway.start()
    await gateway.say("one")
    await gateway.say("two")
    shown, (_, request) = await asked_for(gateway, model, "three")
    assert shown == "Fine." and request.tools


async def test_every_request_that_is_paid_for_is_counted(gateway, model):
    model.rules = [strict_rules.NO_SYSTEM_ROLE]
    await gateway.start()
    assert await gateway.say("hello") == "echo: hello"
    await gateway.stop()
    paid = [seen for seen in model.requests if not seen.system]
    assert "Say OK." in [seen.user_text for seen in paid]
    with closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        counted = database.execute("SELECT sum(model_calls), sum(prompt_tokens) FROM usage").fetchone()
    assert counted == (len(paid), sum(seen.tokens for seen in paid))
