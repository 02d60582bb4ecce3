from hermes_gateway.testing.model.script import Step


async def test_a_turn_that_is_stopped_while_it_waits_never_reaches_the_model(gateway, telegram, model):
    gateway.configure(gateway={"max_concurrent_turns": 1})
    model.gate.clear()
    await gateway.start()
    await telegram.say("first")
    await model.asked(1)
    await telegram.say("never mind", user=telegram.friend)
    assert await telegram.ask("/stop", user=telegram.friend) == "Stopped."
    model.gate.set()
    assert (await telegram.next_message()).text == "echo: first"
    assert await telegram.ask("last", user=telegram.friend) == "echo: last"
    assert [request.user_text for request in model.requests] == ["first", "last"]


async def test_token_counts_that_cannot_be_true_cost_no_answer(gateway, telegram, model):
    await gateway.start()
    for count in (2**63, -5):
        choice = b'"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]'
        model.will(Step(raw=b'data: {%s, "usage": {"prompt_tokens": %d}}\n\n' % (choice, count)))
        assert await telegram.ask("hello") == "Hi."
    await gateway.logged("tokens_in=0")
    assert "tokens_in=-5" not in gateway.log
