import subprocess
import sys

import pytest

from hermes_gateway.markdown import Dialect, to_markdown, to_spans


def styled(markdown, limit=4096):
    """Each part's text, and the words that each of its spans covers."""
    return [
        (text, [(span.kind, text[span.offset : span.offset + span.length]) for span in spans])
        for text, spans in to_spans(markdown, limit, len)
    ]


@pytest.mark.parametrize(
    ("markdown", "text", "spans"),
    [
        ("# Plan\n- a\n  - *b*\n\n3. c", "Plan\n\n• a\n  • b\n\n3. c", [("bold", "Plan"), ("italic", "b")]),
        ("**run `ls` now**", "run ls now", [("bold", "run "), ("code", "ls"), ("bold", " now")]),
        ("> a\n>> b", "a\n\nb", [("quote", "a\n\nb")]),
        ("**注意：**这里", "注意：这里", [("bold", "注意：")]),
        ("__init__.py has 2*3*4 snake_case", "__init__.py has 2*3*4 snake_case", []),
        ("<b>raw</b> &amp; <!-- kept -->", "<b>raw</b> &amp; <!-- kept -->", []),
        ("[notes](./a.md) [app](http://localhost:80)", "notes (./a.md) app (http://localhost:80)", []),
        ("![chart](https://example.org/c.png)", "chart", [("link", "chart")]),
        ("[see [1] `a[0]`](https://example.org)", "see [1] a[0]", [("link", "see [1] a[0]")]),
        ("[1]: https://example.org", "[1]: https://example.org", []),
        ("```py title=a.py\nx", "py title=a.py\nx", [("pre", "py title=a.py\nx")]),
        ("**Note:**see *a*/*b*", "Note:see a/b", [("bold", "Note:"), ("italic", "a"), ("italic", "b")]),
        ("#", "#", []),
        ("half \ud83d", "half ?", []),
    ],
)
def test_how_markdown_reads(markdown, text, spans):
    assert styled(markdown) == [(text, spans)]


def test_a_narrow_table_is_a_grid_and_a_wide_one_is_records():
    grid = "City  °C\n----  --\n北京  7\nOslo  -3"
    assert styled("|City|°C|\n|-|-|\n|北京|7|\n|Oslo|-3|\nCold.") == [(f"{grid}\n\nCold.", [("pre", grid)])]
    long = "very " * 10 + "long"
    assert to_markdown(f"|Name|Note|\n|-|-|\n|a|{long}|\n|b|x<br>y|too|many|", 2000) == [
        f"**Name: a**\nNote: {long}\n\n**Name: b**\nNote: x y|too|many"
    ]


def test_formatting_is_closed_and_reopened_at_a_cut():
    assert to_markdown("**one two three four**", 15) == ["**one two**", "**three four**"]
    assert to_markdown("```py\nif a:\n    b()\n```", 20) == ["```py\nif a:\n```", "```py\n    b()\n```"]
    assert styled("*one two three*", 9) == [
        ("one two", [("italic", "one two")]),
        ("three", [("italic", "three")]),
    ]


def test_cuts_prefer_paragraphs_then_lines_then_words():
    assert to_markdown("aaaa bbbb cc\n\ndd\nee ff gg", 20) == ["aaaa bbbb cc", "dd\nee ff gg"]
    assert to_markdown("aaaa bbbb cc\ndd ee ff gg", 20) == ["aaaa bbbb cc", "dd ee ff gg"]


@pytest.mark.parametrize("grapheme", ["👨‍👩‍👧", "🇩🇪", "👍🏽", "e\u0301", "क्षि", "1\ufe0f\u20e3"])
def test_no_cut_falls_inside_a_grapheme(grapheme):
    for limit in range(20, 30):
        parts = [text for text, _ in to_spans(grapheme * 40, limit)]
        assert "".join(parts) == grapheme * 40
        assert not any(part.replace(grapheme, "") for part in parts)


def test_a_dialect_decides_escapes_headings_and_fences():
    markdown = "#### a_ b\nhttps://example.org/_x_y \\*\n\n````\n```\n````"
    assert to_markdown(markdown, 2000) == [
        "**a\\_ b**\n\nhttps://example.org/_x_y \\*\n\n```\n``\u200b`\n```"
    ]
    assert to_markdown(markdown, 2000, dialect=Dialect(str, heading_levels=6, long_fences=True)) == [
        "#### a_ b\n\nhttps://example.org/_x_y *\n\n````\n```\n````"
    ]


def test_plain_text_does_not_import_the_parser():
    check = (
        "import sys; from hermes_gateway.markdown import to_spans;"
        "assert to_spans('Hi, my_friend! 1 + 1 = 2.', 4096); assert 'markdown_it' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
