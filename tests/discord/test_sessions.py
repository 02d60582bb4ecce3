import asyncio
import random
import time

import pytest

from hermes_gateway.platforms.discord import connection
from hermes_gateway.platforms.errors import Misconfigured, Throttled
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.discord.server import GUILD
from hermes_gateway.testing.waiting import until


async def test_a_restart_resumes_and_hears_even_a_strangers_first_message(bot, discord):
    await bot.start()
    await bot.stop()
    await discord.say("anyone there?", user=discord.stranger)
    await bot.start()
    assert await bot.texts(1) == ["anyone there?"]
    assert (discord.socket.identifies, discord.socket.resumes) == (1, 1)


async def test_after_long_downtime_every_chat_is_caught_up_in_order(bot, discord):
    server = discord.server
    server.post(discord.group, discord.owner, "before the first start", age=5)
    server.roles[discord.friend] = ["77"]
    await bot.start()
    await discord.say("paired", user=discord.stranger)
    await bot.received(1)
    await bot.stop()
    discord.socket.expire_sessions()

    server.add_channel("501", "new")
    server.add_channel("502", "private")
    server.hidden.add("502")
    server.add_thread("600", "501", "new too", discord.owner)
    await discord.say("unseen", chat="502")
    await discord.say("paired again", user=discord.stranger)
    await discord.say("first in a channel", chat="501", user=discord.friend)
    await discord.say("first in a thread", chat="600")
    for number in range(230):
        await discord.say(str(number), chat=discord.group)
    bot.launch(allowed_roles=frozenset({"77"}), allowed_users=frozenset({"100000000000000109", "42", "*"}))
    await discord.say("first in a direct chat", user="100000000000000109")
    await until(lambda: discord.socket.connected)
    await discord.say("live", chat=discord.group)

    messages = {message.text: message.source for message in await bot.received(236)}
    in_general = [text for text, source in messages.items() if source.chat_id == discord.group]
    assert in_general == [*map(str, range(230)), "live"]
    assert messages["first in a channel"].roles == ("77",)
    assert messages["first in a thread"].address.thread_id == "600"
    assert messages["first in a direct chat"].chat_type == messages["paired again"].chat_type == "dm"


async def test_catch_up_reaches_back_neither_before_joining_nor_past_its_limit(bot, discord):
    await bot.start()
    await bot.stop()
    discord.socket.expire_sessions()
    await discord.say("before the bot joined", chat=discord.group)
    discord.server.joined_at = time.time() + 0.002
    await until(lambda: time.time() > discord.server.joined_at + 0.002)
    await discord.say("after", chat=discord.group)
    await bot.start()
    assert await bot.texts(1) == ["after"]

    await bot.stop()
    discord.socket.expire_sessions()
    await discord.say("too old", chat=discord.group)
    await bot.start({"catch_up_hours": 0})
    await discord.say("live", chat=discord.group)
    assert await bot.texts(2) == ["after", "live"]


@pytest.mark.parametrize("session_survives", [True, False])
async def test_the_position_never_passes_a_message_that_was_not_stored(bot, discord, session_survives):
    await bot.start()
    bot.disk_works.clear()
    await discord.say("not stored", user=discord.stranger)
    await until(lambda: bot.offered)
    await bot.stop()
    bot.disk_works.set()
    if not session_survives:
        discord.socket.expire_sessions()
    await bot.start()
    assert await bot.texts(1) == ["not stored"]


async def test_a_message_from_a_server_that_is_still_unavailable_hides_no_history(bot, discord):
    server = discord.server
    await bot.start()
    discord.socket.dispatch("GUILD_DELETE", {"id": GUILD, "unavailable": True})
    server.hidden.add(discord.group)
    await discord.say("during the outage", chat=discord.group)
    server.hidden.clear()
    await discord.say("early", chat=discord.group)
    discord.socket.dispatch("GUILD_CREATE", {"id": GUILD, "channels": server.guild_channels(), "threads": []})
    assert await bot.texts(2) == ["early", "during the outage"]


@pytest.mark.parametrize("ticks", range(12))
async def test_a_stop_is_obeyed_at_any_point_of_losing_the_socket(bot, discord, ticks):
    await bot.start()
    await discord.drop_connections()
    for _ in range(ticks):
        await asyncio.sleep(0)
    bot.listening.cancel()
    await until(bot.listening.cancelled, "the adapter to stop")


async def test_history_that_fails_is_read_later_without_another_identify(bot, discord):
    await bot.start()
    await bot.stop()
    discord.socket.expire_sessions()
    await discord.say("missed")
    discord.rest.broken.add("history")
    bot.launch()
    await until(lambda: len(bot.errors) >= 2)
    await discord.say("newer")
    discord.rest.broken.clear()
    assert await bot.texts(2) == ["missed", "newer"]
    assert discord.socket.identifies == 2


async def test_a_command_is_acknowledged_while_history_is_being_read(bot, discord):
    await bot.start()
    await until(lambda: discord.rest.commands)
    await bot.stop()
    discord.socket.expire_sessions()
    for number in range(101):
        await discord.say(str(number), chat=discord.group)
    # The second page of history has to wait an hour.
    discord.rest.bucket, discord.rest.window = 1, 3600
    discord.rest._windows.clear()
    bot.launch()
    await bot.received(100)
    assert (await discord.command("new"))["type"] == 4


