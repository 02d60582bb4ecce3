"""The manual's pages, and the code in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "SECURITY.md",
    ROOT / "examples/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: Path
    language: str
    text: str

    @property
    def file(self):
        """The file that a comment on its first line names, if any."""
        named = re.match(r"# (\S+\.(?:py|yaml))\n", self.text)
        return named[1] if named else ""


def blocks(*languages, pages=PAGES):
    return [
        Block(page, language, textwrap.dedent(text))
        for page in pages
        for language, text in FENCED.findall(page.read_text())
        if language in languages or not languages
    ]


def prose(page):
    return FENCED.sub("", page.read_text())


def spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


def words_in_code(page):
    code = [*spans(page), *(block.text for block in blocks(pages=[page]))]
    return set(re.findall(r"\w+", " ".join(code)))
