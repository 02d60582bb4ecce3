import asyncio
import traceback

import pytest
from aiohttp import web

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.envelope import Address, Attachment, Button, Part, Upload
from hermes_gateway.platforms.errors import OutcomeUnknown, PlatformError, Refused, Throttled
from hermes_gateway.system import net

OWNER = Address("telegram", "1001")


async def deliver(adapter, part, to=OWNER, reply_to=""):
    return await adapter._deliver(to, part, key="key", reply_to=reply_to)


async def test_markdown_becomes_entities_counted_in_utf16(bench, telegram):
    adapter = bench.adapter()
    (part,) = adapter.render("😀 **bold** [site](https://example.org)\n\n```py\nx\n```")
    assert await deliver(adapter, part) == telegram.shown[0].message_id
    assert telegram.texts() == ["😀 bold site\n\nx"]
    assert telegram.shown[0].raw["entities"] == [
        {"type": "bold", "offset": 3, "length": 4},
        {"type": "text_link", "offset": 8, "length": 4, "url": "https://example.org"},
        {"type": "pre", "offset": 14, "length": 1, "language": "py"},
    ]


async def test_refused_formatting_costs_no_word_and_no_link(bench, telegram):
    telegram.refuses_entities = True
    adapter = bench.adapter()
    for part in adapter.render("**see** [this](https://example.org/page) " * 500):
        await deliver(adapter, part)
    words = " ".join(telegram.texts()).split()
    assert [words.count(word) for word in ("see", "this", "https://example.org/page")] == [500] * 3


@pytest.mark.parametrize(
    ("how", "failure"),
    [("down", PlatformError), ("throttled", Throttled), ("refused", Refused), ("unanswered", OutcomeUnknown)],
)
async def test_a_failed_send_says_what_recovery_needs(bench, telegram, how, failure):
    telegram.fail_sends(how, wait=30)
    with pytest.raises(PlatformError) as raised:
        await deliver(bench.adapter(), Part("hi"))
    assert raised.type is failure
    assert how != "throttled" or raised.value.seconds == 30
    assert len(telegram.calls) == 1


async def test_no_error_shows_the_token(bench, telegram, reserved_port):
    async def misbehave(request):
        match request.match_info["how"]:
            case "page":
                return web.Response(status=404, text=f"<h1>{request.path}</h1>")
            case "echo":
                return web.json_response({"ok": False, "description": request.path}, status=500)
            case "loop":
                raise web.HTTPTemporaryRedirect(request.path)
        request.transport.write(b"not HTTP\r\n\r\n")
        return web.Response()

    async with net.serve("127.0.0.1", 0, [web.post("/{how}/{rest:.*}", misbehave)]) as port:
        urls = [f"http://127.0.0.1:{port}/{how}/bot" for how in ("page", "echo", "loop", "garbage")]
        for url in (*urls, f"http://127.0.0.1:{reserved_port}/bot"):
            with pytest.raises(PlatformError) as raised:
                await deliver(bench.adapter(base_url=url), Part("hi"))
            assert not isinstance(raised.value, Refused)
            assert telegram.token not in "".join(traceback.format_exception(raised.value))


async def test_a_message_finds_its_topic_or_else_its_chat(bench, telegram):
    adapter = bench.adapter()
    for thread in (telegram.topic, "1", "404"):
        await deliver(adapter, Part("hi"), Address("telegram", telegram.forum, thread))
    assert [message.thread for message in telegram.shown] == [telegram.topic, "", ""]

    telegram.migrate("-55", telegram.group, announce=False)
    await deliver(adapter, Part("moved"), Address("telegram", "-55"), reply_to="3")
    assert telegram.texts(telegram.group) == ["moved"]
    assert bench.moves == [("-55", telegram.group)]


