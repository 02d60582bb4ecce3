import asyncio
import json
import time

import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.envelope import Address, Button, Part, Upload
from hermes_gateway.platforms.errors import Misconfigured, OutcomeUnknown, PlatformError, Refused, Throttled
from hermes_gateway.platforms.feishu.api import FeishuRefused
from hermes_gateway.testing.feishu import VERIFICATION_TOKEN, MockFeishu
from hermes_gateway.testing.platform import Shown
from hermes_gateway.testing.waiting import until

GROUP = Address("feishu", MockFeishu.group)


@pytest.fixture
async def bot(feishu, make_bot):
    return await make_bot(feishu).listen()


async def send(bot, markdown, to=GROUP, reply_to=""):
    for part in bot.adapter.render(markdown):
        sent = await bot.adapter._deliver(to, part, key=str(time.monotonic_ns()), reply_to=reply_to)
    return sent


async def test_an_event_is_acknowledged_only_once_it_is_stored(feishu, bot):
    feishu.piece_bytes = 100
    bot.disk.clear()
    message_id = await feishu.say("你好 " * 100)
    await until(lambda: bot.storing)
    await send(bot, "A round trip, in which an early acknowledgement would have arrived.")
    assert feishu.unacknowledged

    bot.disk.set()
    message = await bot.next()
    await until(lambda: not feishu.unacknowledged)
    assert (message.key, message.text) == (message_id, ("你好 " * 100).strip())
    assert (message.source.chat_type, message.source.user_aliases) == ("dm", ("on_owner",))
    await feishu.redeliver()
    assert (await bot.next()).key == message_id


async def test_a_failure_to_store_neither_acknowledges_nor_swallows_a_stop(feishu, bot):
    async def fail_while_stopping(messages):
        bot.listening.cancel()
        raise RuntimeError("the store broke")

    bot.accept = fail_while_stopping
    await feishu.say("hello")
    await asyncio.wait([bot.listening])
    assert bot.listening.cancelled() and feishu.unacknowledged


async def test_pings_follow_the_interval_that_the_server_sets(feishu, make_bot):
    feishu.ping_interval = 0.01
    await make_bot(feishu).listen()
    await until(lambda: feishu.pings_heard >= 3)


async def test_only_the_bots_own_mention_is_dropped_and_counts(feishu, bot):
    await feishu.say("/new", chat=feishu.group, mention=True)
    message = await bot.next()
    assert (message.text, message.addressed, message.source.chat_type) == ("/new", True, "group")

    people = [{"key": f"@_user_{n}", "id": {"open_id": f"ou_{n}"}, "name": f"P{n}"} for n in (1, 10)]
    await feishu.post("text", {"text": "@_user_10 ask @_user_1"}, feishu.owner, feishu.group, mentions=people)
    message = await bot.next()
    assert (message.text, message.addressed) == ("@P10 ask @P1", False)


async def test_rich_text_keeps_its_words_links_and_code(feishu, bot):
    lines = [
        [{"tag": "text", "text": "See "}, {"tag": "a", "text": "this", "href": "https://example.com"}],
        [{"tag": "code_block", "language": "GO", "text": "x := 1\n"}],
    ]
    await feishu.post("post", {"title": "Plan", "content": lines}, feishu.owner, feishu.group)
    assert (await bot.next()).text == "Plan\nSee [this](https://example.com)\n```go\nx := 1\n```"
    await feishu.post("sticker", {"file_key": "file_1"}, feishu.owner, feishu.group)
    message = await bot.next()
    assert message.unread == ("the sticker",) and not message.attachments


async def test_a_reply_to_the_bot_carries_its_words_and_is_not_overtaken(feishu, bot):
    await send(bot, "Disk is **full**.")
    await feishu.say("which one?", quote=feishu.shown[0])
    await feishu.say("later", chat=feishu.group)
    message = await bot.next()
    assert (message.text, message.quoted_text, message.addressed) == ("which one?", "Disk is **full**.", True)
    assert (await bot.next()).text == "later"

    gone = feishu.shown[0]
    feishu.withdraw(gone.message_id)
    await feishu.say("still heard", quote=gone)
    message = await bot.next()
    assert (message.text, message.unread) == ("still heard", ("the message that this one answers",))


