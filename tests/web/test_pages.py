"""What becomes of a page's HTML."""

import codecs
import random

import pytest

from hermes_gateway.tools.documents import html_page
from hermes_gateway.tools.vouching.urls import urls_in
from tests.web.documents import read

URL = "https://birds.example/news/"
PROSE = "<p>The kestrel hovers over the verge, watching for voles, and drops when one of them moves.</p>" * 9
LINKS = "".join(f'<li><a href="{n}">Report number {n} on falcons</a></li>' for n in range(40))
CHINESE = "红隼是一种小型猛禽，常在空中悬停，寻找地面上的田鼠和昆虫。它们分布在欧洲、亚洲和非洲的大部分地区。"


def text_of(markup, kind="article"):
    return read(markup.encode(), kind, "", URL)


def test_an_article_loses_its_surroundings_and_keeps_its_own_lists_and_tables():
    markup = f"""<title>Kestrels</title><div class="menu"><ul>{LINKS}</ul></div><h1>A hover</h1>
        <div>{PROSE}<table><tr><th>Year<th>Pairs<tr><td>2026<td>12<sup>2</sup></table>
        <ul><li><a href="/map">Map</a><li><code><a href="api">count_all</a></code></ul>
        <img src="a.jpg" alt="A kestrel"><img src="dot.gif"></div>
        <div id="comments"><p>First comment.</p></div><footer>Imprint</footer>"""
    found = text_of(markup)
    assert found.content.startswith("# A hover\n\nThe kestrel hovers")
    assert found.content.endswith(
        "| Year | Pairs |\n| --- | --- |\n| 2026 | 12<sup>2</sup> |\n\n"
        f"- [Map](https://birds.example/map)\n- [`count_all`]({URL}api)\n\n![A kestrel]({URL}a.jpg)"
    )
    assert (found.title, "full=true" in found.note) == ("Kestrels", True)
    whole = text_of(markup, "page")
    assert all(words in whole.content for words in (f"({URL}39)", "First comment.", "Imprint"))
    assert whole.note == ""
    assert "Imprint" not in text_of(f"<main>{PROSE}</main><div>Imprint</div>").content
    assert "Imprint" not in text_of(f"<article>{PROSE}</article><div>Imprint</div>").content
    assert "Home" not in text_of(f"<body><nav>Home</nav>{PROSE}").content


@pytest.mark.parametrize(
    ("markup", "words"),
    [
        (f"<div>{PROSE}</div><div><ul>{LINKS}</ul></div>", f"[Report number 39 on falcons]({URL}39)"),
        (f"<h1>Contents</h1><nav><ul>{LINKS}</ul></nav>", f"({URL}39)"),
        (f"<div>{PROSE}</div><div><table><tr><td>Price<td>12</table></div>", "| Price | 12 |"),
        ("".join(f'<div class="comment"><div>{PROSE}<p>Post {n}</div></div>' for n in range(4)), "Post 3"),
        ('<pre><a href="a.tar">a.tar</a>   12 kB\n</pre>', f"[a.tar]({URL}a.tar)   12 kB"),
        ("<table><tr><td><h1>Shop</h1><p>One<p>Two</table>", "# Shop\n\nOne\n\nTwo"),
        ("<ol start=4><li>a<ul><li>b</ul><li>c</ol>", "4. a\n   - b\n5. c"),
        (
            "<table><tr><td rowspan=2>a<td colspan=2>b|<td>c<tr><td>d<tr><td>e",
            "| a | b\\| | | c |\n| --- | --- | --- | --- |\n|  | d |  |  |\n| e |  |  |  |",
        ),
        ("<table><tr>" + "<td><a href=a>a</a><td>" * 3, f"| [a]({URL}a) |  | [a]({URL}a) |"),
        ('<dl><dt>open()<a href="#open">¶</a><dd><p>One<p>Two</dl>', "open()\n\nOne\n\nTwo"),
        (
            "<blockquote>a<br>b</blockquote><pre>if a:\n  <code>b</code></pre>",
            "> a  \n> b\n\n```\nif a:\n  b\n```",
        ),
        ('<p>a <i> b\n</i> <a href="?q#c d"> c </a>d', f"a b [c]({URL}?q#c%20d) d"),
        (f"<main>Search</main><div>{PROSE}</div>", "The kestrel hovers"),
        ("<html><body>Start</body></html><p>After the end", "After the end"),
        ("<html><head><odd-tag>In the head</odd-tag>", "In the head"),
        ("<small><div>" * 200 + "Deep", "Deep"),
        ("<div>" * 1500 + "Deep", "Deep"),
        ('<?xml version="1.0" encoding="UTF-8"?><html><p>a\0b&#1; <a href="http://[">c</a>', " c"),
        ('<frameset><frame src="menu.html"></frameset>', f"({URL}menu.html)"),
        ('<a href="x"><h2>Card</h2><p>More</p></a>', f"Card More]({URL}x)"),
    ],
    ids=lambda it: it[:20],
)
def test_other_pages_keep_their_content(markup, words):
    assert words in text_of(markup).content


