"""Writing messages as Markdown again, in the subset that a platform shows."""

import re
from collections.abc import Callable
from itertools import groupby

from msgspec import Struct

from hermes_gateway.markdown.images import break_images
from hermes_gateway.markdown.reading import read
from hermes_gateway.markdown.runs import BULLET, Run, Style
from hermes_gateway.markdown.split import split

_MARKS = {"bold": "**", "italic": "*", "strike": "~~"}
# A URL or an underscore inside a word is left alone: a backslash there would show.
_SPECIAL = re.compile(
    r"(https?://[^\s*`<>\[\]\\]+)|[*`]|\\(?![^\W_])|(?<![^\W_])_|_(?![^\W_])|~(?=~)|(?<=~)~|\|(?=\|)"
    r"|(?<=\])\(|(?<=!)\[|^(?:>|#(?=#* ))",
    re.MULTILINE,
)
_BACKTICKS = re.compile("`+")


def backslash_escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: found[1] or f"\\{found[0]}", text)


class Dialect(Struct, frozen=True):
    """How one platform's Markdown differs from the standard."""

    #: Makes text show as it is. It never sees code.
    escape: Callable[[str], str] = backslash_escape
    #: Deeper headings become bold lines.
    heading_levels: int = 3
    #: Whether a fence may be longer than three backticks. If not, a zero-width space breaks up those in code.
    long_fences: bool = False
    #: What ends a line within a paragraph.
    line_break: str = "\n"
    #: False if code may be read as Markdown. Then the images in it are broken up.
    knows_code: bool = True


def to_markdown(
    markdown: str, limit: int, measure: Callable[[str], int] = len, dialect: Dialect | None = None
) -> list[str]:
    """Return messages of at most `limit` by `measure`, marks and escapes included. Blank input gives none."""
    dialect = dialect or Dialect()
    writer = _Writer(dialect)

    def write(piece: list[Run]) -> tuple[str, float]:
        text = writer.write(piece).strip()
        if not dialect.knows_code:
            text = break_images(text)
        return text, measure(text) / limit

    runs = read(markdown, longest_url=limit // 2)
    return list(split([writer.supported(run) for run in runs], limit, write))


class _Writer:
    """Writes runs in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def supported(self, run: Run) -> Run:
        deepest = self._dialect.heading_levels
        styles = (Style("bold") if s.kind == "heading" and len(s.value) > deepest else s for s in run.styles)
        return Run(run.text, tuple(dict.fromkeys(styles)))

    def write(self, runs: list[Run], depth: int = 0) -> str:
        """Write runs that share their first `depth` styles, leaving the marks of those to the caller."""
        written: list[str] = []
        for styles, group in groupby(runs, lambda run: run.styles[depth : depth + 1]):
            if styles:
                text = self._styled(styles[0], list(group), depth + 1)
                # Directly after `!`, a link would be an image, which is fetched without a click.
                is_image = text.startswith("[") and written and written[-1].endswith("!")
                written.append(f" {text}" if is_image else text)
            else:
                text = self._dialect.escape("".join(run.text for run in group))
                lines = (block.replace("\n", self._dialect.line_break) for block in text.split("\n\n"))
                written.append("\n\n".join(lines))
        return "".join(written)

    def _styled(self, style: Style, runs: list[Run], depth: int) -> str:
        if style.kind in ("pre", "code", "marker"):
            text = "".join(run.text for run in runs)
            return text.replace(BULLET, "-") if style.kind == "marker" else self._code(style, text)
        inner = self.write(runs, depth)
        if style.kind == "quote":
            return "> " + inner.replace("\n", "\n> ")
        if style.kind == "heading":
            return f"{style.value} {inner.replace(self._dialect.line_break, ' ')}"
        words = inner.strip()
        if not words:
            return inner
        # A mark counts only when it touches a word.
        before, _, after = inner.partition(words)
        if style.kind == "link":
            label = (
                words if words.count("[") == words.count("]") else words.replace("[", "(").replace("]", ")")
            )
            return f"{before}[{label}]({style.value}){after}"
        return f"{before}{_MARKS[style.kind]}{words}{_MARKS[style.kind]}{after}"

    def _code(self, style: Style, text: str) -> str:
        if not self._dialect.long_fences:
            text = re.sub("``(?=`)" if style.kind == "pre" else "`(?=`)", "\\g<0>\u200b", text)
        fence = "`" * (max(map(len, _BACKTICKS.findall(text)), default=0) + 1)
        if style.kind == "pre":
            fence = fence.ljust(3, "`")
            return f"{fence}{style.value}\n{text}\n{fence}"
        padding = " " if len(fence) > 1 else ""
        return f"{fence}{padding}{text}{padding}{fence}"
