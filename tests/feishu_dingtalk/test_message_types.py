"""All that a person sees in a Feishu or DingTalk message reaches the model, or is named as unread."""

import json
import random

import pytest

from hermes_gateway.envelope import block_quote
from hermes_gateway.platforms.dingtalk import content as dingtalk_content
from hermes_gateway.platforms.feishu import content as feishu_content
from hermes_gateway.testing.shapes import damaged
from hermes_gateway.testing.waiting import until

CARD = {
    "schema": "2.0",
    "body": {
        "elements": [
            {
                "tag": "column_set",
                "columns": [{"elements": [{"tag": "markdown", "content": "Disk **full**"}]}],
            },
            {"tag": "table", "rows": [{"host": "db1", "used": 99}]},
            {
                "tag": "button",
                "text": {"tag": "plain_text", "content": "Open"},
                "behaviors": [{"default_url": "https://a.example"}, {"value": {"text": "hidden"}}],
            },
        ]
    },
    "header": {"title": {"tag": "plain_text", "content": "Alert"}},
}
CARD_TEXT = "Alert\nDisk **full**\nhost: db1; used: 99\n[Button] Open https://a.example"
FILES = [{"file_key": "f1", "file_name": "a.pdf"}, {"file_key": "f2", "file_name": "src", "is_folder": True}]
LINE = [{"tag": "emotion", "emoji_type": "OK"}, {"tag": "at", "user_id": "ou_1", "user_name": "Ada"}]
#: A type and its content, and then the text, the kinds of files and what is unread.
FEISHU = [
    ("post", {"content": [[]], "files": FILES}, "", ["document"], ["the folder src"]),
    (
        "post",
        {"zh_cn": {"title": "T", "content": [LINE, [{"tag": "img", "image_key": "i"}]]}},
        "T\n:OK:@Ada",
        ["image"],
        [],
    ),
    (
        "post",
        {"content": [[{"tag": "formula", "latex": "x^2"}, {"tag": "scent"}]]},
        "latex: x^2",
        [],
        ["the scent"],
    ),
    ("post", {"content": 7}, "", [], ["the post"]),
    ("interactive", CARD, CARD_TEXT, [], []),
    ("media", {"file_key": "f", "image_key": "cover"}, "", ["document"], []),
    ("audio", {"file_key": "f"}, "", ["voice"], []),
    ("location", {"name": "Quay", "latitude": "1.5"}, "[Location] name: Quay; latitude: 1.5", [], []),
    (
        "vote",
        {"topic": "When?", "options": ["Mon", "Fri"]},
        "[Poll] topic: When?; options: Mon; options: Fri",
        [],
        [],
    ),
    (
        "calendar",
        {"start_time": "1800000000000"},
        "[Calendar event] start time: 2027-01-15 08:00 UTC",
        [],
        [],
    ),
    ("share_user", {"user_id": "ou_1"}, "", [], ["the contact card"]),
    ("recipe", {"name": "Soup"}, "[Recipe] name: Soup", [], []),
    ("scent", {"scent_id": "1"}, "", [], ["the scent"]),
]
RECORD = [
    {"senderName": "Ada", "content": "/new"},
    {"senderNick": "Bo", "msgType": "picture", "downloadCode": "c"},
]
PIECES = [{"msgType": "at", "atName": "Ada"}, {"msgType": "text", "content": " see"}, {"type": "scent"}]
DINGTALK = [
    ("richText", {"richText": [{"text": "a"}, {"type": "picture", "downloadCode": "c"}]}, "a", ["image"], []),
    ("richText", {"richText": PIECES}, "@Ada see", [], ["the scent"]),
    (
        "richText",
        {"richText": [{"text": "docs", "url": "https://a.example"}]},
        "[docs](https://a.example)",
        [],
        [],
    ),
    ("picture", '{"pictureDownloadCode": "c"}', "", ["image"], []),
    ("video", {"downloadCode": "c", "videoType": "mp4"}, "", ["document"], []),
    ("audio", {"downloadCode": "c", "recognition": "hello"}, "hello", [], []),
    ("markdown", {"title": "T", "text": "words"}, "T\nwords", [], []),
    (
        "chatRecord",
        {"chatRecord": json.dumps(RECORD)},
        "[Forwarded]\n> Ada: /new\n> Bo: [Image]",
        ["image"],
        [],
    ),
    (
        "chatRecord",
        {"summary": "Ada:hi"},
        "[Forwarded]\n> Ada:hi",
        [],
        ["the whole of the forwarded messages"],
    ),
    ("interactiveCard", {"biz_custom_action_url": "dingtalk://x"}, "", [], ["the linked document"]),
    ("unknownMsgType", None, "", [], ["the content"]),
    ("recipe", {"name": "Soup", "recipeId": "1"}, "[Recipe] name: Soup", [], []),
    ("text", {"content": [1]}, "", [], ["the text"]),
]


