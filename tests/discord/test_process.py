"""Discord through the real gateway process."""

import asyncio
import random
import re

import pytest

from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.telegram import MockTelegram
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
async def model(gateway, discord):
    async with MockModel() as mock:
        gateway.use(mock, discord)
        gateway.configure(gateway={"max_retry_delay": 0.1})
        yield mock


async def receiving(gateway):
    return (await gateway.status())["platforms"]["discord"]["receiving"]


async def test_a_server_with_roles_threads_commands_and_a_channel_named_as_target(gateway, discord, model):
    discord.server.roles[discord.stranger] = ["77"]
    discord.server.add_channel("501", "elsewhere")
    gateway.set_env(DISCORD_ALLOWED_ROLES="77", DISCORD_ALLOWED_CHANNELS=discord.group)
    await gateway.start()
    await discord.say("not to the bot", chat=discord.group)
    await discord.say("wrong channel", chat="501", mention=True)
    await discord.say("no role", chat=discord.group, mention=True, user="100000000000000109")
    asked = await discord.say("plan the trip", chat=discord.group, mention=True, user=discord.stranger)
    answer = await discord.next_message(discord.group)
    assert (answer.thread, "plan the trip" in answer.text) == (asked, True)

    await discord.say("and back", chat=asked, user=discord.stranger)
    assert (await discord.next_message(discord.group)).thread == asked
    assert "plan the trip" in str(model.requests[-1].body)
    assert len(model.requests) == 2

    await discord.command("whoami")
    assert discord.owner in (await discord.next_message()).text
    sent = await gateway.cli("send", "-t", "discord:#elsewhere", "by name")
    assert sent.code == 0, sent.err
    assert (await discord.next_message("501")).text == "by name"


async def test_a_silent_socket_is_left_and_retried_until_discord_is_back(gateway, discord, model):
    socket = discord.socket
    socket.heartbeat_interval, socket.identify_gap = 0.3, 0
    await gateway.start()
    for session_survives in (True, False):
        await discord.ask("still there?")
        socket.refusing, attempts, beats = True, socket.attempts, socket.heartbeats
        socket.stop_acknowledging()
        await until(lambda: not socket.connected, "the socket to be left")
        assert socket.heartbeats - beats <= 3
        await discord.say("meanwhile")
        await until(lambda attempts=attempts: socket.attempts > attempts, "another attempt")
        assert (await receiving(gateway))["state"] == "down"

        if not session_survives:
            socket.expire_sessions()
            # With short beats, a stall before READY would cost another identify.
            socket.heartbeat_interval = 41.25
        socket.refusing, identifies = False, socket.identifies
        assert (await discord.next_message()).text == "echo: meanwhile"
        assert socket.identifies == identifies + (not session_survives)


async def test_a_missing_intent_stops_discord_alone_and_names_the_setting(gateway, discord, model):
    discord.socket.content_allowed = False
    async with MockTelegram() as telegram:
        gateway.use(telegram)
        await gateway.start()
        await gateway.logged("Message Content Intent")
        assert await telegram.ask("hello") == "echo: hello"
        status = await receiving(gateway)
    assert status["state"] == "stopped"
    assert "Message Content Intent" in status["last_error"]
    assert discord.socket.attempts == 1


@pytest.mark.parametrize(("seed", "kills"), [(1, 3), (2, 8)])
async def test_kills_at_any_moment_lose_nothing_and_double_nothing(gateway, discord, model, seed, kills):
    chance, said = random.Random(seed), {}
    discord.rest.bucket = discord.rest.per_second = 10**6
    discord.socket.identify_gap = 0
    # Three parts, so that a kill can fall between them.
    filler = "word " * 300
    model.respond = lambda seen: "\n\n".join(
        f"{token}.{part} {filler}" for token in re.findall(r"q\d+", seen.user_text) for part in range(3)
    )
    gateway.configure(display={"busy_input_mode": "queue"})

    async def talk():
        for _ in range(chance.randint(1, 4)):
            token, user = f"q{len(said)}", chance.choice([discord.owner, discord.friend])
            chat = chance.choice([discord.direct_chat(user), discord.group, str(500 + len(said))])
            message_id = await discord.say(token, user=user, chat=chat, mention=True)
            said[token] = (chat, "" if chat == discord.direct_chat(user) else message_id)

    def answers():
        return [
            (part, message.chat, message.thread)
            for message in discord.shown
            for part in re.findall(r"q\d+\.\d", message.text)
        ]

    await gateway.start()
    await discord.ask("q")
    # Few kills fall on a send that is on the wire, so one such doubt is made certain.
    discord.fail_sends("unanswered", times=1)
    for _ in range(kills):
        await talk()
        # Counted in requests, not in seconds, so that it falls amid the work on any machine.
        requests = discord.rest.requests.total() + chance.randint(0, 12)
        for _ in range(500):
            if discord.rest.requests.total() >= requests:
                break
            await asyncio.sleep(0.001)
        await asyncio.sleep(chance.uniform(0, 0.003))
        await gateway.kill()
        if chance.random() < 0.4:
            discord.socket.expire_sessions()
        await talk()
        await gateway.start()
        if chance.random() < 0.8:
            await until(lambda: discord.socket.connected, "a session")

    expected = [(f"{token}.{part}", *place) for token, place in said.items() for part in range(3)]
    await until(lambda: set(answers()) >= set(expected), "every answer")
    assert await gateway.stop() == 0
    assert sorted(answers()) == sorted(expected)
    for place in set(said.values()):
        assert [a for a in answers() if a[1:] == place] == [e for e in expected if e[1:] == place]
