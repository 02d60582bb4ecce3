import asyncio
import time
from types import SimpleNamespace

import pytest

from hermes_gateway.envelope import Address
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.dingtalk import adapter
from hermes_gateway.platforms.errors import Misconfigured, OutcomeUnknown, PlatformError, Refused, TextRefused
from hermes_gateway.testing.dingtalk import TOO_FAST
from hermes_gateway.testing.waiting import until


@pytest.fixture
async def bot(dingtalk, make_bot):
    return await make_bot(dingtalk).listen()


async def send(bot, markdown, chat):
    for part in bot.adapter.render(markdown):
        await bot.adapter._deliver(Address("dingtalk", chat), part, key="k", reply_to="")


async def test_a_group_message_is_read_answered_and_quoted(dingtalk, bot):
    await dingtalk.say("/new", chat=dingtalk.group, mention=True)
    message = await bot.next()
    assert (message.text, message.addressed, message.source.chat_type) == ("/new", True, "group")
    assert (message.source.user_id, message.source.user_aliases) == ("manager101", ("$:LWCP_v1:$manager101",))

    await send(bot, "# Done\none\nList<T>", dingtalk.group)
    text = "# Done\n\none  \nList&#60;T>"
    assert dingtalk.shown[0].raw == {"title": "Done one ListT", "text": text, "route": "webhook"}
    await dingtalk.say("why?", quote=dingtalk.shown[0])
    assert (await bot.next()).quoted_text == dingtalk.shown[0].text


async def test_a_staff_id_from_another_organisation_is_not_trusted(dingtalk, bot):
    await dingtalk.post("text", dingtalk.owner, dingtalk.group, text={"content": "hi"}, senderCorpId="other")
    source = (await bot.next()).source
    assert dingtalk.owner not in (source.user_id, *source.user_aliases)


@pytest.mark.parametrize("as_announced", [True, False])
async def test_once_the_reply_address_has_expired_the_open_api_is_used(dingtalk, bot, as_announced):
    dingtalk.webhook_seconds = -1 if as_announced else 5400
    await dingtalk.say("hi")
    await dingtalk.say("hi", chat=dingtalk.group, mention=True)
    chats = [(await bot.next()).source.chat_id for _ in range(2)]
    dingtalk.sessions.clear()
    for chat in chats:
        dingtalk.tokens.clear()
        await send(bot, "late", chat)
    assert [(message.chat, message.raw["route"]) for message in dingtalk.shown] == [(c, "api") for c in chats]


async def test_the_reply_address_is_used_though_our_clock_is_ahead(dingtalk, bot, monkeypatch):
    monkeypatch.setattr(adapter, "time", SimpleNamespace(time=lambda: time.time() + 8 * 3600))
    await dingtalk.say("hi")
    await send(bot, "soon", (await bot.next()).source.chat_id)
    assert dingtalk.shown[0].raw["route"] == "webhook"


async def test_what_cannot_be_delivered_is_never_a_success(dingtalk, bot):
    dingtalk.published, dingtalk.webhook_seconds = False, -1
    await dingtalk.say("hi")
    unpublished = (await bot.next()).source.chat_id
    reasons = {unpublished: "publish", "nobody": "not know", "cidGone": "openConv", "webhook": "WEBHOOK_URL"}
    for chat, reason in reasons.items():
        with pytest.raises(Refused, match=reason):
            await send(bot, "late", chat)
    assert not dingtalk.shown


async def test_chats_that_never_wrote_can_be_reached(dingtalk, make_bot):
    bot = make_bot(dingtalk, webhook_url=dingtalk.group_webhook)
    for chat in (dingtalk.friend, dingtalk.group, "webhook"):
        await send(bot, chat, chat)
    assert dingtalk.texts(dingtalk.direct_chat(dingtalk.friend)) == [dingtalk.friend]
    assert dingtalk.texts(dingtalk.group) == [dingtalk.group, "webhook"]


@pytest.mark.parametrize("webhook_seconds", [5400, -1])
async def test_failures_and_long_text_on_either_route(dingtalk, bot, webhook_seconds):
    dingtalk.webhook_seconds = webhook_seconds
    await dingtalk.say("hi")
    chat = (await bot.next()).source.chat_id
    kinds = {
        "down": PlatformError,
        "throttled": PlatformError,
        "refused": Refused,
        "unanswered": OutcomeUnknown,
    }
    for how, kind in kinds.items():
        dingtalk.fail_sends(how, times=1, wait=0)
        with pytest.raises(PlatformError) as caught:
            await send(bot, how, chat)
        assert type(caught.value) is kind and "session=" not in str(caught.value)
    dingtalk.forbidden_word = "example.com"
    with pytest.raises(TextRefused):
        await send(bot, "see example.com", chat)
    await send(bot, '字"' * 15_000, chat)
    assert "".join(dingtalk.texts()) == "unanswered" + '字"' * 15_000


