import asyncio
import time

import pytest
import structlog.testing

from hermes_gateway.envelope import Address, Button, Part, Source
from hermes_gateway.platforms.errors import Conflict, Misconfigured, OutcomeUnknown, Refused
from hermes_gateway.testing.platform import HALF_AN_EMOJI, NOT_UTF8
from hermes_gateway.testing.telegram import BOT
from hermes_gateway.testing.waiting import until


async def test_the_first_request_is_a_poll_and_nothing_is_confirmed_before_it_is_stored(bench, telegram):
    bench.disk_works.clear()
    await telegram.say("hello")
    bench.listen()
    await until(lambda: telegram.calls)
    await asyncio.sleep(0.05)
    assert [method for method, _ in telegram.calls] == ["getUpdates"]

    bench.disk_works.set()
    await until(lambda: not telegram.updates.pending)
    (message,) = bench.accepted
    assert message.text == "hello"
    assert message.source == Source("telegram", "1001", "1001", user_name="User1001", chat_name="User1001")
    assert not telegram.called("getMe")


async def test_what_another_program_left_behind_is_undone_and_the_backlog_kept(
    bench, telegram, reserved_port
):
    await telegram.say("waiting")
    telegram.updates.set_webhook(
        {"url": f"http://127.0.0.1:{reserved_port}/old", "allowed_updates": ["poll"]}
    )
    bench.listen()
    await bench.received(1)
    await telegram.say("fresh")
    assert [message.text for message in await bench.received(2)] == ["waiting", "fresh"]


async def test_update_ids_may_start_again_lower(bench, telegram):
    bench.listen()
    await telegram.say("before")
    await until(lambda: not telegram.updates.pending)
    telegram.updates.next_id = 5
    await telegram.say("a week later")
    await until(lambda: not telegram.updates.pending)
    assert [message.text for message in bench.accepted] == ["before", "a week later"]


async def test_an_unreadable_update_blocks_nothing(bench, telegram):
    telegram.updates.add("message", {"message_id": "not a number"})
    telegram.updates.add("message", ["not", "an", "object"])
    await telegram.say("", new_chat_title="Renamed")
    await telegram.say("next")
    bench.listen()
    await until(lambda: not telegram.updates.pending)
    assert [message.text for message in bench.accepted] == ["next"]


@pytest.mark.parametrize("by_webhook", [False, True])
async def test_broken_characters_in_any_field_are_replaced(bench, telegram, reserved_port, by_webhook):
    broken = f"{HALF_AN_EMOJI} {NOT_UTF8}"
    sender = {"id": 1001, "first_name": broken, "language_code": broken}
    await telegram.say(broken, **{"from": sender})
    webhook = {"webhook_url": f"http://127.0.0.1:{reserved_port}/", "webhook_port": str(reserved_port)}
    bench.listen(**webhook if by_webhook else {})
    (message,) = await bench.received(1)
    assert message.text == message.source.user_name == "\ufffd \ufffd"


async def test_each_way_of_losing_the_connection_has_its_own_error(bench, telegram):
    with pytest.raises(Misconfigured, match="TELEGRAM_BOT_TOKEN"):
        await bench.adapter(token="1:revoked").listen()

    older = bench.listen()
    await until(lambda: any(poll["timeout"] for poll in telegram.called("getUpdates")))
    newer = bench.listen()
    with pytest.raises(Conflict):
        await older

    await until(lambda: sum(poll["timeout"] > 0 for poll in telegram.called("getUpdates")) == 2)
    await telegram.drop_connections()
    with pytest.raises(OutcomeUnknown):
        await newer


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("just chatting", ("just chatting", False)),
        ("@our_bot hi", ("hi", True)),
        ("😀😀 @Our_Bot what now", ("😀😀 what now", True)),
        ("@our_bot", ("@our_bot", True)),
        ("@our_bot2 hi", ("@our_bot2 hi", False)),
        ("mail me@our_bot", ("mail me@our_bot", False)),
        ("/new@our_bot now", ("/new now", True)),
        ("@our_bot /new", ("/new", True)),
        ("/new", ("/new", False)),
        ("/new@other_bot", None),
    ],
)
async def test_who_a_group_message_is_for(bench, telegram, typed, read):
    await telegram.say(typed, chat=telegram.group)
    bench.listen()
    await until(lambda: not telegram.updates.pending)
    assert [(message.text, message.addressed) for message in bench.accepted] == ([read] if read else [])


async def test_quotes_and_topics(bench, telegram):
    adapter = bench.adapter()
    bench.listen(adapter)
    await adapter._deliver(Address("telegram", telegram.group), Part("One. Two."), key="k", reply_to="")
    ours = telegram.shown[0]
    await telegram.say("why?", chat=telegram.group, quote=ours, message_thread_id=1)
    await telegram.say("and this?", chat=telegram.group, quote=ours)
    await telegram.say("in a topic", chat=telegram.forum, thread=telegram.topic)
    await telegram.say("in General", chat=telegram.forum)
    telegram.updates.pending[1]["message"]["quote"] = {"text": "Two.", "position": 5}

    reply, excerpt, topic, general = await bench.received(4)
    assert (reply.addressed, reply.quoted_id, reply.quoted_text) == (True, ours.message_id, "One. Two.")
    assert (reply.source.chat_type, reply.source.thread_id) == ("group", "")
    assert excerpt.quoted_text == "One. Two.\n[The part that the user points to] Two."
    assert (topic.source.chat_type, topic.source.thread_id) == ("forum", telegram.topic)
    assert (topic.addressed, topic.quoted_id) == (False, "")
    assert general.source.thread_id == ""


