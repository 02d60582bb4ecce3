import time

import pytest

from hermes_gateway.envelope import Address, Button, Part, Source
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.testing.discord.server import BOT, BOT_ROLE, timestamp
from hermes_gateway.testing.platform import HALF_AN_EMOJI, NOT_UTF8
from hermes_gateway.testing.waiting import until


async def test_direct_channel_and_thread_messages_say_who_wrote_where(bot, discord):
    discord.server.roles[discord.friend] = ["77"]
    discord.server.add_thread("600", discord.group, "plans", discord.friend)
    await bot.start()
    await discord.say("hello")
    await discord.say(f"ask <@{discord.owner}> too", user=discord.friend, chat=discord.group, mention=True)
    await discord.say("among ourselves", chat="600")
    await discord.say(f"<@&{BOT_ROLE}> by role", chat=discord.group)

    direct, channel, thread, by_role = await bot.received(4)
    assert direct.source == Source(
        "discord", discord.direct_chat(discord.owner), discord.owner, user_name="user101"
    )
    assert abs(direct.sent_at - time.time()) < 60
    assert (channel.text, channel.addressed, channel.source.roles) == ("ask @user101 too", True, ("77",))
    assert (channel.source.chat_type, channel.source.chat_name) == ("group", "general")
    assert (thread.source.address, thread.addressed) == (Address("discord", discord.group, "600"), False)
    assert (by_role.text, by_role.addressed) == ("by role", True)


async def test_a_reply_brings_its_quote_and_a_forward_its_text(bot, discord):
    await bot.start()
    await bot.adapter._deliver(Address("discord", discord.group), Part("Friday?"), key="k", reply_to="")
    await discord.say("yes", quote=discord.shown[0])
    forward = [{"message": {"content": "from elsewhere", "attachments": []}}]
    discord.server.post(discord.group, discord.owner, "", message_snapshots=forward)

    reply, forwarded = await bot.received(2)
    assert (reply.text, reply.quoted_text, reply.addressed) == ("yes", "Friday?", True)
    assert reply.quoted_id == discord.shown[0].message_id
    assert forwarded.text == "[Forwarded]\n> from elsewhere"


async def test_notices_previews_and_malformed_events_are_no_messages_but_edits_are(bot, discord):
    await bot.start()
    chat, server = discord.direct_chat(discord.owner), discord.server
    first = await discord.say("see https://example.org")
    server.announce("MESSAGE_UPDATE", server.messages[chat][first])
    server.announce("MESSAGE_UPDATE", server.messages[chat][first] | {"edited_timestamp": timestamp(1.6e9)})
    server.post(chat, discord.owner, "pinned a message", type=6)
    server.post(chat, BOT, "our own")
    server.post(chat, discord.owner, "odd", author={"id": discord.owner})
    server.announce("MESSAGE_UPDATE", server.messages[chat][first] | {"edited_timestamp": "yesterday"})
    discord.socket.dispatch("MESSAGE_CREATE", {"content": "from nowhere"})
    discord.socket.dispatch("INTERACTION_CREATE", {})
    await discord.edit(first, "see the other")

    _, edit = await bot.received(2)
    assert (edit.text, edit.edited, edit.message_id) == ("see the other", True, first)
    assert not bot.errors


async def test_broken_characters_in_any_field_are_replaced_in_history_and_on_the_socket(bot, discord):
    broken = f"{HALF_AN_EMOJI} {NOT_UTF8}"
    author = {"id": discord.owner, "username": broken}
    discord.server.channels[discord.group]["name"] = broken
    bot.launch()
    discord.server.post(discord.group, discord.owner, broken, author=author, age=-0.01)
    await bot.received(1)
    discord.server.post(discord.group, discord.owner, broken, author=author)
    for message in await bot.received(2):
        assert message.text == message.source.user_name == message.source.chat_name == "\ufffd \ufffd"
    assert not bot.errors


async def test_attachments_are_fetched_on_demand_within_the_limit_even_after_their_link_expired(bot, discord):
    await bot.start()
    await discord.say("", files={"cat.png": b"png", "note.ogg": b"ogg", "plan.svg": b"<svg/>" * 10})
    (message,) = await bot.received(1)
    image, _, document = message.attachments
    assert [file.kind for file in message.attachments] == ["image", "voice", "document"]
    assert discord.rest.requests["file"] == 0

    assert await bot.adapter.download(image, 3) == b"png"
    with pytest.raises(Refused, match="larger than 59"):
        await bot.adapter.download(document, 59)
    discord.server.signature = "second"
    assert await bot.adapter.download(document, 60) == b"<svg/>" * 10


async def test_commands_and_presses_become_slash_text_and_are_acknowledged(bot, discord):
    bot.menu |= {"Not a name": "left out", "long": "x" * 200, "bare": ""}
    await bot.start()
    response = await discord.command("model", "small @everyone", chat=discord.group)
    question = Part("Run it?", buttons=(Button("Yes", "/approve 7"),))
    await bot.adapter._deliver(Address("discord", discord.group), question, key="k", reply_to="")
    await discord.press(discord.shown[0], "Yes", user=discord.friend)

    command, press = await bot.received(2)
    assert (command.text, command.addressed, command.source.chat_id) == (
        "/model small @everyone",
        True,
        discord.group,
    )
    assert (press.text, press.addressed, press.source.user_id) == ("/approve 7", True, discord.friend)
    await until(lambda: len(discord.rest.responses) == 2)
    assert response["type"] == 4
    assert not discord.rest.pings
    assert [entry["name"] for entry in discord.rest.commands] == ["new", "model", "long", "bare"]

    await bot.stop()
    await bot.start()
    await discord.command("new")
    assert discord.rest.requests["set_commands"] == 1


async def test_a_thread_is_opened_once_and_needs_no_mention_from_then_on(bot, discord):
    discord.server.add_channel("501", "locked-down", no_threads=True)
    discord.server.add_channel("502", "free")
    await bot.start(free_response_chats=frozenset({"502"}))
    for chat in (discord.group, "501", "502", ""):
        await discord.say("😀" * 200, chat=chat, mention=True)
    asked, locked_down, *inline = await bot.received(4)
    assert bot.adapter.wants_thread(asked)
    assert not any(map(bot.adapter.wants_thread, inline))
    assert await bot.adapter.open_thread(locked_down) == locked_down.source

    placed = await bot.adapter.open_thread(asked)
    assert placed.address == Address("discord", discord.group, asked.message_id)
    assert await bot.adapter.open_thread(asked) == placed

    # A resumed session lists no channels, so the thread's parent has to be looked up.
    await bot.stop()
    await bot.start()
    await discord.say("go on", chat=placed.thread_id)
    await discord.say(f"<@{discord.friend}> look", chat=placed.thread_id)
    *_, follow_up, aside = await bot.received(6)
    assert (follow_up.source.address, follow_up.addressed, aside.addressed) == (placed.address, True, False)
    assert not bot.adapter.wants_thread(follow_up)