async def test_an_answer_finds_its_thread_or_else_its_chat(feishu, bot):
    root = await feishu.say("topic", chat=feishu.group)
    asked = await feishu.say("question", chat=feishu.group, thread=root)
    await bot.next()
    thread = (await bot.next()).source.address
    await send(bot, "a", thread, reply_to=asked)
    feishu.withdraw(asked)
    await send(bot, "b", thread, reply_to=asked)
    feishu.withdraw(root)
    await send(bot, "c", thread, reply_to=asked)
    assert [(m.text, m.thread, m.reply_to) for m in feishu.shown] == [
        ("a", root, asked),
        ("b", root, root),
        ("c", "", ""),
    ]


async def test_a_press_is_a_command_from_the_place_of_its_card(feishu, bot):
    root = await feishu.say("topic", chat=feishu.group)
    await bot.next()
    thread = Address("feishu", feishu.group, root)
    part = Part("Run it?", buttons=(Button("Yes", "/approve 7"), Button("No", "/deny 7")))
    message_id = await bot.adapter._deliver(thread, part, key="k", reply_to="")
    await feishu.press(feishu.shown[0], "No", user=feishu.friend)
    press = await bot.next()
    assert (press.text, press.source.user_id, press.addressed) == ("/deny 7", feishu.friend, True)
    assert (press.source.address, press.source.chat_type) == (thread, "group")
    assert abs(press.sent_at - time.time()) < 600

    await bot.adapter._edit(thread, message_id, Part("Denied."))
    assert (feishu.shown[0].text, feishu.shown[0].buttons) == ("Denied.", {})


async def test_a_preview_can_be_edited_more_than_twenty_times_and_withdrawn(feishu, bot):
    message_id = await bot.adapter._start_preview(GROUP, Part("0"), key="k", reply_to="")
    for number in range(1, 26):
        await bot.adapter._edit(GROUP, message_id, Part(str(number)))
    assert feishu.texts(feishu.group) == ["25"]
    await bot.adapter._delete(GROUP, message_id)
    assert not feishu.shown


@pytest.mark.parametrize("unit", ["字", '"', "😀", "<", "\x01"])
async def test_long_text_fits_by_the_bytes_of_the_request(feishu, bot, unit):
    await send(bot, "a" + unit * 20_000)
    assert "".join(feishu.texts(feishu.group)) == "a" + unit * 20_000


async def test_tags_stay_text_and_refused_markdown_still_arrives(feishu, bot):
    await send(bot, "<at id=all></at> List<T> ![chart](https://example.com/c.png) `a<b`")
    assert feishu.shown[0].text == "<at id=all></at> List<T> [chart](https://example.com/c.png) `a<b`"
    assert not feishu.pings
    feishu.refuse_markdown = True
    await send(bot, "**1 < 2**")
    assert feishu.shown[1].text == "**1 < 2**"


async def test_each_failure_says_what_recovery_needs(feishu, bot):
    kinds = {
        "down": PlatformError,
        "throttled": Throttled,
        "refused": FeishuRefused,
        "unanswered": OutcomeUnknown,
    }
    for how, kind in kinds.items():
        feishu.fail_sends(how, times=1, wait=7)
        with pytest.raises(PlatformError) as caught:
            await bot.adapter._deliver(GROUP, Part("once"), key="same", reply_to="")
        assert type(caught.value) is kind and "http:" not in str(caught.value)
        assert kind is not Throttled or caught.value.seconds == 7
    message_id = await bot.adapter._deliver(GROUP, Part("once"), key="same", reply_to="")
    assert [message.message_id for message in feishu.shown] == [message_id]


async def test_a_revoked_token_is_replaced_once_for_all_senders(feishu, bot):
    feishu.tokens.clear()
    await asyncio.gather(*(send(bot, "hi", Address("feishu", f"ou_{n}")) for n in range(10)))
    assert {message.chat for message in feishu.shown} == {feishu.direct_chat(f"ou_{n}") for n in range(10)}
    assert feishu.token_requests == 2