async def test_a_socket_that_stops_acknowledging_is_left_even_while_events_flow(bot, discord):
    await bot.start()
    # Only once there is a session: a stall of one beat before READY would cost another identify.
    discord.socket.heartbeat_interval = 0.2
    discord.socket.tell({"op": 7})
    await until(lambda: discord.socket.resumes)
    discord.socket.stop_acknowledging()

    async def left():
        await discord.say("chatter", chat=discord.group)
        return bot.errors

    await until(left)
    await until(lambda: discord.socket.resumes > 1)
    assert discord.socket.identifies == 1


@pytest.mark.parametrize(
    ("ending", "identifies"),
    [
        ({"op": 7}, 1),
        ({"op": 9, "d": True}, 1),
        (4000, 1),
        (1000, 1),
        ({"op": 9, "d": False}, 2),
        (4007, 2),
        (4009, 2),
    ],
)
async def test_each_ending_leads_to_a_resume_or_a_new_session(bot, discord, ending, identifies):
    discord.socket.identify_gap = 0
    await bot.start()
    discord.socket.tell(ending)
    await discord.say("meanwhile")
    assert await bot.texts(1) == ["meanwhile"]
    assert discord.socket.identifies == identifies


@pytest.mark.parametrize(
    ("code", "cure"), [(4004, "DISCORD_BOT_TOKEN"), (4011, "servers"), (4013, "Upgrade")]
)
async def test_a_fatal_close_names_its_cure(bot, discord, code, cure):
    await bot.start()
    discord.socket.tell(code)
    await bot.listening
    assert isinstance(bot.errors[-1], Misconfigured)
    assert cure in str(bot.errors[-1])


async def test_without_the_content_intent_mentions_still_work(bot, discord):
    discord.socket.content_allowed = False
    await bot.start({"message_content": "false"})
    await discord.say("unreadable", chat=discord.group)
    await discord.say("readable", chat=discord.group, mention=True)
    assert await bot.texts(1) == ["readable"]


async def test_a_crash_loop_runs_out_of_its_own_identifies_long_before_discords(bot, discord):
    discord.rest.bucket = discord.rest.per_second = 10**6
    for _ in range(20):
        await bot.start()
        await bot.stop()
        discord.socket.expire_sessions()
    bot.launch()
    await until(lambda: len(bot.errors) >= 3)
    assert "20 new sessions within an hour" in str(bot.errors[-1])
    assert discord.socket.identifies == 20


async def test_the_last_identifies_of_the_day_are_left_alone(bot, discord):
    discord.socket.identifies = 990
    bot.launch()
    await until(lambda: bot.errors)
    assert "only 10 more sessions" in str(bot.errors[0])
    assert discord.socket.attempts == 0


async def test_a_resume_that_never_connects_gives_way_to_a_new_session(bot, discord):
    discord.socket.identify_gap, discord.rest.bucket = 0, 10**6
    bot.limits = connection.ConnectionLimits(resume_seconds=0.05)
    await bot.start()
    discord.socket.refusing = True
    await discord.drop_connections()
    await until(lambda: discord.rest.requests["gateway_bot"] > 1)
    await discord.say("meanwhile")
    discord.socket.refusing = False
    assert await bot.texts(1) == ["meanwhile"]
    assert (discord.socket.identifies, discord.socket.resumes) == (2, 0)


async def test_everything_goes_through_the_proxy(bot, discord):
    # The mock answers requests for any host, so it can play a proxy whose links name the other one.
    async with MockDiscord() as bypassed:
        proxy, discord.server.url = discord.server.url, bypassed.server.url
        await bot.start({"proxy": proxy})
        await discord.say("", files={"a.txt": b"text"})
        (message,) = await bot.received(1)
        assert await bot.adapter.download(message.attachments[0], 10) == b"text"
        assert (bypassed.socket.attempts, bypassed.rest.requests.total()) == (0, 0)


async def test_an_identify_that_came_too_soon_waits(bot, discord):
    discord.socket.identify_gap = 600
    await bot.start()
    discord.socket.tell(4009)
    await until(lambda: bot.errors)
    assert isinstance(bot.errors[0], Throttled)


@pytest.mark.parametrize("seed", range(4))
async def test_any_mix_of_cuts_restarts_and_lost_sessions_keeps_every_chat_whole_and_in_order(
    bot, discord, seed
):
    chance, said = random.Random(seed), {}
    discord.rest.bucket = discord.rest.per_second = 10**6
    discord.socket.identify_gap = 0
    await bot.start()
    for number in range(60):
        chat = chance.choice([discord.direct_chat(discord.friend), discord.group, str(500 + number // 10)])
        await discord.say(str(number), user=discord.friend, chat=chat)
        said.setdefault(chat, []).append(str(number))
        await asyncio.sleep(chance.choice([0, 0, 0.002, 0.02]))
        if (roll := chance.random()) < 0.1:
            await discord.drop_connections()
        elif roll < 0.17:
            discord.socket.expire_sessions()
        elif roll < 0.3:
            # As in a crash, what the adapter saves on its way out is lost.
            memory = dict(bot.memory)
            await bot.stop()
            bot.memory = memory
            bot.launch()
    messages = await bot.received(60)
    assert {chat: [m.text for m in messages if m.source.chat_id == chat] for chat in said} == said
