"""Ways of using the model other than a plain answer, which the daily caps must cover too."""

import asyncio
import json

import pytest

from hermes_gateway.testing.waiting import until


async def spent(gateway):
    rows = json.loads((await gateway.cli("usage", "--json")).out)
    return {row["account"]: row["model_calls"] for row in rows}


async def test_a_plugins_calls_count_and_only_a_filters_pass_the_cap(gateway, model):
    source = """
        def register(ctx):
            def ask(text):
                return ctx.llm.complete([{"role": "user", "content": text}]).text

            def check(text, **_):
                return ask(text) if text == "check me" else None

            ctx.register_command("ask", ask)
            ctx.register_hook("message:inbound", check)
    """
    gateway.write("plugins/asker/plugin.yaml", "name: asker")
    gateway.write("plugins/asker/__init__.py", source)
    gateway.configure(plugins={"enabled": ["asker"]}, limits={"daily_tokens_per_user": 1})
    await gateway.start()
    assert await gateway.say("/ask one") == "echo: one"
    assert "daily limit" in await gateway.say("/ask two")
    assert "daily limit" in await gateway.say("check me")
    assert [request.user_text for request in model.requests] == ["one", "check me"]
    assert await spent(gateway) == {"fake:owner": 2}


@pytest.mark.slow
async def test_stopped_calls_and_jobs_use_up_their_persons_allowance(gateway, telegram, model):
    gateway.configure(limits={"daily_tokens_per_user": 1})
    await gateway.start()
    model.will_say("Nearly all of a long answer", pause=asyncio.Event())
    await telegram.say("write at length")
    await model.asked()
    assert await telegram.ask("/stop") == "Stopped."
    assert "daily limit" in await telegram.ask("again")

    def job(name, user):
        origin = {"platform": "telegram", "chat_id": user, "user_id": user}
        return {"id": name, "prompt": name, "schedule": "every 1d", "deliver": "origin", "origin": origin}

    jobs = [job("refused", telegram.owner), job("paid", telegram.friend)]
    gateway.write("cron/jobs.json", json.dumps({"jobs": jobs}))
    for each in jobs:
        assert (await gateway.cli("cron", "run", each["id"])).code == 0
    assert "daily limit" in (await telegram.next_message()).text
    await until(lambda: telegram.texts(telegram.friend), "the report")
    await telegram.next_message(telegram.friend)
    assert "daily limit" in await telegram.ask("hello", user=telegram.friend)
    assert len(model.requests) == 2
    assert await spent(gateway) == {f"telegram:{user}": 1 for user in (telegram.owner, telegram.friend)}
