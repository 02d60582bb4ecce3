"""From Markdown's tokens to runs, laid out for a narrow screen."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from urllib.parse import quote

from markdown_it.token import Token

from hermes_gateway.markdown.grammar import GRAMMAR
from hermes_gateway.markdown.lists import choose_markers
from hermes_gateway.markdown.runs import Run, Style, has_markup
from hermes_gateway.markdown.tables import Cell, lay_out

_EMPHASIS = {"strong_open": Style("bold"), "em_open": Style("italic"), "s_open": Style("strike")}
_LANGUAGE = re.compile(r"[\w+#.-]{0,20}", re.ASCII)
# Platforms refuse or hide links to anything else, such as a file or localhost.
_WEB_URL = re.compile(r"https?://[\w-]+(\.[\w-]+)+(:\d+)?([/?#].*)?", re.IGNORECASE)
_BREAKS_A_LINK = re.compile(r"[\s()<>\\`]|(?<=!)\[")
_CELL_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)


def parse(markdown: str, longest_url: int) -> list[Run]:
    parsed = GRAMMAR.parse(markdown)
    choose_markers(parsed)
    layout = _Layout(longest_url)
    tokens = iter(parsed)
    for token in tokens:
        layout.take(token, tokens)
    return _joined(layout.runs)


def _joined(runs: list[Run]) -> list[Run]:
    """Merge neighbours that have the same styles, and drop empty runs."""
    alike = groupby((run for run in runs if run.text), lambda run: run.styles)
    return [Run("".join(run.text for run in group), styles) for styles, group in alike]


def _within(styles: tuple[Style, ...], style: Style) -> tuple[Style, ...]:
    return styles if any(outer.kind == style.kind for outer in styles) else (*styles, style)


def _label(rest: Iterator[Token]) -> Iterator[Token]:
    """Yield the tokens up to the end of the link that has just opened."""
    depth = 0
    for token in rest:
        depth += token.nesting
        if depth < 0:
            return
        yield token


class _Layout:
    """Turns block tokens into runs, one after the other, and keeps track of open quotes and lists."""

    def __init__(self, longest_url: int) -> None:
        self.runs: list[Run] = []
        self._longest_url = longest_url
        self._quotes = 0
        #: The width of each open item's marker.
        self._indents: list[int] = []
        #: Markers that wait for their item's first block.
        self._marker = ""
        self._gap = ""
        self._last_styles: tuple[Style, ...] = ()

    def take(self, token: Token, rest: Iterator[Token]) -> None:
        match token.type:
            case "paragraph_open":
                self._block(self._inline(next(rest).children or ()), tight=token.hidden)
            case "heading_open":
                heading = Style("heading", "#" * int(token.tag[1]))
                self._block(self._inline(next(rest).children or (), (heading,)))
            case "fence" | "code_block":
                info, code = token.info.strip(), token.content.strip("\n")
                if not code or not _LANGUAGE.fullmatch(info):
                    info, code = "", f"{info}\n{code}".strip("\n")
                self._block([Run(code, (Style("pre", info),))])
            case "hr":
                self._block([Run("———")])
            case "table":
                self._block(lay_out([list(map(self._cell, row)) for row in token.meta["rows"]]))
            case "blockquote_open" | "blockquote_close":
                self._quotes += token.nesting
            case "bullet_list_open" if token.meta.get("changes_sign"):
                self._gap = "\n"
            case "bullet_list_close" | "ordered_list_close":
                if self.runs and not self._indents:
                    self._gap = "\n\n"
            case "list_item_open":
                marker = f"{token.meta['marker']} "
                self._marker = (self._marker or " " * sum(self._indents)) + marker
                self._indents.append(len(marker))
            case "list_item_close":
                if self._marker:
                    self._block([], tight=True)
                self._indents.pop()

    def _block(self, runs: list[Run], *, tight: bool = False) -> None:
        is_code = bool(runs) and any(style.kind == "pre" for style in runs[0].styles)
        if is_code and self._marker:
            self._block([], tight=True)
        outer = (Style("quote"),) if self._quotes and not is_code else ()
        self.runs.append(Run(self._gap, outer if outer == self._last_styles else ()))
        if not is_code:
            self.runs.append(Run(self._marker or " " * sum(self._indents), (*outer, Style("marker"))))
        self.runs += [Run(run.text, outer + run.styles) for run in runs]
        self._marker, self._gap, self._last_styles = "", "\n" if tight else "\n\n", outer

    def _cell(self, source: str) -> Cell:
        if not has_markup(source):
            return [Run(source)] if source else []
        runs = self._inline(GRAMMAR.parseInline(source)[0].children or ())
        return [
            run if Style("code") in run.styles else Run(_CELL_BREAK.sub(" ", run.text), run.styles)
            for run in runs
        ]

    def _inline(self, tokens: Sequence[Token], outer: tuple[Style, ...] = ()) -> list[Run]:
        runs: list[Run] = []
        stack = [outer]
        rest = iter(tokens)
        for token in rest:
            styles = stack[-1]
            if token.type in _EMPHASIS:
                stack.append(_within(styles, _EMPHASIS[token.type]))
            elif token.nesting < 0:
                stack.pop()
            elif token.type == "link_open":
                runs += self._link(token, str(token.attrs["href"]), list(_label(rest)), styles)
            elif token.type == "image":
                runs += self._link(token, str(token.attrs["src"]), token.children or (), styles)
            elif token.type == "code_inline":
                runs.append(Run(token.content, (*styles, Style("code"))))
            elif token.type in ("softbreak", "hardbreak"):
                runs.append(Run("\n", styles))
            else:
                runs.append(Run(token.content, styles))
        return _joined(runs)

    def _link(self, token: Token, url: str, label: Sequence[Token], styles: tuple[Style, ...]) -> list[Run]:
        target = _BREAKS_A_LINK.sub(lambda found: quote(found[0]), url)
        linked = _within(styles, Style("link", target))
        usable = linked != styles and len(target.encode()) <= self._longest_url and _WEB_URL.fullmatch(target)
        runs = self._inline(label, linked if usable else styles)
        words = "".join(run.text for run in runs).strip()
        if words in ("", url, url.removeprefix("mailto:")):
            runs = [Run(words or url, styles)]
        elif url and not usable:
            runs.append(Run(f" ({url})", styles))
        if title := token.attrs.get("title"):
            runs.append(Run(f" ({title})", styles))
        return runs
