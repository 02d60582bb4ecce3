"""Reduce a command line to its simple commands and redirections, or refuse.

tree-sitter is made for editors, and forgives what bash would read otherwise. So only a few kinds of
node are accepted, the text between them must be plain spacing, and every word is read again by `words`.
"""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from hermes_gateway.tools.shell.words import UNKNOWN, NotUnderstood, Word, read_word

MAX_BYTES = 4000
MAX_DEPTH = 50

_BASH = Language(tree_sitter_bash.language())
_GROUPS = ("program", "list", "pipeline", "subshell", "command_substitution")
_PUNCTUATION = (b";", b"&&", b"||", b"|", b"|&", b"(", b"$(", b")")
_SPACING = re.compile(rb"(?:[ \t](?:[ \t]|\\\n)*)?")
_LINE_SPACING = re.compile(rb"(?:[ \t\n]|(?<=[ \t])\\\n)*")
_HARMLESS_ASSIGNMENT = re.compile(rb"(LANG|LC_[A-Z]+|TZ|COLUMNS|NO_COLOR)=[\w+-]+(/[\w+-]+|\.[\w-]+)?")


@dataclass(frozen=True, slots=True)
class Command:
    """A simple command: a program and its arguments."""

    words: list[Word]


@dataclass(frozen=True, slots=True)
class Redirect:
    """A file that the shell itself opens for a command."""

    writes: bool
    target: Word


def read_steps(command: str, variables: Mapping[str, str]) -> list[Command | Redirect]:
    """Return the commands and redirections in the order of the text, or raise `NotUnderstood`.

    A substitution comes before the command that uses it.
    """
    source = command.encode()
    if len(source) > MAX_BYTES:
        raise NotUnderstood(f"more than {MAX_BYTES} bytes")
    if re.search(rb"[\x00-\x08\x0b-\x1f\x7f]", source):
        raise NotUnderstood("a control character")
    # The grammar's scanner is C code in our process. It is spared here-documents and wide characters.
    if re.search(rb"(?<!<)<<(?!<)|<<<<", source):
        raise NotUnderstood("a here-document")
    root = Parser(_BASH).parse(re.sub(rb"[\x80-\xff]", b"%", source)).root_node
    if root.has_error or source[: root.start_byte].strip() or source[root.end_byte :].strip():
        raise NotUnderstood("unusual or broken syntax")
    reader = _Reader(source, variables)
    reader.statement(root, 0)
    return reader.steps


class _Reader:
    """Walks tree-sitter's tree, and collects the steps that it finds."""

    def __init__(self, source: bytes, variables: Mapping[str, str]) -> None:
        self._source, self._variables = source, variables
        self.steps: list[Command | Redirect] = []

    def statement(self, node: Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise NotUnderstood("too many parts")
        if node.type in _GROUPS and not self._text(node).lstrip().startswith((b"((", b"$((")):
            self._group(node, depth + 1)
        elif node.type == "redirected_statement" and node.child_by_field_name("body"):
            body, *redirects = self._on_one_line(node)
            self.statement(body, depth + 1)
            for redirect in redirects:
                self._redirect(redirect, depth + 1)
        elif node.type == "command":
            self._command(node, depth + 1)
        elif node.type == "test_command" and (test := re.fullmatch(rb"\[ +(.+?) +\]", self._text(node))):
            words = [read_word(word.decode(), self._variables) for word in test[1].split()]
            self.steps.append(Command([Word("test"), *words]))
        else:
            raise NotUnderstood(f"a {node.type.replace('_', ' ')}")

    def _group(self, node: Node, depth: int) -> None:
        position, needs_break = node.start_byte, False
        for child in node.children:
            gap, text = self._source[position : child.start_byte], self._text(child)
            self._require(_LINE_SPACING.fullmatch(gap))
            if child.type == "comment":
                self._require((gap[-1:].isspace() or child.start_byte == 0) and b"\n" not in text)
            elif child.is_named:
                self._require(not needs_break or b"\n" in gap.replace(b"\\\n", b""))
                self.statement(child, depth)
            elif text.lstrip(b" ") not in _PUNCTUATION:
                raise NotUnderstood(f"the operator {text.decode().strip()}")
            position, needs_break = child.end_byte, child.is_named
        self._require(_LINE_SPACING.fullmatch(self._source[position : node.end_byte]))

    def _command(self, node: Node, depth: int) -> None:
        words = []
        for child in self._on_one_line(node):
            if child.type.endswith("_redirect"):
                self._redirect(child, depth)
            elif child.type != "variable_assignment":
                words.append(self._word(child, depth))
            elif words or not _HARMLESS_ASSIGNMENT.fullmatch(self._text(child)):
                raise NotUnderstood("a variable assignment")
        self._require(words)
        self.steps.append(Command(words))

    def _redirect(self, node: Node, depth: int) -> None:
        self._require(node.type in ("file_redirect", "herestring_redirect") and node.named_children)
        last = node.children[-1]
        # Also refuses `sort > a -o b`, where the grammar takes the arguments for more destinations.
        operator = re.fullmatch(
            rb"(<|<<<|[12&]?>>?|[12]?>&)[ \t]*", self._source[node.start_byte : last.start_byte]
        )
        if not operator:
            raise NotUnderstood("an unusual redirection")
        target = self._word(last, depth)
        if operator[1].endswith(b"&"):
            self._require(target.text in ("1", "2"))
        elif operator[1] != b"<<<":
            self.steps.append(Redirect(operator[1] != b"<", target))

    def _word(self, node: Node, depth: int) -> Word:
        source, position, pending = b"", node.start_byte, [node]
        while pending:
            if (inner := pending.pop()).type == "command_substitution":
                self.statement(inner, depth + 1)
                # Inside quotes, the grammar counts the spaces before it as part of it.
                start = self._source.index(b"$(", inner.start_byte)
                source += self._source[position:start] + UNKNOWN.encode()
                position = inner.end_byte
            else:
                pending += reversed(inner.children)
        source += self._source[position : node.end_byte]
        self._require(source and b"\\\0" not in source)
        return read_word(source.decode(), self._variables)

    def _on_one_line(self, node: Node) -> list[Node]:
        for left, right in itertools.pairwise(node.children):
            gap = self._source[left.end_byte : right.start_byte]
            self._require(_SPACING.fullmatch(gap) and (gap or self._text(right).startswith(b">")))
        return node.children

    def _text(self, node: Node) -> bytes:
        return self._source[node.start_byte : node.end_byte]

    @staticmethod
    def _require(condition: object) -> None:
        if not condition:
            raise NotUnderstood("unusual syntax")
