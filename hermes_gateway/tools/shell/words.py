"""What bash makes of one word: quotes, `~`, variables and wildcards."""

import fnmatch
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

#: Stands for text that is known only when the command runs. No command can hold it.
UNKNOWN = "\0"

_VARIABLE = r"\$(?:(?P<name>[A-Za-z_]\w*|\?)|\{(?P<braced>[A-Za-z_]\w*)\})"
_BARE = re.compile(
    rf"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\[\s\S])*)"|\\(?P<escaped>.)|{_VARIABLE}"""
    r"""|(?P<plain>[^ \t\n'"\\$`;&|<>()]+)""",
    re.ASCII,
)
_QUOTED = re.compile(
    rf"\\(?P<escaped>[$`\"\\])|{_VARIABLE}|(?P<plain>[^$`\\]+|\\.|\$(?=[ |)/]|\Z))", re.ASCII
)


class NotUnderstood(Exception):
    """The effect of a command cannot be told without running it. The text says what stood in the way."""


@dataclass(frozen=True, slots=True)
class Word:
    """One word after quote removal. Its text holds `UNKNOWN` where a value cannot be told in advance."""

    text: str
    has_wildcard: bool = False

    @property
    def is_literal(self) -> bool:
        return not self.has_wildcard and UNKNOWN not in self.text


def _pieces(pattern: re.Pattern[str], source: str) -> list[tuple[str, str]]:
    pieces, position = [], 0
    while position < len(source):
        if not (piece := pattern.match(source, position)):
            raise NotUnderstood("an expansion or quoting that is not plain")
        kind = piece.lastgroup or ""
        pieces.append((kind, piece[kind]))
        position = piece.end()
    return pieces


def read_word(source: str, variables: Mapping[str, str]) -> Word:
    """Return the word that bash makes of `source`, or raise `NotUnderstood`."""
    # `bare` is the word with all quoted parts blanked out, since only the rest is special.
    text = bare = ""
    for kind, piece in _pieces(_BARE, source):
        if kind == "double":
            parts = _pieces(_QUOTED, piece)
            text += "".join(variables.get(p, UNKNOWN) if k in ("name", "braced") else p for k, p in parts)
        elif kind in ("name", "braced"):
            value = variables.get(piece, UNKNOWN)
            text += UNKNOWN if re.search(r"[\s*?\[]", value) else value
        else:
            text += piece
        bare += piece if kind == "plain" else "'"
    if re.match(r"#|\{(?!\})|[^{]*\{.*(,|\.\.).*\}", bare):
        raise NotUnderstood("braces")
    if bare.partition("/")[0] == "~":
        text = variables.get("HOME", UNKNOWN) + text[1:]
    elif re.search(r"^~|[=:]~", bare):
        text += UNKNOWN
    return Word(text, bool(re.search(r"[*?\[]", bare)))


class FolderLister:
    """Lists folders for one review, which runs on the gateway's loop and so must stay short."""

    MAX_ENTRIES = 2000

    def __init__(self) -> None:
        self._seen = 0

    def count_entry(self) -> None:
        """Raise `NotUnderstood` once the review has looked at too many files."""
        self._seen += 1
        if self._seen > self.MAX_ENTRIES:
            raise NotUnderstood("more files than can be checked")

    def names(self, folder: str) -> dict[str, bool]:
        """Return the names in a folder, each with whether it is an ordinary file."""
        names = {}
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self.count_entry()
                    names[entry.name] = entry.is_file(follow_symlinks=False)
        except OSError:
            pass  # The command cannot list it either.
        return names

    def expand(self, word: Word, folder: str) -> list[str]:
        """Return every path that the word may stand for, and perhaps more."""
        if UNKNOWN in word.text:
            raise NotUnderstood("a value that is known only when it runs")
        literal = os.path.join(folder, word.text)
        if not word.has_wildcard:
            return [literal]
        paths = ["/" if word.text.startswith("/") else folder]
        for index, part in enumerate(word.text.split("/")):
            # What `?` and `[...]` match depends on the locale; `*` covers them in any.
            shape = re.sub(r"\?|\[.*\]", "*", part).replace("[", "*")
            if "*" not in shape:
                paths = [os.path.join(path, part) for path in paths]
                continue
            found = [
                (path, name)
                for path in paths
                for name in (*self.names(path), "..")
                if fnmatch.fnmatchcase(name, shape) and (part[0] == "." or name[0] != ".")
            ]
            if index == 0 and any(name[0] == "-" for _, name in found):
                raise NotUnderstood("a wildcard that matches a file named like an option")
            paths = [os.path.join(path, name) for path, name in found]
            for _ in paths:
                self.count_entry()
        return [literal, *paths]