async def test_the_model_gets_what_the_client_hid_in_entities(bench, telegram):
    entities = [
        {"type": "text_mention", "offset": 0, "length": 6, "user": BOT},
        {"type": "text_link", "offset": 10, "length": 4, "url": "https://example.org/"},
        {"type": "bold", "offset": 10, "length": 2},
        {"type": "pre", "offset": 15, "length": 3, "language": "sh"},
    ]
    await telegram.say("Hermes 😀 this\npwd", entities=entities)
    await telegram.say("", sticker={"file_id": "s", "emoji": "👍"})
    await telegram.say("", location={"latitude": 1.5, "longitude": 2})
    bench.listen()
    assert [message.text for message in await bench.received(3)] == [
        "😀 [this](https://example.org/)\n```sh\npwd\n```",
        "[Sticker] 👍",
        "[Location] 1.5, 2.0",
    ]


async def test_borrowed_voices_carry_no_authority(bench, telegram):
    await telegram.say(
        "hi", chat=telegram.group, sender_chat={"id": int(telegram.group), "type": "supergroup"}
    )
    await telegram.say("/approve", forward_origin={"type": "hidden_user"})
    bench.listen()
    anonymous, forwarded = await bench.received(2)
    assert anonymous.source.user_id == ""
    assert forwarded.text == "[Forwarded]\n> /approve"


async def test_albums_and_long_pastes_announce_more_and_files_are_fetched_on_demand(bench, telegram):
    adapter = bench.adapter()
    bench.listen(adapter)
    await telegram.say("compare", files={"a.png": b"picture", "b.pdf": b"paper"})
    await telegram.say("", files={"note.ogg": b"sound"})
    await telegram.say("x" * 4096)
    await telegram.say("the rest")
    messages = await bench.received(5)
    assert [message.continues for message in messages] == [True, True, False, True, False]
    assert not telegram.called("getFile")

    files = [file for message in messages for file in message.attachments]
    assert [(file.kind, file.name, await adapter.download(file, 100)) for file in files] == [
        ("image", "photo.jpg", b"picture"),
        ("document", "b.pdf", b"paper"),
        ("voice", "voice.ogg", b"sound"),
    ]
    for too_large in (files[0], type(files[0])("image", files[0].handle, size=0)):
        with pytest.raises(Refused, match="larger than 6"):
            await adapter.download(too_large, 6)


async def test_a_press_is_the_pressers_command_in_that_chat(bench, telegram):
    adapter = bench.adapter()
    bench.listen(adapter)
    question = Part("Run it?", buttons=(Button("Yes", "/approve 7"), Button("Odd", "no command")))
    await adapter._deliver(Address("telegram", telegram.group), question, key="k", reply_to="")
    await telegram.press(telegram.shown[0], "Odd")
    await telegram.press(telegram.shown[0], "Yes", user=telegram.friend)
    await until(lambda: not telegram.unanswered_presses)
    (press,) = bench.accepted
    assert (press.text, press.addressed) == ("/approve 7", True)
    assert (press.source.user_id, press.source.chat_id) == (telegram.friend, telegram.group)


async def test_a_group_that_becomes_a_supergroup_is_followed(bench, telegram):
    telegram.migrate("-55", telegram.group)
    bench.listen()
    await until(lambda: not telegram.updates.pending)
    assert set(bench.moves) == {("-55", telegram.group)}


async def test_the_menu_holds_the_names_that_telegram_takes_and_is_set_once(bench, telegram):
    first = bench.listen()
    await until(lambda: bench.state)
    assert [entry["command"] for entry in telegram.commands] == ["new", "bare"]
    first.cancel()
    bench.listen()
    await telegram.say("after a restart")
    await until(lambda: bench.adapters[1].receiving.state == "ok" and not telegram.updates.pending)
    assert len(telegram.called("setMyCommands")) == 1


async def test_a_webhook_takes_only_calls_with_the_secret_and_answers_once_stored(
    bench, telegram, reserved_port
):
    url = f"http://127.0.0.1:{reserved_port}/telegram"
    bench.disk_works.clear()
    await telegram.say("sent while it was down")
    listener = bench.listen(webhook_url=url, webhook_port=str(reserved_port), poll_timeout=1)
    await until(lambda: telegram.updates.webhook)
    secret = telegram.updates.webhook["secret_token"]
    update = telegram.updates.pending[0]
    for given, body, status in [("", update, 403), ("wröng", update, 403), (secret, [], 400)]:
        async with bench.http.post(
            url, json=body, headers={"X-Telegram-Bot-Api-Secret-Token": given}
        ) as answer:
            assert answer.status == status
    assert telegram.updates.pending

    with structlog.testing.capture_logs() as lines:
        began = time.monotonic()
        for _ in range(30):
            async with bench.http.post(url, json=update) as answer:
                assert answer.status == 403
    assert len(lines) <= time.monotonic() - began + 1

    bench.disk_works.set()
    await until(lambda: not telegram.updates.pending)
    assert [message.text for message in bench.accepted] == ["sent while it was down"]
    assert not telegram.called("getUpdates")

    telegram.updates.webhook["secret_token"] = "mangled-on-the-way"
    await telegram.say("undeliverable")
    await until(lambda: "cannot deliver" in bench.adapters[0].receiving.last_error)

    telegram.updates.set_webhook({})
    with pytest.raises(Conflict, match="webhook"):
        await listener
