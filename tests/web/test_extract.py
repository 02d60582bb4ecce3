"""`web_extract` on loopback: kinds of content, reading on, and the services that read pages."""

import asyncio
import random

import pytest
from aiohttp import web
from yarl import URL

from hermes_gateway.config.settings import Web
from hermes_gateway.system.net import serve
from hermes_gateway.tools.documents import conversion
from hermes_gateway.tools.vouching.urls import mentions
from hermes_gateway.tools.web import extract, public_urls
from hermes_gateway.tools.worker import worker_slots
from tests.web.documents import pdf


@pytest.fixture
async def served(bench):
    """A map from a path to a content type and a body, and a function that reads such paths."""
    pages = {}

    async def answer(request):
        kind, body = pages[request.path]
        return web.Response(body=body, headers={"Content-Type": kind, "Content-Security-Policy": "a" * 9000})

    async def read(*paths, **options):
        return (
            await bench.run("web_extract", urls=[f"http://127.0.0.1:{port}{it}" for it in paths], **options)
        )["results"]

    bench.settings["web"] = Web(allowed_addresses=("127.0.0.1",), extract_char_limit=1000)
    async with serve("127.0.0.1", 0, [web.get("/{path}", answer)]) as port:
        yield pages, read


async def test_each_kind_of_content(served):
    pages, read = served
    pages["/gbk"] = "text/html", '<meta charset="gbk"><p>红隼'.encode("gbk")
    pages["/get.php"] = "application/octet-stream", pdf("Kestrels")
    pages["/json"] = "application/ld+json", b'{"a": "<b>  c"}'
    pages["/script"] = "application/x-sh", b"if a < b\n  c"
    pages["/zip"] = "application/zip", b"PK\x03\x04\0\0"
    *texts, archive, sixth = await read(*pages, "/sixth")
    assert [it["content"] for it in texts] == [
        "红隼",
        "[Page 1 of 1]\nKestrels",
        '{"a": "<b>  c"}',
        "if a < b\n  c",
    ]
    assert "application/zip, not text" in archive["error"]
    assert "Call again" in sixth["error"]


async def test_large_downloads_wait_on_disk_for_one_worker_and_hold_up_no_small_page(
    bench, served, monkeypatch
):
    pages, read = served
    monkeypatch.setattr(conversion, "SMALL_PAGE_BYTES", 50)
    monkeypatch.setattr(extract, "SMALL_PAGE_BYTES", 50)
    pages["/text"] = "text/xml", f'<?xml version="1.0" encoding="koi8-r"?>{"я" * 50}'.encode("koi8-r")
    pages["/small"] = "text/html", b"<p>Small"
    async with worker_slots("documents", 1):
        large = asyncio.create_task(read("/text"))
        assert (await read("/small"))[0]["content"] == "Small"
        assert not large.done()
    assert (await large)[0]["content"].endswith("я" * 50)
    assert list((bench.home / "cache" / "web").iterdir()) == []


async def test_reading_on_gives_the_rest_of_the_same_version(served):
    pages, read = served
    whole = "".join(f"Line {n}\n" for n in range(9000))
    pages["/log"] = "text/plain", whole.encode()
    [page] = await read("/log")
    assert (990 < len(page["content"]) <= 1000, page["total_chars"]) == (True, len(whole))
    pages["/log"], parts = ("text/plain", b"New"), [page["content"]]
    while page["truncated"]:
        [page] = await read("/log", offset=page["next_offset"], char_limit=10**6)
        parts.append(page["content"])
    assert ("".join(parts), len(parts), "next_offset" in page) == (whole, 3, False)
    assert (await read("/log"))[0]["content"] == "New"
    assert "only 3 characters" in (await read("/log", offset=50))[0]["error"]


async def test_an_offset_counts_in_the_full_text_if_that_was_read_last(served):
    pages, read = served
    pages["/a"] = "text/html", b"<nav>Menu</nav><p>One two three four"
    [start] = await read("/a", full=True, char_limit=10)
    [rest] = await read("/a", offset=start["next_offset"])
    assert (start["content"], rest["content"]) == ("Menu\n\nOne ", "two three four")


def test_parts_cover_a_text_and_never_vouch_for_half_of_a_url():
    chance = random.Random(5)
    pieces = [
        "word ",
        "\n",
        "红" * 3000,
        "https://a.example/?to=https://b.example/abcdef ",
        '"https://c.example/x"',
    ]
    pieces += [f" https://d.example/{'x' * 9000}=https://e.example/{'y' * 9000} "]
    for _ in range(30):
        text = "".join(chance.choices(pieces, k=8))
        links, start = set(mentions(text)), 0
        while start < len(text):
            limit = chance.choice([1, 20, 9000])
            end = extract.end_of_part(text, start, limit)
            assert start < end <= start + limit
            assert set(mentions(extract.with_whole_urls(text, start, end))) <= links
            start = end
    assert extract.with_whole_urls("a https://a.example/long b", 0, 9) == "a https://a.example/long"


@pytest.mark.parametrize(
    ("name", "reason"), [("tavily", "Failed to fetch"), ("exa", "NOT_FOUND"), ("firecrawl", "404")]
)
async def test_a_service_reads_only_public_pages(bench, services, served, monkeypatch, name, reason):
    pages, read = served
    bench.environment |= services.env(name)
    pages["/own"] = "text/plain", b"Fetched here."
    assert (await read("/own"))[0]["content"] == "Fetched here."

    async def fetch(url):
        return (await bench.run("web_extract", urls=url))["results"][0]

    front = f"{services.url}/"
    services.pages[front] = "Read there. " * 200
    assert "404" in (await fetch(front))["error"]
    # From here on, loopback stands for a public address.
    monkeypatch.setattr(public_urls, "may_connect", lambda *_: True)
    assert "404" in (await fetch(front))["error"], "It is among the allowed addresses."
    for private in (URL(front).with_user("ada"), URL(front) % "X-Amz-Signature=1", URL(front) % "rlkey=1"):
        assert not await public_urls.is_public(private, ())
    assert await public_urls.is_public(URL(front) % "author=ada&keywords=owl", ())
    bench.settings["web"] = Web(extract_char_limit=1000)
    # Nobody has vouched for this one.
    assert "private address" in (await read("/own"))[0]["error"]
    assert services.asked == []

    page = await fetch(front)
    assert (page["content"], page["next_offset"]) == ("Read there. " * 83, 996)
    del services.pages[front]
    assert reason in (await fetch(front))["error"]
    assert (services.asked, bench.notices) == ([(name, front)] * 2, [])
    services.has_credit = False
    assert "credit is used up" in (await fetch(front))["error"] == bench.notices[0]