async def test_edits_deletes_drafts_and_typing(bench, telegram):
    adapter = bench.adapter()
    sent = await deliver(adapter, Part("Run it?", buttons=(Button("Yes", "/approve"),)))
    assert telegram.shown[0].buttons == {"Yes": "/approve"}
    for _ in range(2):
        await adapter._edit(OWNER, sent, Part("Approved"))
    assert (telegram.texts(), telegram.shown[0].buttons) == (["Approved"], {})
    for _ in range(2):
        await adapter._delete(OWNER, sent)
    with pytest.raises(Refused):
        await adapter._edit(OWNER, sent, Part("Gone"))

    await adapter._draft(OWNER, 7, adapter.render("So **far**")[0])
    await adapter.send_typing(telegram.forum, {"thread_id": telegram.topic})
    assert (telegram.drafts, telegram.shown) == (["So far"], [])
    assert telegram.called("sendChatAction")[0]["message_thread_id"] == int(telegram.topic)


async def test_an_image_that_telegram_cannot_show_goes_as_a_file(bench, telegram, tmp_path):
    adapter = bench.adapter()
    files = {"chart.png": b"\x89PNG...", "drawing.svg": b"<svg/>", "报告 1.txt": b"words"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        await deliver(adapter, Part(upload=Upload(str(tmp_path / name), name, is_image="txt" not in name)))
    assert [message.files for message in telegram.shown] == [{name: files[name]} for name in files]
    assert ["photo" in message.raw for message in telegram.shown] == [True, False, False]
    with pytest.raises(Refused, match="cannot be read"):
        await deliver(adapter, Part(upload=Upload(str(tmp_path / "gone"), "gone", is_image=True)))
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(51 << 20)
    with pytest.raises(Refused, match="larger than the 50 MB"):
        await deliver(adapter, Part(upload=Upload(huge.name, "huge", is_image=True)))


async def test_requests_go_through_the_proxy(bench, telegram, reserved_port):
    # Nothing listens at the API's address, and the mock answers a proxy's absolute URLs too.
    adapter = bench.adapter(base_url=f"http://127.0.0.1:{reserved_port}/bot", proxy=telegram.url)
    await deliver(adapter, Part("relayed"))
    assert telegram.texts() == ["relayed"]


async def test_requests_go_through_a_socks_proxy(bench, telegram, reserved_port):
    asked_for = []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        await reader.read(100)
        writer.write(b"\x05\x00")
        asked_for.append(await reader.read(100))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        upstream = await asyncio.open_connection("127.0.0.1", int(telegram.url.rpartition(":")[2]))
        await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    adapter = bench.adapter(base_url="http://localhost:1/bot", proxy=f"socks5h://127.0.0.1:{reserved_port}")
    with pytest.raises(PlatformError, match="cannot be reached"):
        await deliver(adapter, Part("too early"))
    with pytest.raises(PlatformError, match="cannot be reached"):
        await adapter._api.download("files/1", 100)
    async with await asyncio.start_server(relay, "127.0.0.1", reserved_port):
        await deliver(adapter, Part("relayed"))
        await telegram.say("", files={"a.txt": b"words"})
        handle = telegram.updates.pending[0]["message"]["document"]["file_id"]
        assert await adapter.download(Attachment("document", handle), 100) == b"words"
        await adapter.close()
    assert telegram.texts() == ["relayed"]
    assert b"localhost" in asked_for[0]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("token", "bot123:hunter2"),
        ("proxy", "ftp://me:hunter2@127.0.0.1:1080"),
        ("proxy", "socks5://me:hunter2@127.0.0.1:99999"),
        ("webhook_secret", "hunter2!"),
        ("webhook_url", "bot.example.org"),
        ("poll_timeout", 0),
    ],
)
async def test_a_bad_setting_is_named_and_its_value_is_not(bench, key, value):
    with pytest.raises(ConfigError, match=f"(?i){key}") as raised:
        bench.adapter(**{key: value})
    assert "hunter2" not in str(raised.value)
