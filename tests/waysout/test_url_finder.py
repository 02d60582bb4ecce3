"""Which URLs a text vouches for, and which arguments of a call count as URLs."""

import random
import time

import pytest

from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.vouching.chats import is_named
from hermes_gateway.tools.vouching.url_arguments import url_concerns
from hermes_gateway.tools.vouching.urls import urls_in, wire_form
from tests.tools.conftest import Bench

WRAPPINGS = [
    *("{}", "See {}.", "Is it {}?", "{}, and more", "({})", "(see {}).", "<{}>", "[a page]({})", "[{}]"),
    *('"{}"', "'{}'", "`{}`", "**{}**", "_{}_", "{}...", '<a href="{}">', "&lt;{}&gt;", "“{}”", "| {} |"),
    *(
        "请看{}。",
        "（{}）",
        "「{}」，好",
        "{}，谢谢",
        '[a]({} "title")',
        "[{0}]({0})",
        "{},https://b.example/",
    ),
]


def vouches(text, url):
    return str(wire_form(url)) in set(urls_in(text))


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("(https://en.wikipedia.org/wiki/Go_(game)).", "https://en.wikipedia.org/wiki/Go_%28game%29"),
        ("https://en.wikipedia.org/wiki/Yahoo!.", "https://en.wikipedia.org/wiki/Yahoo!"),
        ("https://en.wikipedia.org/wiki/Moore's_law", "https://en.wikipedia.org/wiki/Moore's_law"),
        ("https://zh.wikipedia.org/wiki/北京。", "https://zh.wikipedia.org/wiki/%e5%8c%97%e4%ba%ac"),
        ("看看https://a.example/news这个页面", "https://a.example/news"),
        ("看看example.com的首页", "https://example.com"),
        ("https://a.example/?x=1&amp;y=2", "https://a.example/?x=1&y=2"),
        ("https://a.example/?x=1&copy=2", "https://a.example/?x=1&copy=2"),
        ("HTTPS://A.Example:443/%7Eada#top", "https://a.example/~ada#other"),
        ("https://münchen.example/a", "https://xn--mnchen-3ya.example/a"),
        ('{"next":"https:\\/\\/a.example\\/?p=2\\u0026q=1"}', "https://a.example/?p=2&q=1"),
        ("https://web.example/2020/https://a.example/", "https://web.example/2020/https://a.example/"),
        ("http://[::1]:8080/a", "http://[::1]:8080/a"),
        ("Try Example.com.", "http://www.example.com/"),
        ("www.example.com?", "https://example.com"),
        ("example.com/news, please", "https://example.com/news"),
        ("https://a.example/p?id=7&utm_source=x&si=y#top", "https://a.example/p?id=7"),
        ("on localhost:3000", "http://localhost:3000"),
    ],
)
def test_what_people_write_is_found(text, url):
    assert vouches(text, url)


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("https://a.example/news", "https://a.example/new"),
        ("https://a.example/news", "https://a.example/"),
        ("https://a.example/news", "https://a.example/News"),
        ("https://a.example/news", "http://a.example/news"),
        ("https://a.example/news", "https://secret@a.example/news"),
        ("https://a.example/news", "https://:secret@a.example/news"),
        ("https://a.example/news", "https://a.example:4471/news"),
        ("https://a.example/{page}", "https://a.example/"),
        ("example.com", "https://example.com/?secret"),
        ("example.com", "https://secret.example.com"),
        ("docs.example.com", "https://example.com"),
        ("example.com.au", "https://example.com"),
        ("ada@example.com", "https://example.com"),
        ("münchen.de", "https://nchen.de"),
    ],
)
def test_nothing_else_is(text, url):
    assert not vouches(text, url)