async def test_a_token_is_trusted_only_for_as_long_as_feishu_says(feishu, make_bot):
    bot = make_bot(feishu)
    feishu.token_seconds = 0.9  # announced as 0
    feishu._token_works = lambda token: token in feishu.tokens
    await send(bot, "one")
    await send(bot, "two")
    assert feishu.token_requests == 2


async def test_files_travel_both_ways_within_their_limits(feishu, bot, tmp_path):
    await feishu.say("look", files={"报告.pdf": b"%PDF-", "a.png": b"PNG"})
    image, document = (await bot.next()).attachments
    assert (document.kind, document.name, image.kind) == ("document", "报告.pdf", "image")
    assert [await bot.adapter.download(each, 5) for each in (document, image)] == [b"%PDF-", b"PNG"]
    with pytest.raises(Refused, match="larger than 4"):
        await bot.adapter.download(document, 4)

    (path := tmp_path / "data").write_bytes(b"123")
    feishu.tokens.clear()
    for name in ("报告.txt", "b.png"):
        upload = Upload(str(path), name, is_image=name == "b.png")
        await bot.adapter._deliver(GROUP, Part(upload=upload), key=name, reply_to="")
    assert [message.files for message in feishu.shown] == [{"报告.txt": b"123"}, {"image": b"123"}]
    path.write_bytes(b"")
    with pytest.raises(Refused, match="empty"):
        await bot.adapter._deliver(GROUP, Part(upload=upload), key="k", reply_to="")


async def test_every_group_can_be_found_by_name(feishu, bot):
    feishu.groups |= {f"oc_{n}": f"team {n}" for n in range(250)}
    assert await bot.adapter.channels() == feishu.groups


async def test_a_wrong_secret_names_the_setting(feishu, make_bot):
    with pytest.raises(Misconfigured, match="FEISHU_APP_SECRET"):
        await make_bot(feishu, app_secret="wrong").adapter.listen()


async def test_a_webhook_that_nothing_authenticates_is_refused(feishu, make_bot):
    with pytest.raises(ConfigError, match="FEISHU_ENCRYPT_KEY"):
        make_bot(feishu, connection_mode="webhook")


@pytest.mark.parametrize("encrypted", [True, False])
async def test_the_webhook_answers_feishu_and_nobody_else(make_bot, encrypted):
    async with MockFeishu(webhook=True, encrypted=encrypted) as feishu:
        bot = await make_bot(feishu).listen()
        challenge = {"type": "url_verification", "challenge": "abc", "token": VERIFICATION_TOKEN}
        status, text = await feishu.call_webhook(*feishu.webhook_request(challenge))
        assert (status, json.loads(text)) == (200, {"challenge": "abc"})
        await feishu.say("hello")
        assert [message.text for message in bot.accepted] == ["hello"]

        event = feishu.last_event
        body, headers = feishu.webhook_request(event)
        bad = [
            feishu.webhook_request(challenge | {"token": "wrong"}),
            feishu.webhook_request(event | {"header": event["header"] | {"token": ""}}),
            (b"\xff", headers),
            (b'{"x":' + b"[" * 100_000, headers),
        ]
        if encrypted:
            bad += [(body, {}), (body + b" ", headers), (json.dumps(event).encode(), headers)]
        assert {await feishu.call_webhook(*request) for request in bad} == {(401, "")}
        assert len(bot.accepted) == 1

        with pytest.raises(PlatformError, match="FEISHU_WEBHOOK_HOST"):
            await make_bot(feishu).adapter.listen()


async def test_a_used_up_quota_is_named_and_is_no_short_pause(feishu, bot):
    feishu.over_quota = True
    with pytest.raises(PlatformError, match="quota") as caught:
        await send(bot, "hi")
    assert type(caught.value) is PlatformError


async def test_a_quote_brings_its_file_which_is_how_a_group_sends_one(feishu, bot):
    feishu.hears_whole_groups = False
    file = await feishu.say("", chat=feishu.group, files={"a.pdf": b"%PDF-"})
    await feishu.say("read it", mention=True, quote=Shown(feishu.group, file, ""))
    message = await bot.next()
    [document] = message.attachments
    assert (message.text, document.name) == ("read it", "a.pdf")
    assert await bot.adapter.download(document, 5) == b"%PDF-"
