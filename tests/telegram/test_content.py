"""All that a person sees in a Telegram message reaches the model, or is named as unread."""

import random

import pytest
import telegram as library

from hermes_gateway.platforms.telegram import fields
from hermes_gateway.platforms.telegram.content import READERS
from hermes_gateway.platforms.telegram.inbound import from_message
from hermes_gateway.platforms.telegram.wire import Chat, Message, User
from hermes_gateway.testing.shapes import damaged
from hermes_gateway.testing.telegram import BOT

PHOTO = [{"file_id": "small", "width": 90}, {"file_id": "large", "width": 800}]
PLACE = {"latitude": 1.5, "longitude": 2}
ORIGIN = {"type": "user", "sender_user": {"id": 5, "first_name": "Ada", "last_name": "L"}}
LINK = {"type": "text_link", "offset": 0, "length": 4, "url": "https://example.org"}
POLL = {
    "question": "When?",
    "type": "quiz",
    "correct_option_ids": [1],
    "explanation": "It rains.",
    "options": [
        {"persistent_id": "a", "text": "Monday", "voter_count": 2, "media": {"photo": PHOTO}},
        {"persistent_id": "b", "text": "Friday", "voter_count": 0},
    ],
}
CHECKLIST = {
    "title": "Trip",
    "tasks": [
        {"id": 1, "text": "Pack", "completion_date": 1},
        {"id": 2, "text": "Book", "text_entities": [LINK]},
    ],
}


def paragraph(text):
    return {"type": "paragraph", "text": text}


RICH = [
    {"type": "heading", "size": 2, "text": "Plan"},
    paragraph(
        ["See ", {"type": "bold", "text": {"type": "url", "text": "this", "url": "https://example.org"}}]
    ),
    {"type": "list", "items": [{"label": "1.", "is_checked": True, "blocks": [paragraph("Pack")]}]},
    {"type": "table", "cells": [[{"text": "a|b"}, {}]], "caption": "Costs"},
    {"type": "blockquote", "blocks": [paragraph("Go")], "credit": "Ada"},
    {"type": "details", "summary": "More", "blocks": [{"type": "pre", "language": "sh", "text": "pwd"}]},
    paragraph([{"type": "mathematical_expression", "expression": "x^2"}, {"type": "sparkling", "text": "!"}]),
    {
        "type": "collage",
        "blocks": [{"type": "photo", "photo": PHOTO}],
        "caption": {"text": "Bay", "credit": "Bo"},
    },
    {"type": "map", "location": PLACE},
    {"type": "timeline", "steps": ["dawn"]},
    {"type": "hologram"},
]
RICH_AS_MARKDOWN = """\
## Plan

See [this](https://example.org)

1. [x] Pack

| a\\|b |  |
Costs

> Go
> Ada

More
```sh
pwd
```

$x^2$!

[Photo]
Bay
Bo

[Location] 1.5, 2.0

[Timeline] steps: dawn

[Hologram]"""

#: A message's fields, and then its text, the ids of its files and what is unread.
KINDS = [
    ({"rich_message": {"blocks": RICH}}, RICH_AS_MARKDOWN, ["large"], ["the hologram"]),
    (
        {"text": "gone now", "entities": [{"type": "strikethrough", "offset": 0, "length": 8}, LINK]},
        "~~[gone](https://example.org) now~~",
        [],
        [],
    ),
    (
        {"text": "noon", "entities": [LINK | {"type": "date_time", "unix_time": 1800000000}]},
        "noon (2027-01-15 08:00 UTC)",
        [],
        [],
    ),
    (
        {"text": "hi", "link_preview_options": {"url": "https://a.example"}},
        "hi\n[Link] https://a.example",
        [],
        [],
    ),
    (
        {"poll": POLL},
        "[Quiz] When?\n- Monday (votes: 2)\n- Friday (the right answer)\nIt rains.",
        ["large"],
        [],
    ),
    ({"checklist": CHECKLIST}, "[Checklist] Trip\n- [x] Pack\n- [ ] [Book](https://example.org)", [], []),
    (
        {"venue": {"title": "Café", "address": "Quay 1", "location": PLACE}, "location": PLACE},
        "[Place] Café, Quay 1, 1.5, 2.0",
        [],
        [],
    ),
    ({"contact": {"first_name": "Ada", "phone_number": "+44"}}, "[Contact] Ada, +44", [], []),
    ({"dice": {"emoji": "🎲", "value": 6}}, "[Dice] emoji: 🎲; value: 6", [], []),
    (
        {"sticker": {"file_id": "s", "emoji": "👍", "is_video": True, "thumbnail": PHOTO[0]}},
        "[Sticker] 👍",
        ["small"],
        [],
    ),
    ({"animation": {"file_id": "gif"}, "document": {"file_id": "gif"}}, "", ["gif"], []),
    ({"live_photo": {"file_id": "clip", "photo": PHOTO}, "photo": PHOTO}, "", ["large"], []),
    ({"audio": {"file_id": "song", "performer": "Ada", "title": "Air"}}, "[Audio] Ada, Air", ["song"], []),
    ({"game": {"title": "Go", "description": "Stones", "photo": PHOTO}}, "[Game] Go, Stones", ["large"], []),
    (
        {"paid_media": {"paid_media": [{"type": "photo", "photo": PHOTO}, {"type": "preview"}]}},
        "",
        ["large"],
        ["the paid media"],
    ),
    (
        {
            "text": "Sale",
            "reply_markup": {"inline_keyboard": [[{"text": "Buy", "url": "https://a.example"}]]},
        },
        "Sale\n[Buttons] [Buy](https://a.example)",
        [],
        [],
    ),
    ({"story": {"id": 1}}, "", [], ["the story"]),
    (
        {"caption": "see", "photo": PHOTO, "forward_origin": ORIGIN},
        "[Forwarded] from Ada L\n> see",
        ["large"],
        [],
    ),
    # Kinds that Telegram does not have yet, and a known one in a new shape.
    (
        {"recipe": {"id": 3, "name": "Soup", "cover": PHOTO}},
        "[Recipe] name: Soup; cover: an attached image",
        ["large"],
        [],
    ),
    ({"text": "smell this", "scent": {"scent_id": "x"}, "is_scented": True}, "smell this", [], ["the scent"]),
    ({"text": "/new", "mood": {"name": "calm"}}, "/new", [], []),
    ({"caption": "kept", "contact": ["Ada"]}, "kept", [], ["the contact"]),
    ({}, "", [], ["the message"]),
]


