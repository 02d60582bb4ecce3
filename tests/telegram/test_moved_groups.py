"""A group that becomes a supergroup gets a new id, and is still the same chat."""

import asyncio

import pytest

from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow

OLD = "-55"


@pytest.fixture
def ask(telegram):
    async def ask(text, chat=telegram.group):
        return await telegram.ask(text, chat=chat, mention=not text.startswith("/"))

    return ask


async def move_during_a_turn(gateway, telegram, model, text):
    model.gate.clear()
    await gateway.start()
    await telegram.say(text, chat=OLD, mention=True)
    await model.asked()
    telegram.migrate(OLD, telegram.group)


async def test_stop_reaches_a_turn_from_before(gateway, telegram, model, ask):
    await move_during_a_turn(gateway, telegram, model, "a long job")
    assert await ask("/stop") == "Stopped."

    async def is_idle():
        return not (await gateway.status())["turns_running"]

    await until(is_idle)


async def test_a_question_from_before_can_be_answered(gateway, telegram, model, ask):
    model.will_call("terminal", {"command": "touch made", "outside_sandbox": True})
    await gateway.start()
    assert "Approval needed" in await ask("make it", OLD)
    telegram.migrate(OLD, telegram.group)
    await telegram.say("/approve", chat=telegram.group)
    await until((gateway.home / "workspace/made").exists)


async def test_a_kill_during_the_move_keeps_the_conversation(gateway, telegram, model, ask):
    await move_during_a_turn(gateway, telegram, model, "before")
    await telegram.say("after", chat=telegram.group, mention=True)
    await until(lambda: not telegram.updates.pending)
    await gateway.kill()
    model.gate.set()
    await gateway.start()
    await until(lambda: len(telegram.texts(telegram.group)) == 2)
    heard = [message["content"] for message in model.requests[-1].messages if message["role"] == "user"]
    assert heard == ["before", "after"]


async def test_its_memory_and_past_conversations_follow(gateway, telegram, model, ask):
    await gateway.start()
    model.will_call("memory", {"action": "add", "target": "memory", "content": "We meet on Fridays"})
    assert "Saved to memory" in await ask("the marmot is called Bo", OLD)
    await telegram.next_message(OLD)
    await ask("/new", OLD)
    telegram.migrate(OLD, telegram.group)
    model.will_call("session_search", {"query": "marmot"})
    await ask("what is it called?")
    assert "We meet on Fridays" in model.requests[-1].system
    assert "called Bo" in str(model.requests[-1].tool_results)


@pytest.mark.parametrize("is_named_by_new_id", [False, True])
async def test_hooks_for_that_chat_apply_under_both_ids(gateway, telegram, ask, is_named_by_new_id):
    when = {"chat": [telegram.group if is_named_by_new_id else OLD]}
    shout = "def handle(name, context):\n    return context['text'].upper()\n"
    gateway.add_hook("shout", ["message:outbound"], shout, when=when)
    audit = "def handle(name, context):\n    print('audited', context['message'])\n"
    gateway.add_hook("audit", ["agent:start"], audit, when=when, durable=True)
    await gateway.start()
    telegram.migrate(OLD, telegram.group)
    assert await ask("hello") == "ECHO: HELLO"
    await gateway.logged("audited hello")
    assert (await gateway.cli("send", "--to", f"telegram:{OLD}", "news")).code == 0
    assert (await telegram.next_message(telegram.group)).text == "NEWS"
    assert await telegram.ask("elsewhere") == "echo: elsewhere"


async def test_a_job_from_before_is_still_that_chats_own(gateway, telegram, model, ask):
    await gateway.start()
    model.will_call(
        "cronjob", {"action": "create", "schedule": "every 1d", "prompt": "Feed Bo", "name": "bo"}
    )
    await ask("remind us", OLD)
    telegram.migrate(OLD, telegram.group)
    await gateway.logged("A chat has a new id")
    gateway.set_env(TELEGRAM_ALLOWED_CHATS=telegram.group)
    await gateway.reload()
    assert (await gateway.cli("cron", "run", "bo")).code == 0
    assert "Feed Bo" in (await telegram.next_message(telegram.group)).text
    model.will_call("cronjob", {"action": "list"})
    await ask("which jobs?")
    assert 'The scheduled job "bo"' in str(model.requests[-1].messages)
    assert "Feed Bo" in str(model.requests[-1].tool_results)


async def test_a_move_that_is_learnt_late_leaves_the_newer_conversation(gateway, telegram, model, ask):
    gateway.configure(platforms={"telegram": {"chats": {OLD: {"prompt": "Speak French."}}}})
    await gateway.start()
    await ask("older", OLD)
    telegram.migrate(OLD, telegram.group, announce=False)
    await ask("newer")
    await gateway.cli("send", "--to", f"telegram:{OLD}", "news")
    assert (await telegram.next_message(telegram.group)).text == "news"
    await ask("still")
    assert "newer" in str(model.requests[-1].messages)
    assert model.requests[-1].system.endswith("Speak French.")


async def test_replies_keep_their_order(gateway, telegram, model):
    tried, may_send = [], asyncio.Event()

    async def before_send(chat):
        if chat != telegram.owner:
            tried.append(chat)
            await may_send.wait()

    async def both_are_waiting():
        return (await gateway.status())["outbox"]["waiting"] == 2

    telegram.before_send = before_send
    await gateway.start()
    await telegram.say("first", chat=OLD, mention=True)
    await until(lambda: tried)
    telegram.migrate(OLD, telegram.group)
    await telegram.say("second", chat=telegram.group, mention=True)
    await until(both_are_waiting)
    await telegram.ask("meanwhile")
    assert tried == [OLD]
    may_send.set()
    await until(lambda: len(telegram.texts(telegram.group)) == 2)
    assert telegram.texts(telegram.group) == ["echo: first", "echo: second"]


async def test_switching_topics_on_keeps_the_conversation(gateway, telegram, model, ask):
    await gateway.start()
    await ask("before", OLD)
    telegram.migrate(OLD, telegram.forum)
    await ask("after", telegram.forum)
    assert "before" in str(model.requests[-1].messages)