def test_links_vouch_for_where_they_lead():
    targets = ["Kestrel_(bird)", "?a=1&copy=2", "/a_b*c", "https://münchen.example/"]
    anchors = "".join(f'<a href="{each}" title="Title">[1]</a>' for each in targets)
    wanted = {f"{URL}Kestrel_(bird)", f"{URL}?a=1&copy=2", "https://birds.example/a_b*c"}
    wanted.add("https://xn--mnchen-3ya.example/")
    for place in ("<p>", "<pre>", "<code>", "<h2>", "<table><tr><td>"):
        assert wanted <= set(urls_in(text_of(place + anchors).content)), place


def test_embedded_data_and_links_that_lead_nowhere_leave_only_their_words():
    markup = """<p><img src="data:image/png;base64,AAAA" alt="One"> <a href="javascript:go()">two</a>
        <a href="#top">three</a> <video src="data:video/mp4;base64,AAAA"><source src="a.mp4">four</video>
        <a href=" DATA:text/plain,AAAA">five</a><img src="data:image/png;base64,AAAA">"""
    assert text_of(markup).content.split() == ["One", "two", "three", "four", "five"]


def test_no_tag_soup_fails_or_loses_the_text():
    chance = random.Random(3)
    tags = ["p", "div", "a", "table", "tr", "td", "th", "ol", "li", "pre", "h1", "nav", "main", "o:p", "body"]
    tags += ["br", "dd", "code", "ul", "blockquote"]
    attributes = [
        "",
        ' href="&#1;x"',
        ' colspan="²"',
        ' start="-"',
        " rowspan=2",
        ' a"b=1',
        ' alt="&#2;"',
        ' {x}="1"',
    ]
    for _ in range(60):
        pieces = [
            f"<{chance.choice(['', '', '/'])}{chance.choice(tags)}{chance.choice(attributes)}>"
            for _ in range(12)
        ]
        pieces += ["&#1;", "&#xFFFF;", "<img alt=&#3;>", "<article>" + PROSE + "</article>"]
        chance.shuffle(pieces)
        for kind in ("article", "page"):
            assert text_of("".join(pieces), kind).content.count("The kestrel hovers") == 9, pieces


def test_a_page_says_what_it_lacks(monkeypatch):
    assert text_of("").content == ""
    assert "JavaScript" in text_of('<div id="app"></div><script src="app.js"></script>').note
    monkeypatch.setattr(html_page, "MAX_ELEMENTS", 20)
    found = text_of(f"<ul>{LINKS}</ul>")
    assert ("number 3 " in found.content, "number 39" in found.content) == (True, False)
    assert "only its first part" in found.note
    found = text_of("x" * 2_000_001, "text")
    assert (len(found.content), "download it" in found.note) == (2_000_000, True)


@pytest.mark.parametrize(
    ("head", "header", "encoding", "words"),
    [
        ('<meta charset="gbk">', "", "gbk", "红隼"),
        ("<META HTTP-EQUIV=Content-Type CONTENT='text/html; charset=GB2312'>", "", "gbk", "朱镕基"),
        ("<!-- <meta charset=utf-8> --><meta charset=x-sjis>", "none", "cp932", "①番"),
        ('<?xml version="1.0" encoding="koi8-r"?>', "", "koi8-r", "Пустельга"),
        ('<meta charset="gbk">', "utf-8", "utf-8", "红隼"),
        ('<meta charset="utf-16">', "us-ascii", "utf-8", "红隼"),
        ("", "ISO-8859-1", "cp1252", "“Café” €"),
        ("", "gbk", "utf-16", "红隼"),
        ("", "gbk", "utf-8-sig", "红隼"),
        ('<meta charset="zlib">', "", "gbk", CHINESE),
    ],
)
def test_the_character_set_is_found(head, header, encoding, words):
    found = read(f"{head}<title>{words}</title><p>{words}".encode(encoding), "article", header, URL)
    assert (found.title, found.content) == (words, words)


def test_one_bad_byte_does_not_spoil_utf_8():
    assert read(CHINESE.encode() + codecs.BOM_UTF8[:1], "text").content == f"{CHINESE}\ufffd"
