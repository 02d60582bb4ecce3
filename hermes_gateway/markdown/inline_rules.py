"""Rules for the marks within a line, where the standard would change what a model means.

Each has the form of markdown-it's inline rules: if it recognises the text at `state.pos`, it moves past that
and returns True. With `silent` it only checks, and adds no token.
"""

import re
from collections.abc import Callable
from unicodedata import east_asian_width

from markdown_it.rules_inline import StateInline, autolink, emphasis, entity, escape, newline

from hermes_gateway.markdown.latex import to_text
from hermes_gateway.markdown.verbatim import verbatim_positions

InlineRule = Callable[[StateInline, bool], bool]

#: Up to the `](` of a link, whose label may hold eight `[`.
_LABEL = re.compile(r"!?\[(?:[^\[]*+\[){0,8}?[^\[]*?\]\(")
_WEB_ADDRESS = re.compile(r"<?https?://", re.IGNORECASE)
_WINDOWS_PATH = re.compile(r"[^\s)\\]{0,200}\\[^()]")
_FORMULA = re.compile(
    r"""
    \$ (?P<within_a_word>(?:\\[A-Za-z]|\^|_[\d{])[^$`\s]{0,30}) \$      # A$\to$B and H$_2$O
    | (?<![A-Za-z0-9$\\/^])
    (?: \$\$ (?P<display>[^$`]{1,600}) \$\$ (?![A-Za-z0-9$])
      | \$ (?P<dollars>(?:[^$`\n\\]|\\[^`\n]){1,300}+) \$ (?![A-Za-z0-9{($]|_\w)
      | \\\( (?P<round>(?:[^`\\]|\\[^()`]){1,300}+) \\\) (?![\\+]|[*?][\w\\/$])
      | \\\[ (?!\^) (?P<square>(?:[^`\\]|\\[^\[\]`]){1,600}+) \\\] )
    """,
    re.VERBOSE,
)
#: The start of a word that already holds a backslash, and so is a path or a regex.
_IN_A_PATH = re.compile(r"(?<!\S)[^\s\\$]*+\\(?![(\[])\S*+\Z")
#: A command, `\%`, or a script in braces.
_LATEX = re.compile(r"(?<!\\)\\[A-Za-z%]|[\^_]\{")
#: As in `$env:TEMP` and `$folder\log`.
_SHELL_VARIABLE = re.compile(r"\$[A-Za-z_]{3,}[:\\]")
#: Without a command, a formula has short names only, and ends as a formula can.
_ALGEBRA = re.compile(
    r"(?!.*[A-Za-z]{3})[A-Za-z0-9(|^_-][A-Za-z0-9\s+*/=<>^_{}()\[\]|,.!'-]*(?<=[\w)}\]|!'])", re.S
)
_BEFORE_ITALICS = "([{\"'*_~>|:-"
#: As in `*.py`, `*/5` and `COUNT(*)`.
_AFTER_A_WILDCARD = re.compile(r"[/)\]},;]|\.[\w*]")
#: Styles on some letters of a word, as in `e**X**tensible` and `*n*th`.
_BOLD_LETTERS = re.compile(r"\*\*[^\W\d_]+\*\*(?!\d)")
_ITALIC_LETTERS = re.compile(r"(?<!\S)\*[^\W\d_]+\Z")
_ANY_FOLDER = re.compile(r"\*\*/[\w.-]+/\*\*")
#: Text with these is more likely about HTML than written in it.
_HTML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#39|#x27);")


def _is_verbatim(state: StateInline, position: int) -> bool:
    known: dict[str, set[int]] = state.env.setdefault("verbatim", {})
    if state.src not in known:
        known[state.src] = verbatim_positions(state.src) if "\\" in state.src else set()
    return position in known[state.src]


def _take(state: StateInline, silent: bool, end: int, text: str | None = None) -> bool:
    """Show the source up to `end` as it is, or `text` in its place."""
    if not silent:
        state.pending += state.src[state.pos : end] if text is None else text
    state.pos = end
    return True


def backslash(state: StateInline, silent: bool) -> bool:
    source, at = state.src, state.pos
    if source[at] != "\\":
        return False
    after = source[at + 1 : min(at + 2, state.posMax)]
    if _is_verbatim(state, at):
        # Any other mark after it may still close a style or a link, as in **C:\Temp\**.
        return _take(state, silent, at + 2 if after in ("\\", "[", "<", "~", "$") else at + 1)
    if after == "\n" and source[at - 1 : at] == " ":
        # A shell command goes on in the next line.
        return _take(state, silent, at + 1)
    return escape(state, silent)


