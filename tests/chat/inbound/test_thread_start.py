"""The message that a thread grew from is shown to the model when a conversation begins there."""

import pytest

from hermes_gateway.testing.conformance_chat import PICTURE
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow


async def test_on_discord(gateway, model, waiting):
    async with MockDiscord() as discord:
        gateway.use(discord)
        await gateway.start()
        await until(lambda: discord.socket.connected, "a session")
        server = discord.server

        async def asked_in(thread):
            count = len(model.requests) + 1
            await discord.say("why?", chat=thread, mention=True)
            request = await model.asked(count)
            await waiting()
            return request.user_text

        first = await discord.say(
            "/new is broken", user=discord.friend, chat=discord.group, files={"a.png": PICTURE}
        )
        server.add_thread(first, discord.group, "Bug", discord.friend)
        text = await asked_in(first)
        assert "[The thread began with this message from user102:]\n> /new is broken" in text
        assert "[Image from the quoted message" in text
        assert (await asked_in(first)).endswith("why?")

        # A forum's post holds its own first message.
        post = server.add_thread(server.new_id(), discord.group, "Post", discord.friend)["id"]
        server.post(post, discord.friend, "The ferry is late.", id=post)
        assert (await asked_in(post)).endswith("> The ferry is late.")

        # A thread can be opened without a message.
        bare = server.add_thread(server.new_id(), discord.group, "Bare", discord.friend)["id"]
        assert (await asked_in(bare)).endswith("why?")
        assert not any("could not" in message.text for message in discord.shown)


async def test_on_feishu_also_across_a_restart(gateway, model, waiting):
    async with MockFeishu() as feishu:
        gateway.use(feishu)
        await gateway.start()
        await feishu.connected()
        first = await feishu.say("No ferry.", user=feishu.friend, chat=feishu.group)
        await feishu.say("why?", chat=feishu.group, thread=first, mention=True)
        assert (await model.asked()).user_text.endswith("[The thread began with this message:]\n> No ferry.")
        await waiting()
        await gateway.stop()
        await gateway.start()
        await feishu.connected()
        await feishu.say("and?", chat=feishu.group, thread=first, mention=True)
        assert (await model.asked(2)).user_text.endswith("and?")

        gone = await feishu.say("Recalled", user=feishu.friend, chat=feishu.group)
        feishu.withdraw(gone)
        await feishu.say("what?", chat=feishu.group, thread=gone, mention=True)
        assert "the user was told: the message that the thread began with" in (await model.asked(3)).user_text