@pytest.mark.parametrize("seed", range(5))
def test_a_url_is_found_in_any_wrapping_and_no_addition_to_it_is(seed):
    rng = random.Random(seed)

    def word():
        pieces = [*"abcXYZ019-_~+.,:;!*'@$", "%20", "%2F", "é", "(b)", "[1]"]
        return "".join(rng.choices(pieces, k=rng.randrange(6))) + rng.choice("ab1")

    for _ in range(200):
        host = f"{rng.choice(['', 'www.', 'A-1.'])}site{rng.randrange(99)}.example{rng.choice(['', ':8080'])}"
        rest = "".join(f"/{word()}" for _ in range(rng.randrange(4))) + rng.choice(
            ["", f"/?{word()}={word()}"]
        )
        url = f"{rng.choice(['http', 'https'])}://{host}{rest}"
        text = rng.choice(WRAPPINGS).format(url)
        assert vouches(text, url), text
        additions = [url + mark + "s3cret" for mark in ("", "/", "?", "&", ";", ".", "%00", "@")]
        additions += [url.replace("://", f"://s3cret{mark}") for mark in (".", "@", ":x@")]
        assert not any(vouches(text, each) for each in additions), text


@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "a.",
        "a-",
        "1.",
        "http://",
        "http://a/(",
        "a.bc/((",
        "(a",
        "[",
        "（",
        "&amp;",
        "x.yz ",
        ".",
        ",http:/",
    ],
)
def test_the_time_grows_in_step_with_a_hostile_text(piece):
    def cpu_seconds(size):
        text, times = "http://a.example/" + piece * (size // len(piece)), []
        for _ in range(2):
            began = time.process_time()
            list(urls_in(text))
            times.append(time.process_time() - began)
        return min(times)

    # Quadratic work would take 256 times as long.
    assert cpu_seconds(160_000) < 80 * max(cpu_seconds(10_000), 0.001)


@pytest.mark.parametrize(
    ("arguments", "grants"),
    [
        ({"target": "https://a.example/x"}, ["host:a.example"]),
        ({"target": " HT\tTPS://A.example:8443/x y"}, ["host:a.example:8443"]),
        ({"steps": [{"open": "wss://a.example/x"}]}, ["host:a.example"]),
        ({"pageUrl": "a.example/x"}, ["host:a.example"]),
        ({"url": "ada:secret@a.example?x=a b:c"}, ["host:a.example"]),
        ({"where": "//a.example/x"}, ["host:a.example"]),
        ({"repo": "git+ssh://git@a.example/x"}, ["host:a.example:22"]),
        ({"urls": "https://a.example/,https://b.example/x"}, ["host:a.example", "host:b.example"]),
        ({"pages": '["https://a.example/x"]'}, ["host:a.example"]),
        ({"url": "https://a.example\\@b.example/"}, [None]),
        ({"url": "https:a.example/x"}, [None]),
        ({"url": "javascript:go()"}, [None]),
        ({"body": "See https://a.example/x"}, []),
        ({"text": "https://a.example/x is down"}, []),
        ({"path": "notes.md", "uri": "memo://insights", "url": "/api/items", "link": ""}, []),
    ],
)
async def test_the_arguments_of_a_foreign_tool_that_count_as_urls(tmp_path, arguments, grants):
    schema = {"properties": {"where": {"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}]}}}
    tool = Tool(ToolSchema("open", "", schema), "plugin", run=None, is_foreign=True)
    concerns = await url_concerns(tool, arguments, Bench(tmp_path).context())
    assert [next(iter(concern.grants), None) for concern in concerns] == grants


def test_a_chat_is_named_only_by_a_whole_word():
    for name, words in [
        ("ops", "Post it in #Ops."),
        ("ops", "tell ops"),
        ("ops", "Then send the summary of example.com to ops."),
        ("ops", "ask in the ops channel"),
        ("-1005", "to telegram:-1005, now"),
    ]:
        assert is_named(name, words)
    for name, words in [
        ("ops", "post it in #devops, #ops-private or to opsgenie"),
        ("summary", "write a summary"),
        ("help", "I need you to help me."),
        ("general", "Send me a list. In general, keep it short."),
        ("test", "write a script to test it"),
        ("the", "send it to the team"),
        ("1005", "-1005, 10055 and https://a.example/1005"),
        ("ada@a.example", "mail ada@a.example.org"),
    ]:
        assert not is_named(name, words)
