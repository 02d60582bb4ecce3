import os
import random
import time

from hermes_gateway.chat.inbound.attachments import safe_name
from hermes_gateway.chat.inbound.merging import Series
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.testing.conformance_chat import PICTURE
from hermes_gateway.testing.waiting import until


async def test_a_split_paste_is_one_turn_in_a_group_and_across_a_crash(gateway, telegram, model, waiting):
    gateway.set_env(TELEGRAM_REQUIRE_MENTION="true")
    model.respond = lambda request: "read"
    first, second = "a" * 4000, "b" * 4000
    await gateway.start()
    await telegram.say(first, chat=telegram.group, mention=True)
    await telegram.say(second, chat=telegram.group)
    await telegram.say("/etc is the end", chat=telegram.group)
    await telegram.say("among ourselves", chat=telegram.group)
    assert (await model.asked()).user_text == f"{first}\n{second}\n/etc is the end"
    await waiting()

    model.gate.clear()
    await telegram.say(first)
    await telegram.say(second)
    await until(lambda: not telegram.updates.webhook_info()["pending_update_count"], "both to be stored")
    await gateway.kill()
    model.gate.set()
    await gateway.start()
    await telegram.next_message()
    await waiting()
    assert {request.user_text for request in model.requests[1:]} == {f"{first}\n{second}"}
    assert telegram.texts() == ["read"]

    await telegram.say(first)
    await telegram.say("/version")
    await until(lambda: len(telegram.texts()) == 3)
    assert model.requests[-1].user_text == first


def test_messages_that_were_written_apart_are_not_joined():
    def written(at):
        return Inbound("key", Source("telegram"), "text", sent_at=at, continues=True)

    series = Series(written(100))
    assert [series.take(None, written(at), False) for at in (101, 160, 161)] == [True, False, False]


async def test_edits_voice_notes_and_files_that_cannot_be_taken(gateway, telegram, model, waiting):
    gateway.configure(
        limits={"attachment_mb": 0.001}, roles={"guest": {"users": [f"telegram:{telegram.friend}"]}}
    )
    old, kept = (gateway.write(f"workspace/attachments/{name}", "") for name in (f"{1:013x}-1-old", "mine"))
    for path in (old, kept):
        os.utime(path, (0, time.time() - 31 * 86400))
    await gateway.start()
    message_id = await telegram.say("Pairs")
    await telegram.next_message()
    telegram.edit(message_id, "Paris")
    assert (await telegram.next_message()).text.startswith("echo: Paris\n\n[This is the user's edit")
    telegram.edit(message_id, "/new")
    assert "not run" in (await telegram.next_message()).text

    await telegram.say("see this", files={"big.txt": bytes(2000)})
    assert "larger than 0.001 MB" in (await telegram.next_message()).text
    assert "see this" in (await telegram.next_message()).text
    await telegram.say("", files={"note.ogg": b"/new please"})
    assert "need a transcription service" in (await telegram.next_message()).text
    await telegram.next_message()
    await telegram.say("", user=telegram.friend, files={"notes.txt": b"x"})
    assert "not available to you" in (await telegram.next_message(telegram.friend)).text
    assert not telegram.called("getFile")

    gateway.configure(stt={"base_url": model.base_url, "api_key": "${MOCK_MODEL_API_KEY}"})
    await gateway.reload()
    await telegram.say("", files={"note.ogg": b"/new please"})
    assert (await telegram.next_message()).text == "🎙️ /new please"
    assert (await telegram.next_message()).text == "echo: [Voice note] /new please"
    # A turn deletes nothing for its age, since the clock may just have leapt.
    assert set(kept.parent.iterdir()) == {old, kept}

    await telegram.say("a guest's picture", user=telegram.friend, files={"a.png": PICTURE})
    await until(lambda: "echo: a guest's picture" in telegram.texts(telegram.friend))
    assert len(model.requests[-1].images) == 1 and "send_file" not in model.requests[-1].tools


async def test_an_image_that_the_model_refuses_does_not_spoil_the_conversation(gateway, telegram, model):
    model.accepts_images = False
    await gateway.start()
    await telegram.say("what is this", files={"a.png": PICTURE})
    assert "could not take an image" in (await telegram.next_message()).text
    assert (await telegram.next_message()).text.startswith("echo: what is this")
    assert await telegram.ask("and now") == "echo: and now"
    assert [len(request.images) for request in model.requests] == [1, 0, 0]


async def test_a_file_is_sent_under_the_rule_for_reading(gateway, telegram, model, tool_error):
    gateway.write("workspace/id_rsa", "private")
    gateway.write("workspace/log.txt", f"the key is {model.api_key}")
    await gateway.start()
    for path, problem in (("log.txt", "secrets"), ("missing", "No such file"), (".", "folder")):
        model.will_call("send_file", {"path": path})
        await telegram.ask("send it")
        assert problem in tool_error()

    model.will_call("send_file", {"path": "id_rsa", "caption": "Here"})
    assert "id_rsa to this chat" in await telegram.ask("send it")
    assert not any(message.files for message in telegram.shown)
    await telegram.say("/approve")
    await until(lambda: telegram.texts()[-1] == "echo: send it")
    assert [(m.text, m.files) for m in telegram.shown[-3:-1]] == [("Here", {}), ("", {"id_rsa": b"private"})]

    gateway.write("workspace/fine.txt", "fine")
    telegram.fail_sends("refused", times=1)
    model.will_call("send_file", {"path": "fine.txt"})
    await telegram.say("another")
    await until(lambda: any("could not send fine.txt" in text for text in telegram.texts()))


def test_any_name_becomes_one_plain_path_component():
    assert safe_name("../../hooks/Année 2024 (1).pdf") == "Année_2024_1_.pdf"
    chance = random.Random(1)
    for _ in range(500):
        name = safe_name("".join(chance.choices("./\\\0\n -$`'a词\u202e\ud800", k=chance.randrange(400))))
        assert set(name) <= set(".-_a词file") and name.strip(".") and len(name.encode()) <= 120