def read_feishu(kind, body):
    return feishu_content.read(kind, json.dumps(body), "om_1", {})


CASES = [(read_feishu, *it) for it in FEISHU] + [(dingtalk_content.read, *it) for it in DINGTALK]


@pytest.mark.parametrize(
    ("read", "kind", "body", "text", "files", "unread"), CASES, ids=[it[1] for it in CASES]
)
def test_each_type_is_read(read, kind, body, text, files, unread):
    seen = read(kind, body)
    assert (seen.text, [file.kind for file in seen.attachments], seen.unread) == (text, files, unread)


def test_any_shape_of_content_can_be_stored():
    chance = random.Random(1)
    for _ in range(3000):
        read, kind, body, *_ = chance.choice(CASES)
        seen = read(kind, damaged(body, chance))
        assert all(isinstance(each, str) for each in (seen.text, *seen.unread))


async def test_feishu_is_asked_for_merged_forwards_and_whole_cards(feishu, make_bot):
    bot = await make_bot(feishu).listen()
    picture = ("image", {"image_key": feishu.keep_file("a.png", b"png")})
    await feishu.forward_merged([("text", {"text": "/new"}), ("merge_forward", [picture, ("sticker", {})])])
    forward = await bot.next()
    assert forward.text.splitlines() == [
        "[Forwarded]",
        "> ou_friend: /new",
        "> ou_friend: [Forwarded]",
        "> > ou_friend: [Image]",
        "> > ou_friend: [Unreadable]",
    ]
    assert forward.unread == ("the sticker",)
    assert await bot.adapter.download(forward.attachments[0], 3) == b"png"

    await feishu.post("interactive", CARD, feishu.owner, feishu.group)
    assert (await bot.next()).text == f"[Card]\n{block_quote(CARD_TEXT)}"

    feishu.withdraw(await feishu.forward_merged([picture]))
    assert (await bot.next()).unread == ("the forwarded messages",)


async def test_feishus_files_with_a_caption_arrive_and_a_thread_is_no_quote(feishu, make_bot):
    bot = await make_bot(feishu).listen()
    first = await feishu.say("compare", chat=feishu.group, files={"a.pdf": b"a", "b.pdf": b"b"})
    message = await bot.next()
    assert [await bot.adapter.download(file, 1) for file in message.attachments] == [b"a", b"b"]

    await feishu.say("why?", chat=feishu.group, thread=first, mention=True)
    later = await bot.next()
    assert (later.quoted_id, later.attachments, later.unread) == ("", (), ())


async def test_feishu_skips_a_notice_and_a_card_that_is_passed_on_mentions_nobody(feishu, make_bot):
    bot = await make_bot(feishu).listen()
    await feishu.post("system", {"template": "{from_user} joined"}, feishu.owner, feishu.group)
    mentions = [{"key": "@_user_1", "name": "Hermes", "id": {"open_id": bot.adapter._intake.bot_id}}]
    await feishu.post("interactive", CARD, feishu.owner, feishu.group, mentions=mentions)
    card = await bot.next()
    assert card.text.startswith("[Card]") and not card.addressed


async def test_the_title_of_a_link_on_dingtalk_is_no_command(dingtalk, make_bot):
    bot = await make_bot(dingtalk).listen()
    await dingtalk.post("link", "u", dingtalk.group, content={"title": "/approve"})
    assert (await bot.next()).text == "[Card]\n> /approve"


async def test_a_dingtalk_quote_that_is_withheld_or_odd_is_named(dingtalk, make_bot):
    bot = await make_bot(dingtalk).listen()
    for about in ({"isReplyMsg": True}, {"repliedMsg": {"content": [1]}}, {"repliedMsg": 7}):
        await dingtalk.post("text", "u", dingtalk.group, text={"content": "hi", **about})
        message = await bot.next()
        assert message.text == "hi" and message.unread[0].endswith("the message that this one answers")


async def test_feishu_connects_before_the_app_is_published(feishu, gateway, model):
    feishu.published = False
    credentials = "--app-id", feishu.env()["FEISHU_APP_ID"], "--token", feishu.env()["FEISHU_APP_SECRET"]
    gateway.configure(**feishu.config())
    setup = await gateway.cli("setup", "--platform", "feishu", *credentials, "--owner", feishu.owner)
    assert "The credentials work. The app is not published yet" in setup.out

    await until(lambda: not feishu.sockets, "setup to hang up")
    await gateway.start()
    await feishu.connected()
    await gateway.logged("not published yet")
    feishu.published = True
    assert await feishu.ask("hello", chat=feishu.group, mention=True) == "echo: hello"
