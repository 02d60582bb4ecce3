"""CommonMark with tables, changed wherever the standard would drop words or garble what a model means."""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote, hr, list_block, paragraph, table
from markdown_it.rules_block.table import escapedSplit, getLine
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import image, link
from markdown_it.token import Token

from hermes_gateway.markdown import inline_rules

_DEEPEST_BLOCK = 12
#: A comparison, Python's prompt, and a line of a crontab.
_NOT_A_BLOCK = re.compile(r">=|>\d|>>> |\* +\*(?:/\d+)?(?: +[\d*,/-]+){3}")
_CODE = re.compile(r"`[^`]+`")
_BARE_PIPE = re.compile(r"(?<!\\)\|")
#: Only these can start a rule. By default all are also tried at `-`, `:` and others that plugins might use.
_INLINE_MARK = re.compile(r"[\n!$&*<\[\\\]_`~]")
_BlockRule = Callable[[StateBlock, int, int, bool], bool]


class _Grammar(MarkdownIt):
    """Leaves URLs as written: the parser decides which become links."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The library discards what is nested past its limit, so before that it is read as a paragraph."""
    return state.level >= _DEEPEST_BLOCK and paragraph(state, start, end, silent)


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read a table as one token, with the source of each cell in `meta["rows"]`.

    The library's own tokens would take 2 KB for each cell.
    """
    if "|" not in getLine(state, start) or not table(state, start, end, True):
        return False
    if silent:
        return True
    columns = getLine(state, start + 1).strip("| \t").count("|") + 1
    rows, line = [_cells(getLine(state, start), columns)], start + 2
    outer, state.parentType = state.parentType, "table"
    other_blocks = state.md.block.ruler.getRules("blockquote")
    while line < end and state.sCount[line] >= state.blkIndent and not state.is_code_block(line):
        text = getLine(state, line)
        # The standard also takes in a line with under half the cells, which is seldom meant.
        is_row = text.strip() and text.count("|") >= columns // 2
        if not is_row or any(rule(state, line, end, True) for rule in other_blocks):
            break
        rows.append(_cells(text, columns))
        line += 1
    state.push("table", "table", 0).meta = {"rows": rows}
    state.parentType, state.line = outer, line
    return True


def _cells(line: str, columns: int) -> list[str]:
    """Split a row into exactly `columns` cells. Any surplus cells go into the last one."""
    line = line.strip().removeprefix("|")
    cells = escapedSplit(line)
    if any(cells[columns:]):
        # Models forget to escape a pipe in code.
        cells = escapedSplit(_CODE.sub(lambda code: _BARE_PIPE.sub(r"\\|", code[0]), line))
    if any(cells[columns:]):
        cells[columns - 1] = "|".join(cells[columns - 1 :]).strip("| ")
    return [cell.strip() for cell in cells[:columns]] + [""] * (columns - len(cells))


def _prose_again(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A line without `>` ends a quote. The standard takes it in, which can take quadratic time."""
    return silent and state.parentType == "blockquote"


def _unless_it_is_text(rule: _BlockRule, first_characters: str) -> _BlockRule:
    """Every rule is tried on every line, so the first character is looked at before anything else."""

    def checked(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        at = state.bMarks[start] + state.tShift[start]
        return (
            state.src[at : at + 1] in first_characters
            and not _NOT_A_BLOCK.match(state.src, at)
            and rule(state, start, end, silent)
        )

    return checked


def _parse_lines(state: StateCore) -> None:
    """Many paragraphs and items hold no mark, and need not go through the inline rules."""
    for token in state.tokens:
        if token.type != "inline":
            continue
        if _INLINE_MARK.search(token.content):
            token.children = state.md.inline.parse(token.content, state.md, state.env, [])
        else:
            token.children = [Token("text", "", 0, content=token.content)]


# Raw HTML and link definitions stay text: a chat has no other way to show them.
GRAMMAR = _Grammar("commonmark", {"html": False}).enable(["table", "strikethrough"])
GRAMMAR.disable("reference")
_blocks, _inlines = GRAMMAR.block.ruler, GRAMMAR.inline.ruler
# `alt` names the blocks that a rule's own block can end.
_blocks.at("table", _table, {"alt": ["paragraph"]})
_blocks.at("blockquote", _unless_it_is_text(blockquote, ">"), {"alt": ["paragraph", "blockquote", "list"]})
_blocks.at("hr", _unless_it_is_text(hr, "*-_"), {"alt": ["paragraph", "blockquote", "list"]})
_blocks.at("list", _unless_it_is_text(list_block, "*-+0123456789"), {"alt": ["paragraph", "blockquote"]})
_blocks.before("table", "prose_again", _prose_again, {"alt": ["blockquote"]})
_blocks.before("blockquote", "too_deep", _too_deep)
_inlines.at("newline", inline_rules.line_break)
_inlines.at("escape", inline_rules.backslash)
_inlines.before("escape", "formula", inline_rules.formula)
_inlines.at("emphasis", inline_rules.styles)
_inlines.at("link", inline_rules.if_it_is_a_link(link))
_inlines.at("image", inline_rules.if_it_is_a_link(image))
_inlines.at("entity", inline_rules.character_entity)
_inlines.at("autolink", inline_rules.web_autolink)
GRAMMAR.inline.terminator_re = _INLINE_MARK
GRAMMAR.core.ruler.at("inline", _parse_lines)
# The rule lists are built on first use, which is not safe from two threads at once.
GRAMMAR.parse("*a*")
