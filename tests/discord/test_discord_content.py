"""All that a person sees in a Discord message reaches the model, or is named as unread."""

import random

import pytest

from hermes_gateway.platforms.discord import content
from hermes_gateway.testing.platform import Shown
from hermes_gateway.testing.shapes import damaged

PICTURE = {"url": "https://elsewhere.example/a.png", "proxy_url": "https://proxy.example/external/a.png"}
EMBED = {
    "type": "rich",
    "title": "Build failed",
    "url": "https://ci.example",
    "author": {"name": "CI"},
    "description": "At <t:1800000000:R>",
    "fields": [{"name": "Branch", "value": "main"}],
    "footer": {"text": "Run 7"},
    "image": PICTURE,
}
POLL = {
    "question": {"text": "When?"},
    "answers": [
        {"answer_id": 1, "poll_media": {"text": "Monday", "emoji": {"name": "🌧"}}},
        {"answer_id": 2, "poll_media": {"text": "Friday"}},
    ],
    "results": {"answer_counts": [{"id": 2, "count": 3}]},
}
COMPONENTS = [
    {"type": 9, "components": [{"type": 10, "content": "/new"}], "accessory": {"type": 11, "media": PICTURE}},
    {"type": 14},
    {"type": 1, "components": [{"type": 2, "label": "Open", "url": "https://a.example"}]},
    {"type": 3, "placeholder": "Size", "options": [{"label": "Small"}, {"label": "Large"}]},
    {"type": 99, "id": 4, "caption": "From the future"},
]
#: A message's fields, and then its text, the names of its files and what is unread.
KINDS = [
    (
        {"embeds": [EMBED]},
        "[Embed] CI, [Build failed](https://ci.example)\nAt 2027-01-15 08:00 UTC\nBranch: main\nRun 7",
        ["a.png"],
        [],
    ),
    ({"embeds": [{"type": "article", "title": "News", "thumbnail": PICTURE}]}, "[Link preview] News", [], []),
    ({"content": "/title x", "embeds": [{"type": "link", "title": "News"}]}, "/title x", [], []),
    ({"embeds": [{"image": {"url": PICTURE["url"]}}]}, "[Embed]", [], ["the embedded picture or file"]),
    ({"sticker_items": [{"id": "1", "name": "Wave", "format_type": 3}]}, "[Sticker] Wave", [], []),
    ({"poll": POLL}, "[Poll] When?\n- 🌧 Monday\n- Friday (votes: 3)", [], []),
    (
        {"components": [{"type": 17, "components": COMPONENTS}]},
        "[Text] /new\n[Picture]\n[Button] [Open](https://a.example)\n[Menu] Size, Small, Large\n"
        "[Component] caption: From the future",
        ["a.png"],
        [],
    ),
    (
        {
            "message_snapshots": [
                {"message": {"content": "/new", "embeds": [{"title": "T", "image": PICTURE}]}}
            ]
        },
        "[Forwarded]\n> /new\n> [Embed] T",
        ["a.png"],
        [],
    ),
    ({"message_snapshots": [{"message": {"content": ""}}]}, "[Forwarded]", [], ["the forwarded message"]),
    ({"recipe": {"name": "Soup"}}, "[Recipe] name: Soup", [], []),
    ({"content": "kept", "scent": {"id": "1"}, "poll": ["odd"]}, "kept", [], ["the poll", "the scent"]),
]


@pytest.mark.parametrize(("fields", "text", "files", "unread"), KINDS, ids=["+".join(it[0]) for it in KINDS])
def test_each_kind_is_read(fields, text, files, unread):
    seen = content.read(fields, "1/2")
    assert (seen.text, [file.name for file in seen.attachments], seen.unread) == (text, files, unread)
    assert not any("elsewhere.example" in file.handle for file in seen.attachments)


def test_no_shape_of_content_costs_the_words_beside_it():
    chance = random.Random(1)
    for _ in range(1500):
        fields = damaged(chance.choice(KINDS)[0], chance)
        assert content.read(fields | {"content": "kept"}, "1/2").text.startswith("kept")


async def test_a_sticker_brings_its_picture(bot, discord):
    await bot.start()
    sticker = {"id": discord.server.attach("", b"png", None)["id"], "name": "Wave", "format_type": 1}
    discord.server.post(discord.group, discord.owner, "", sticker_items=[sticker])
    (message,) = await bot.received(1)
    assert await bot.adapter.download(message.attachments[0], 3) == b"png"


async def test_a_notice_is_skipped_whatever_its_type_and_is_no_quote(bot, discord):
    await bot.start()
    discord.server.post(discord.group, discord.owner, "something new happened", type=99)
    joined = discord.server.post(discord.group, discord.friend, "", type=7)
    await discord.say("welcome", quote=Shown(discord.group, joined["id"], ""))
    (reply,) = await bot.received(1)
    assert (reply.text, reply.unread) == ("welcome", ())


async def test_a_reply_brings_the_embed_and_file_of_what_it_answers(bot, discord):
    await bot.start()
    server, chat = discord.server, discord.group
    file = server.attach("log.txt", b"trace", "text/plain")
    report = server.post(chat, discord.friend, "", type=20, embeds=[{"title": "Failed"}], attachments=[file])
    await discord.say("why?", quote=Shown(chat, report["id"], ""))
    server.post(chat, discord.owner, "and this?", type=19)
    server.post(chat, discord.owner, "")
    server.post(discord.direct_chat(discord.owner), discord.owner, "")

    _, reply, withheld, empty = await bot.received(4)
    assert (reply.quoted_text, reply.quoted_author) == ("[Embed] Failed", "user102")
    server.signature = "second"
    assert [await bot.adapter.download(each, 10) for each in reply.attachments] == [b"trace"]
    assert withheld.unread == ("the message that this one answers",)
    assert (empty.source.chat_type, empty.unread) == ("dm", ("the message",))