async def test_images_files_and_speech(dingtalk, bot):
    await dingtalk.say("look", files={"a.pdf": b"%PDF-", "b.png": b"PNG"})
    [document], [image] = (await bot.next()).attachments, (await bot.next()).attachments
    assert (document.kind, document.name, image.kind) == ("document", "a.pdf", "image")
    assert [await bot.adapter.download(each, 5) for each in (document, image)] == [b"%PDF-", b"PNG"]
    with pytest.raises(Refused, match="larger than 4"):
        await bot.adapter.download(document, 4)
    await dingtalk.post("audio", "u", dingtalk.group, content={"downloadCode": "c", "recognition": "你好"})
    speech = await bot.next()
    assert (speech.text, speech.attachments) == ("你好", ())


async def test_a_ping_is_echoed_and_a_routine_disconnect_is_no_failure(dingtalk, bot):
    assert await dingtalk.push("SYSTEM", "ping", {"opaque": "x1"}) == {"opaque": "x1"}
    await dingtalk.ask_to_reconnect()
    assert await bot.listening is None


async def test_a_message_in_hand_is_stored_though_the_socket_drops(dingtalk, bot):
    bot.disk.clear()
    saying = asyncio.create_task(dingtalk.say("sent only once"))
    await until(lambda: bot.storing)
    await dingtalk.drop_connections()
    await send(bot, "A round trip, in which the drop is noticed.", dingtalk.group)
    assert saying.cancel(), "it was acknowledged before it was stored"
    bot.disk.set()
    with pytest.raises(PlatformError, match="closed"):
        await bot.listening
    assert [message.text for message in bot.accepted] == ["sent only once"]


async def test_a_socket_that_is_open_but_dead_is_noticed(dingtalk, make_bot, monkeypatch):
    bot = make_bot(dingtalk)
    quick = adapter.DingTalkAdapter(bot.adapter.settings, bot, transport.SocketLimits(heartbeat=0.2))

    async def stop_reading(socket):
        dingtalk.sockets[socket].transport.pause_reading()

    monkeypatch.setattr(dingtalk, "_opened", stop_reading)
    with pytest.raises(PlatformError, match="closed"):
        await quick.listen()


async def test_a_wrong_secret_names_the_setting(dingtalk, make_bot):
    bot = make_bot(dingtalk, client_secret="wrong")
    for attempt in (bot.adapter.listen(), send(bot, "hi", dingtalk.group)):
        with pytest.raises(Misconfigured, match="DINGTALK_CLIENT_SECRET"):
            await attempt


async def test_every_way_of_saying_too_fast_is_tried_again(dingtalk, bot):
    for dingtalk.too_fast in TOO_FAST:
        dingtalk.fail_sends("throttled", times=1, wait=0)
        with pytest.raises(PlatformError, match=dingtalk.too_fast) as caught:
            await send(bot, "later", dingtalk.group)
        assert not isinstance(caught.value, Refused)


async def test_a_send_that_a_proxy_turns_away_is_not_in_doubt(dingtalk, make_bot, monkeypatch):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        monkeypatch.setattr(
            transport, "_proxy", lambda _: f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        )
        bot = make_bot(dingtalk, webhook_url=dingtalk.group_webhook.replace("http", "https"))
        with pytest.raises(PlatformError) as caught:
            await send(bot, "hi", "webhook")
    assert type(caught.value) is PlatformError


async def test_a_quote_brings_its_file_which_is_how_a_group_sends_one(dingtalk, bot):
    content = {"downloadCode": dingtalk.keep_file(b"%PDF-"), "fileName": "a.pdf"}
    replied = {"msgId": "m1", "msgType": "file", "content": content}
    await dingtalk.post("text", "u", dingtalk.group, text={"content": "read it", "repliedMsg": replied})
    message = await bot.next()
    [document] = message.attachments
    assert (message.text, document.kind, document.name) == ("read it", "document", "a.pdf")
    assert await bot.adapter.download(document, 5) == b"%PDF-"

    replied = {"msgId": "m2", "msgType": "text", "content": {"text": "earlier"}}
    content = {"richText": [{"text": "why?"}], "repliedMsg": replied}
    await dingtalk.post("richText", "u", dingtalk.group, content=content)
    assert (await bot.next()).quoted_text == "earlier"


async def test_a_route_is_forgotten_once_it_can_no_longer_help(dingtalk, bot, make_bot):
    await dingtalk.say("recent", chat="cidRecent", mention=True)
    dingtalk.webhook_seconds = -30 * 86400
    await dingtalk.say("old", chat=dingtalk.group, mention=True)
    await dingtalk.say("old")
    dingtalk.published = False
    await dingtalk.say("old", user="outsider")

    restarted = make_bot(dingtalk)
    restarted.state = bot.state
    await restarted.listen()
    direct = dingtalk.direct_chat(dingtalk.owner)
    assert restarted.recall_all("").keys() == {"route:cidRecent", f"route:{direct}"}
    for chat in (direct, dingtalk.group):
        await send(restarted, "late", chat)
        assert dingtalk.texts(chat) == ["late"]
