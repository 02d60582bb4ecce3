"""Whatever the Markdown, every part is valid and fits, and no word is lost."""

import cProfile
import itertools
import random
import re

import pytest
from markdown_it import MarkdownIt

from hermes_gateway.markdown import Dialect, to_markdown, to_spans, utf16_length
from hermes_gateway.testing.telegram.rules import check_text

WORD = re.compile(r"W\d+[^\W\d_]+")
SCRIPTS = ["abc", "слово", "词语", "كلمة", "𝒳𝒴", "한글"]
# Each @ becomes a word of its own.
FRAGMENTS = [
    *("@", "@ @ @", "**@ @**", "*@*", "_@_", "~~@~~", "`@`", "`` @ ` ``", "***@ `@` @***", "**@\n@**"),
    *("[@](https://example.org/@)", '[@](<@ @> "@")', "[*@* ![@](https://a.b/@)](https://c.d/@)", "[](@)"),
    *("[@](javascript:@)", "<https://example.org/@>", "[@ <https://a.b/@>](https://a.b/)", "![@](@)"),
    *("\n\n[@]: @ '@'\n", "<div @>@</div>", "<!-- @ -->", "\n# @ `@`\n", "\n@\n===\n", "\n---\n", "\n    @"),
    *(
        "\n```@\n@\n  @\n```\n",
        "\n~~~ @ @\n```\n@\n~~~\n",
        "\n- @",
        "\n  - @",
        "\n7. @",
        "\n> @",
        "\n- > ```\n",
    ),
    *(
        "\n\n|@|@|\n|-|-|\n|@|@|@|\n|@|\n",
        "\n\n@|@|@\n-|-|-\n@ @ @ @ @ @|[@](https://a.b/)\n",
        "\n|@|\n|-|\n",
    ),
    *("\n" + "> " * 40 + "@", "\n" + "- " * 40 + "@", "*a **a " * 15 + "@" + " a** a*" * 15, "[" * 30 + "@"),
    *(
        "*",
        "**",
        "_",
        "`",
        "```",
        "[",
        "](",
        ")",
        "|",
        "\\",
        "&amp;",
        "&#0;",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "😀",
    ),
]


def document(seed):
    chance, numbers = random.Random(seed), itertools.count()
    fragments = chance.choices(FRAGMENTS, k=chance.choice([3, 20, 80]))
    if seed % 20 == 0:
        fragments.append("\n\n" + "**@** " * 250)
    return re.sub("@", lambda _: f"W{next(numbers)}{chance.choice(SCRIPTS)}", " ".join(fragments))


def lost(markdown, kept):
    everything = " ".join(kept)
    return [word for word in WORD.findall(markdown) if word not in everything]


def check_spans(seed):
    markdown, limit = document(seed), random.Random(seed).choice([200, 4096])
    kept = []
    for text, spans in to_spans(markdown, limit):
        names = {"strike": "strikethrough", "quote": "blockquote", "link": "text_link"}
        entities = [
            {"type": names.get(s.kind, s.kind), "offset": s.offset, "length": s.length, "url": s.value}
            for s in spans
        ]
        check_text(text, entities)
        assert utf16_length(text) <= limit, seed
        kept += [text, *(span.value for span in spans)]
    assert not lost(markdown, kept), seed


def check_markdown(seed):
    chance = random.Random(seed)
    markdown, limit = document(seed), chance.choice([300, 2000])
    measure = chance.choice([len, utf16_length, lambda text: len(text.encode())])
    parts = to_markdown(markdown, limit, measure, Dialect(long_fences=chance.random() < 0.5))
    for part in parts:
        assert part.strip() and measure(part) <= limit, seed
        # A fence that was left open would swallow what follows.
        after = MarkdownIt("commonmark", {"html": False, "maxNesting": 200}).parse(f"{part}\n\nafter")
        assert after[-2].content == "after", seed
    assert not lost(markdown, parts), seed


@pytest.mark.parametrize("check", [check_spans, check_markdown])
def test_any_markdown_gives_valid_parts_with_every_word(check):
    for seed in range(80):
        check(seed)


def calls_for(markdown):
    """Function calls are counted, because time would depend on the machine's load."""
    with cProfile.Profile() as profile:
        assert to_spans(markdown, 4096)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("unit", ["![", "[", "[ ] a ![x"])
def test_brackets_that_never_close_cost_no_more_than_other_marks(unit):
    assert calls_for(unit * (2000 // len(unit)) + "](x)") < 2 * calls_for("<" * 2000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        *("Some **bold** text, `code` and [a link](https://example.org).\n\n- an item\n\n", "word ", "🇩🇪"),
        *(
            "[a](",
            "**a*",
            "`a``",
            "<a ",
            "> # a\nb\n",
            "a|b\n-|-\n",
            "a|" * 200 + "\n" + "-|" * 200 + "\nx|" * 200,
        ),
    ],
    ids=lambda unit: repr(unit[:12]),
)
def test_work_grows_in_step_with_length(unit):
    def calls(size):
        return calls_for(unit * (size // len(unit)))

    large = 200_000 if unit.startswith(("Some", "word")) else 20_000
    assert calls(large) < 6 * calls(large // 4)
