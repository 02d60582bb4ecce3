"""What a model writes is shown as it is, except for the Markdown and the simple LaTeX that it meant."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from hermes_gateway.markdown import Dialect, to_markdown, to_spans
from hermes_gateway.platforms import markup

# Each of these is shown as it is written, wherever it stands in a sentence.
LITERAL = [
    *(
        r"C:\Users\sam\.ssh\config",
        r"E:\work\_old\notes.txt",
        r"C:\Program Files (x86)\_x",
        "C:\\",
        r"D:\*.txt",
    ),
    *(r"\\nas\photos", r"\\nas", r"\\nas\.old", r"\\?\C:\x", r"\\.\pipe\x", r"%APPDATA%\.app", r".\_build"),
    *(r"^\d+\.\d*$", r"\w*\s*", r"^\[.*\]$", r"[^\]]+", r"example\.com", r"\.(png|jpg)$", r"s/\(a\)/\1/"),
    *(r"'a\|b'", r"\(\d+\)", r"[a-z](\d+)", r"\$HOME", r"\"quoted\"", r"¯\_(ツ)_/¯", r"[f](C:\a\.b)"),
    *("__init__.py", "snake_case_name", "dir/_a_/b", "2*3*4", "a*b*c", "x**2", "(a+b)*(c+d)", "2 * 3"),
    *(
        "*.py",
        "src/*.js",
        "**/*.py",
        "src/**/a",
        "COUNT(*)",
        '"*"',
        "*/5",
        "handlers[0](event)",
        "a[i][j](x)",
    ),
    *("<tag>", "List<std::string>", "<sam@example.org>", "&amp;", "&lt;", "&#39;", "AT&T", "~5", "a|b"),
    *("$5", "$5-$10", "6$", "US$7", "$HOME/$USER", "$PATH:$HOME", "${x}", "$a", "$x=$y", "$(a)$(b)", "$1,$2"),
    *(r"$\unknown{a_b} * c$", r"\[\begin{x} *a* \end{x}\]", r"$\sqrt[3]{x}$"),
    *("$$ to $$$", "$$ (ok) or $$", "$5, B = 6$", r"$dir\log;$_", r"$env:TEMP\pi$"),
    *("**/build/**", r"a\+b", r"D:\#recycle", r"\( -name a -o -name b \)"),
]
MEANT = {
    **{rf"\{mark}a\{mark}": f"{mark}a{mark}" for mark in "*_`~#"},
    r"snake\_case": "snake_case",
    r"1\.": "1.",
    r"\[1\]": "[1]",
    r"\(see above\)": "(see above)",
    r"C:\\Users\\sam": r"C:\Users\sam",
    r"\$5": "$5",
    "**bold**": "bold",
    "(*italic*)": "(italic)",
    r"**C:\Temp\**": "C:\\Temp\\",
    r"`a\_b $x$`": r"a\_b $x$",
    r"$\rightarrow$": "→",
    r"A$\to$B": "A→B",
    r"\(x^2\)": "x²",
    r"\[E = mc^2\]": "E = mc²",
    r"$$\frac{a+b}{2} \le \sqrt{x+1}$$": "(a+b)/2 ≤ √(x+1)",
    r"$\frac{1}{2}x$": "(1/2)x",
    r"$\frac{1}{2a}$": "1/(2a)",
    r"$e^{i\pi}$": "e^(iπ)",
    r"$O(n \log n)$": "O(n log n)",
    r"$90^\circ$": "90°",
    r"$5 \times 3 = \$15$": "5 × 3 = $15",
    "H$_2$O": "H₂O",
    r"$a\sin\theta + \log(n)$": "a sin θ + log(n)",
    r"$100\%$": "100%",
    "$x_{max}$": "xₘₐₓ",
    "e**X**tensible": "eXtensible",
    "*n*th": "nth",
    "a&nbsp;b&rarr;c": "a\xa0b→c",
}
CASES = {text: text for text in LITERAL} | MEANT


def shown(markdown):
    return "".join(text for text, _ in to_spans(markdown, 4096))


def as_a_client_reads(markdown):
    (paragraph,) = (
        token for token in MarkdownIt("commonmark", {"html": False}).parse(markdown) if token.children
    )
    return "".join(token.content or "\n" * token.type.endswith("break") for token in paragraph.children)


def test_a_sentence_is_shown_as_it_was_meant():
    for seed in range(400):
        chance = random.Random(seed)
        pieces = chance.choices(list(CASES), k=chance.randint(1, 6))
        between = chance.choice([" and ", " or\nelse "])
        written = f"See {between.join(pieces)} here"
        meant = f"See {between.join(map(CASES.get, pieces))} here"
        assert shown(written) == meant, seed
        for dialect in (Dialect(), Dialect(escape=markup.escape)):
            (part,) = to_markdown(written, 4096, dialect=dialect)
            # Discord shows entities and angle brackets as they are written.
            if dialect.escape is markup.escape or not re.search("[&<]", meant):
                assert as_a_client_reads(part) == meant, seed


def test_any_windows_path_keeps_its_backslashes():
    names = [
        "Users",
        ".ssh",
        "_old",
        "$Recycle.Bin",
        "(1)",
        "[a]",
        "#2",
        "-x",
        "a&b",
        "~tmp",
        "__x__",
        "*",
        "文档",
    ]
    for seed in range(400):
        chance = random.Random(seed)
        root = chance.choice([r"C:\Users", r"\\nas\share", r"%TEMP%\a", r"..\src", r"D:\My Old Files"])
        path = "\\".join([root, *chance.choices(names, k=chance.randint(1, 4))]) + chance.choice(["", "\\"])
        frame = chance.choice(["{}", "Open {} now", "({})", "{}\nnext", "“{}”"])
        assert shown(frame.format(path)) == frame.format(path), seed


@pytest.mark.parametrize(
    "text",
    [
        *("3. a\n7. b\n7. c", "1) a\n2) b", "+ added\n- removed", "* * * * * /bin/job", ">= 3", ">5 items"),
        *(">>> print(1)", "make \\\n  --quiet", "def f():\n    return 1", "echo $$ and $$"),
    ],
)
def test_lines_keep_their_numbers_signs_and_indentation(text):
    assert shown(text) == text


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("1. *a*\n1. b\n1. c", "1. a\n2. b\n3. c"),
        ("* a\n\t+ b\n\t\t- c\n* d", "• a\n  • b\n    • c\n• d"),
        ("* a\n  + fast\n  - dear", "• a\n  + fast\n  - dear"),
        ("Pros\n+ fast\n\nCons\n- dear", "Pros\n\n+ fast\n\nCons\n\n- dear"),
    ],
)
def test_lists_are_counted_and_only_signs_keep_their_marks(written, meant):
    assert shown(written) == meant


def test_a_bold_label_may_touch_its_number():
    assert shown("**Total:**5") == "Total:5"


def test_code_in_a_cell_stays_whole():
    assert shown("|a|b|\n|-|-|\n|`x|y`|`<br>`|").splitlines()[-1].split() == ["x|y", "<br>"]


def test_long_headings_are_not_repeated_for_thousands_of_cells():
    table = f"{'x' * 59}|" * 20 + "\n" + "-|" * 20 + "\n" + ("a|" * 20 + "\n") * 200
    assert len(shown(table)) < 3 * len(table)