def read(**content):
    raw = {"message_id": 1, "chat": {"id": 1}, **content}
    return from_message(
        Message(1, Chat(1, "private")), raw, User(BOT["id"], username="our_bot"), edited=False
    )


@pytest.mark.parametrize(("content", "text", "files", "unread"), KINDS, ids=["+".join(it[0]) for it in KINDS])
def test_each_kind_is_read_in_a_message_and_in_the_one_it_answers(content, text, files, unread):
    message = read(**content)
    assert (message.text, [file.handle for file in message.attachments]) == (text, files)
    assert list(message.unread) == unread

    reply = read(text="why?", reply_to_message={"message_id": 7, "from": ORIGIN["sender_user"], **content})
    assert (reply.text, reply.quoted_author, len(reply.unread)) == ("why?", "Ada L", len(unread))
    assert text in reply.quoted_text
    assert [file.handle for file in reply.attachments if file.quoted] == files


def test_a_new_kind_of_notice_is_skipped():
    assert read(forum_topic_archived={}) is read(chat_theme_changed={"name": "Sea"}) is None
    assert read(text="kept", translated={"language": "fr"}).own_words == "kept"


def test_a_reply_can_point_into_another_chat_a_task_an_option_or_a_story():
    external = read(text="why?", external_reply={"origin": ORIGIN, "photo": PHOTO}, quote={"text": "Bay"})
    assert (external.quoted_text, external.quoted_author, len(external.attachments)) == ("Bay", "Ada L", 1)
    assert read(text="why?", external_reply={"origin": ORIGIN}).unread == (
        "the message that this one answers",
    )
    task = read(
        text="?", reply_to_message={"message_id": 7, "checklist": CHECKLIST}, reply_to_checklist_task_id=2
    )
    option = read(text="?", reply_to_message={"message_id": 7, "poll": POLL}, reply_to_poll_option_id="b")
    assert task.quoted_text.endswith("points to] Book") and option.quoted_text.endswith("points to] Friday")
    assert read(text="?", reply_to_story={"id": 1}).unread == (
        "the story in the message that this one answers",
    )


async def test_a_rich_message_can_mention_the_bot(bench, telegram):
    words = [{"type": "mention", "text": "@our_bot", "username": "our_bot"}, " sum it up"]
    await telegram.say("", chat=telegram.group, rich_message={"blocks": [paragraph(words)]})
    bench.listen()
    (message,) = await bench.received(1)
    assert (message.text, message.addressed) == ("sum it up", True)


def test_every_field_that_python_telegram_bot_knows_is_accounted_for():
    names = {name for kind in (library.Message, library.ExternalReplyInfo) for name in kind.__slots__}
    public = {name for name in names if not name.startswith("_")} - {"from_user"}
    assert not public - READERS.keys() - fields.NOTICES - fields.NOT_CONTENT


def test_no_shape_of_content_costs_the_words_beside_it():
    chance = random.Random(1)
    kinds = [content for content, *_ in KINDS if not content.keys() & {"text", "caption"}]
    for _ in range(1500):
        content = damaged(chance.choice(kinds), chance)
        assert read(text="kept", **content).text.startswith("kept")
        assert read(text="kept", reply_to_message={"message_id": 7, **content}).text == "kept"
