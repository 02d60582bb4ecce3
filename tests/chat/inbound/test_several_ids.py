"""Whatever names a person, a chat or a thread by one of its ids holds under the others."""

import pytest

from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow

THREAD = "600000000000000001"
JOB = {"action": "create", "schedule": "every 1d", "prompt": "Feed Bo", "name": "bo"}
BLOCK = "def handle(name, context):\n    return {'action': 'block', 'message': 'guarded'}\n"
NOTE = {"action": "add", "target": "memory", "content": "We meet on Fridays"}


def platform(kind):
    async def fixture(gateway, model):
        async with kind(rate_limits=False) as mock:
            gateway.use(mock)
            yield mock

    return pytest.fixture(fixture)


feishu, dingtalk, discord = platform(MockFeishu), platform(MockDingTalk), platform(MockDiscord)


def shout(gateway, **when):
    source = "def handle(name, context):\n    return context['text'].upper()\n"
    gateway.add_hook("shout", ["message:outbound"], source, when=when)


async def expect_each_kind_of_hook(gateway, model, mock, when, **where):
    """A guard sees the message's own source, a filter the reply's, and a durable hook the logged one."""
    gateway.add_hook("guard", ["pre_tool_call"], BLOCK, when=when)
    audit = "def handle(name, context):\n    print('audited')\n"
    gateway.add_hook("audit", ["agent:start"], audit, when=when, durable=True)
    shout(gateway, **when)
    model.will_call("write_file", {"path": "made", "content": "x"})
    model.will_say("done")
    await gateway.start()
    await mock.say("go", **where)
    await until(lambda: any(it.text.lower() == "done" for it in mock.shown))
    assert "DONE" in [it.text for it in mock.shown]
    assert "guarded" in str(model.requests[-1].tool_results)
    await gateway.logged("audited")


def union_id(open_id):
    return open_id.replace("ou_", "on_")


def sender_id(staff_id):
    return f"$:LWCP_v1:${staff_id}"


async def test_when_names_a_person_by_their_union_id(gateway, model, feishu):
    await expect_each_kind_of_hook(gateway, model, feishu, {"user": union_id(feishu.owner)})


async def test_when_names_a_person_by_their_sender_id(gateway, model, dingtalk):
    await expect_each_kind_of_hook(gateway, model, dingtalk, {"user": sender_id(dingtalk.owner)})


async def test_when_names_a_thread(gateway, model, discord):
    discord.server.add_thread(THREAD, discord.group, "t", discord.owner)
    await expect_each_kind_of_hook(gateway, model, discord, {"chat": THREAD}, chat=THREAD, mention=True)


async def test_when_names_a_topic(gateway, model, telegram):
    when, where = {"chat": f"{telegram.forum}:77"}, {"chat": telegram.forum, "mention": True}
    await expect_each_kind_of_hook(gateway, model, telegram, when, thread="77", **where)
    await telegram.say("another", thread="78", **where)
    await until(lambda: any(it.text.endswith("another") for it in telegram.shown))


async def test_a_glob_for_private_chats_fits_no_topic(gateway, telegram):
    shout(gateway, chat="[0-9]*")
    await gateway.start()
    assert await telegram.ask("hi") == "ECHO: HI"
    await telegram.say("hi", chat=telegram.forum, thread="77", mention=True)
    assert (await telegram.next_message(telegram.forum)).text.endswith("hi")


async def test_a_list_names_a_topic_together_with_its_chat(gateway, telegram, waiting):
    gateway.set_env(TELEGRAM_GROUP_ALLOWED_CHATS=f"77,{telegram.forum}:78")
    await gateway.start()
    for topic in ("77", "78"):
        await telegram.say(topic, chat=telegram.forum, thread=topic, mention=True, user=telegram.stranger)
    await telegram.next_message(telegram.forum)
    await waiting()
    assert [it.text[-2:] for it in telegram.shown] == ["78"]


@pytest.mark.parametrize("place", [THREAD, f"{THREAD}:{THREAD}"])
async def test_a_thread_that_is_named_like_a_chat_belongs_to_its_channel(gateway, model, discord, place):
    discord.server.add_thread(THREAD, discord.group, "t", discord.owner)
    shout(gateway, chat=discord.group)
    await gateway.start()
    await gateway.cli(
        "cron", "create", "every 1d", "Feed Bo", "--name", "bo", "--deliver", f"discord:{place}"
    )
    await gateway.cli("cron", "run", "bo")
    await until(lambda: discord.shown)
    assert "FEED BO" in discord.shown[0].text
    await discord.say("why is that?", chat=THREAD, mention=True)
    assert 'The scheduled job "bo"' in str((await model.asked(2)).messages)