def formula(state: StateInline, silent: bool) -> bool:
    """LaTeX is converted, or else kept from the other rules. Prices and shell variables are not LaTeX."""
    if state.src[state.pos] not in "$\\" or not (found := _FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    kind = found.lastgroup or ""
    source = found[kind]
    if _SHELL_VARIABLE.match(found[0]) or not (_LATEX.search(source) or _is_algebra(source, kind)):
        return False
    if found[0].startswith("\\") and _IN_A_PATH.search(state.src, max(state.pos - 260, 0), state.pos):
        return False
    text = to_text(source)
    if text is None and kind == "dollars" and source != source.strip():
        return False
    return _take(state, silent, found.end(), text)


def _is_algebra(source: str, kind: str) -> bool:
    if kind == "square" and "^" not in source and not (source.startswith("\n") and "=" in source):
        return False
    has_operator = any(mark in source for mark in "^=")
    if kind == "display" and not has_operator:
        return False  # Restaurants are rated `$$ to $$$`, and SQL quotes with `$$`.
    if kind == "dollars":
        is_price = source[0].isdigit() and (", " in source or not has_operator)
        return not is_price and bool(_ALGEBRA.fullmatch(source))
    return bool(_ALGEBRA.fullmatch(source.strip()))


def styles(state: StateInline, silent: bool) -> bool:
    """Stars and underscores that belong to a name, a product or a wildcard neither open nor close a style."""
    start, first = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    marks = state.src[start : state.pos]
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "
    is_wide = east_asian_width(before) in "WF" or east_asian_width(after) in "WF"
    if marks[0] == "_" and len(marks) == 2:
        may_open = may_close = False  # As in __init__.py.
    elif is_wide:
        may_open = may_close = True
    elif len(marks) == 1:
        starts_word = (
            before.isspace() or before in _BEFORE_ITALICS or not (before.isascii() or before.isalnum())
        )
        is_quoted = before == after and before in "\"'"
        follows_italics = state.src[max(start - 2, 0) : start] == "*/"
        may_open = (starts_word or follows_italics) and not (
            is_quoted or _AFTER_A_WILDCARD.match(state.src, state.pos)
        )
        is_in_a_word = after.isalnum() and not _ITALIC_LETTERS.search(state.src, max(start - 30, 0), start)
        may_close = not (is_quoted or is_in_a_word or before == "(" or (before in "/\\" and after == "."))
    else:
        # As in x**2 and src/**/tests. Bold may still end within a word.
        may_open = not (before.isalnum() or before in ")]\\" or (before == "/" and not after.isalnum()))
        may_open |= before.isalnum() and bool(_BOLD_LETTERS.match(state.src, start))
        may_open &= not (state.src.startswith("/*", state.pos) or _ANY_FOLDER.match(state.src, start))
        may_close = not ((after.isdigit() and before != ":") or before == "(" or before + after == "//")
    for delimiter in state.delimiters[first:]:
        if marks == "**" and is_wide:
            # The standard wants a space beside punctuation, and these scripts have no spaces.
            delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
        delimiter.open &= may_open
        delimiter.close |= marks == "**" and before == ":"
        delimiter.close &= may_close
    return True


def line_break(state: StateInline, silent: bool) -> bool:
    """The next line keeps its indentation, which matters in code or YAML that was not fenced."""
    start = state.pos
    if not newline(state, silent):
        return False
    return _take(state, silent, state.pos, state.src[start + 1 : state.pos])


def character_entity(state: StateInline, silent: bool) -> bool:
    """`&nbsp;` and `&rarr;` become their characters, while `&amp;` and `&lt;` stay as they are written."""
    return not _HTML_ESCAPE.match(state.src, state.pos) and entity(state, silent)


def web_autolink(state: StateInline, silent: bool) -> bool:
    """The standard would also take the brackets off `<std::string>` and `<sam@example.org>`."""
    return bool(_WEB_ADDRESS.match(state.src, state.pos)) and autolink(state, silent)


def if_it_is_a_link(rule: InlineRule) -> InlineRule:
    """`handlers[0](event)` is no link, and one to a Windows path would lose backslashes."""

    def checked(state: StateInline, silent: bool) -> bool:
        source, at = state.src, state.pos
        # Without this the library would search twenty levels deep from every `[` for the end of a label.
        if not (label := _LABEL.match(source, at, state.posMax)):
            return False
        before = source[at - 1 : at] or " "
        is_code = (before.isascii() and before.isalnum()) or before in "])" or _is_verbatim(state, at)
        if (is_code or _WINDOWS_PATH.match(source, label.end())) and not _WEB_ADDRESS.match(
            source, label.end()
        ):
            return False
        return rule(state, silent)

    return checked