async def test_only_a_hook_for_some_chats_makes_a_message_wait_for_a_look_up(gateway, discord):
    await gateway.start()
    await discord.ask("hello")
    discord.server.channels[THREAD] = discord.server.channels[discord.group] | {"id": THREAD}
    discord.server.messages[THREAD] = {}
    discord.rest.broken.add("channel")
    await gateway.cli("send", "--to", f"discord:{THREAD}", "word " * 300)
    await until(lambda: len(discord.shown) == 2)
    shout(gateway, chat=THREAD)
    await gateway.reload()
    await gateway.cli("send", "--to", f"discord:{THREAD}", "news")
    await gateway.logged("its chat cannot be looked up")
    discord.rest.broken.clear()
    await until(lambda: discord.shown[-1].text == "NEWS")


@pytest.mark.parametrize("kind", [MockFeishu, MockDingTalk])
async def test_a_persons_id_stands_for_their_direct_chat(gateway, model, kind):
    async with kind(rate_limits=False) as mock:
        gateway.use(mock)
        gateway.set_env(**{f"{mock.name.upper()}_HOME_CHANNEL": mock.owner})
        shout(gateway, chat=mock.direct_chat(mock.owner))
        await gateway.start()
        model.will_call("cronjob", JOB | {"deliver": mock.name})
        await mock.ask("remind me")
        await gateway.stop()
        await gateway.start()
        await gateway.cli("cron", "run", "bo")
        assert "FEED BO" in (await mock.next_message()).text
        await mock.ask("why is that?")
        assert 'The scheduled job "bo"' in str(model.requests[-1].messages)


async def test_the_owner_searches_an_account_that_is_named_by_its_union_id(gateway, model, feishu, telegram):
    gateway.configure(memory={"owner": [f"feishu:{union_id(feishu.owner)}", f"telegram:{telegram.owner}"]})
    await gateway.start()
    await feishu.ask("the marmot is called Bo")
    model.will_call("session_search", {"query": "marmot"})
    await telegram.ask("what is it called?")
    assert "called Bo" in str(model.requests[-1].tool_results)


async def test_people_keep_what_is_theirs_when_a_robot_is_published(gateway, model, dingtalk):
    dingtalk.published = False
    gateway.set_env(DINGTALK_ALLOWED_USERS=f"{sender_id(dingtalk.owner)},{sender_id(dingtalk.friend)}")
    await gateway.start()
    model.will_call("memory", NOTE)
    assert "Saved to memory" in await dingtalk.ask("the marmot is called Bo")
    await dingtalk.next_message()
    await dingtalk.ask("/new")
    dingtalk.published = True
    model.will_call("session_search", {"query": "marmot"})
    await dingtalk.ask("what is it called?")
    assert NOTE["content"] in model.requests[-1].system
    assert "called Bo" in str(model.requests[-1].tool_results)
    await dingtalk.ask("and mine?", user=dingtalk.friend)
    assert NOTE["content"] not in model.requests[-1].system


async def test_a_job_runs_under_every_id_of_its_creator(gateway, model, dingtalk):
    dingtalk.published = False
    gateway.set_env(DINGTALK_ALLOWED_USERS=sender_id(dingtalk.owner))
    gateway.add_hook("guard", ["pre_tool_call"], BLOCK, when={"user": dingtalk.owner, "tool": "write_file"})
    await gateway.start()
    model.will_call("cronjob", JOB)
    await dingtalk.ask("remind me")
    dingtalk.published = True
    await dingtalk.ask("hello")
    gateway.set_env(DINGTALK_ALLOWED_USERS=dingtalk.owner)
    await gateway.reload()
    model.will_call("write_file", {"path": "made", "content": "x"})
    await gateway.cli("cron", "run", "bo")
    await dingtalk.next_message()
    assert "guarded" in str(model.requests[-1].tool_results)


async def test_a_staff_number_that_passes_to_somebody_else_takes_no_memory_along(gateway, model, feishu):
    ids_of = feishu._ids
    feishu._ids = lambda user: ids_of(user) | {"user_id": "emp042"}
    await gateway.start()
    model.will_call("memory", NOTE)
    assert "Saved to memory" in await feishu.ask("remember")
    await feishu.next_message()
    for user, is_theirs in ((feishu.friend, False), (feishu.owner, True)):
        await feishu.ask("/new", user=user)
        await feishu.ask("hello", user=user)
        assert (NOTE["content"] in model.requests[-1].system) == is_theirs
