"""A tolerant reading of any command line, with its loops, here-documents and substitutions.

Unlike `syntax`, it never refuses, and it may be wrong. So what it finds may lead to a question, a checkpoint
or a hint, but is never enough to run a line outside the sandbox unasked.
"""

import functools
import os
import re
from dataclasses import dataclass, field

from hermes_gateway.tools.shell.words import UNKNOWN, NotUnderstood, Word, read_word

MAX_DEPTH = 20
#: The reading runs on the gateway's loop. What comes after this many words and operators counts as unknown.
MAX_TOKENS = 4000
#: How many words one word may stand for, through loop variables and braces.
MAX_VALUES = 16
MAX_WORD = 4096

_SPACE = re.compile(r"(?:[ \t\r]|\\\n)+|#[^\n]*")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|&>>?|>[>|&]?|<[&>]?)(?![(<>])[ \t]*")
_ARITHMETIC = re.compile(r"\$?\(\((?:[^()`]|\([^()`]*\))*\)\)|\$\{[^{}`(]*[^\w{}`(][^{}`(]*\}")
_BARE = re.compile(r"""'[^']*'?|\$'(?:[^'\\]|\\.)*'?|\\.?|[^ \t\r\n;&|<>()'"\\$`]+|\$""", re.DOTALL)
_QUOTED = re.compile(r"""\\.?|[^"\\$`]+|\$""", re.DOTALL)
_MORE_PATTERNS = re.compile(r"(?: ?[^\s;&()|]+ ?\|){0,50} ?[^\s;&()|]+\)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]*\])?\+?=")
_KEYWORDS = ("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "!", "{", "}")
#: Programs that run the rest of their arguments, each with its options that take a value.
_WRAPPERS = {
    **dict.fromkeys(("time", "nohup", "exec", "command", "setsid", "stdbuf"), ""),
    "env": "u",
    "nice": "n",
    "timeout": "ks",
    "watch": "n",
    "xargs": "IPLdnas",
}
_SHELLS = ("sh", "bash", "dash", "zsh")


@dataclass(frozen=True, slots=True)
class Step:
    """A simple command, without the keywords and the wrappers, such as `timeout 5`, in front of it."""

    #: It is empty for the redirections of a group, as in `done > list`.
    words: tuple[Word, ...]
    #: Where it probably runs, with links not resolved. It holds `UNKNOWN` if that cannot be told.
    folder: str
    reads: tuple[Word, ...] = ()
    writes: tuple[Word, ...] = ()

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0].text) if self.words else ""

    @property
    def arguments(self) -> list[str]:
        return [word.text for word in self.words[1:]]


@functools.lru_cache(maxsize=4)
def outline(command: str, folder: str, user_home: str, hermes_home: str) -> tuple[Step, ...]:
    """Return the distinct commands that the line probably runs."""
    found = _Found({"HOME": [Word(user_home)], "HERMES_HOME": [Word(hermes_home)], "TMPDIR": [Word("/tmp")]})
    _Scanner(command, folder, found, 0).commands()
    return tuple(dict.fromkeys(found.steps))


@dataclass
class _Found:
    """What the scanners of one line and of the scripts inside it share."""

    variables: dict[str, list[Word]]
    steps: list[Step] = field(default_factory=list)
    tokens: int = 0


class _Scanner:
    """Reads one text from left to right."""

    def __init__(self, text: str, folder: str, found: _Found, depth: int) -> None:
        self._text, self._at = text, 0
        self._folder = self._previous_folder = folder
        self._found, self._depth = found, depth
        #: The delimiters of the here-documents that begin on the next line, as written.
        self._documents: list[str] = []
        self._open_cases = 0

    def commands(self, in_brackets: bool = False) -> None:
        """Read to the end of the text, or past the closing bracket."""
        words: list[str] = []
        redirections: list[tuple[str, str]] = []
        while self._at < len(self._text):
            if self._take(_SPACE):
                continue
            self._found.tokens += 1
            if self._found.tokens > MAX_TOKENS:
                self._found.steps.append(Step((Word(UNKNOWN),), self._folder))
                self._at = len(self._text)
                break
            is_testing = words[:1] == ["[["] and words[-1] != "]]"
            if not is_testing and (found := self._take(_REDIRECTION)):
                redirections.append((found[1], target := self._word()))
                self._documents += [target] if found[1] in ("<<", "<<-") else []
            elif word := self._word():
                words += [word] if words or word not in _KEYWORDS else []
                self._open_cases += (words == ["case"]) - (word == "esac" and not words)
            else:
                mark, self._at = self._text[self._at], self._at + 1
                if is_testing:
                    continue
                ends_pattern = self._open_cases > 0 and bool(
                    mark == ")" or (mark == "|" and self._take(_MORE_PATTERNS))
                )
                # What stands before a bracket is a pattern of `case`, or names a function or an array.
                self._add([] if ends_pattern or mark == "(" else words, redirections)
                words, redirections = [], []
                if mark == "\n":
                    self._skip_documents()
                elif mark == "(":
                    self._subshell()
                elif mark == ")" and in_brackets and not ends_pattern:
                    return
        self._add(words, redirections)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _word(self) -> str:
        """Return the next word as written, with `UNKNOWN` in place of each substitution."""
        pieces, is_quoted = [], False
        while self._at < len(self._text):
            if self._text[self._at] == '"':
                is_quoted, self._at = not is_quoted, self._at + 1
                pieces.append('"')
            elif self._substitution(is_quoted):
                pieces.append(UNKNOWN)
            elif found := self._take(_QUOTED if is_quoted else _BARE):
                pieces.append(found[0].replace("\\\n", ""))
            else:
                break
        return "".join(pieces)

    def _substitution(self, is_quoted: bool) -> bool:
        """Read the substitution that begins here, if one does."""
        start = self._text[self._at : self._at + 2]
        if (start[0] == "$" or not is_quoted) and self._take(_ARITHMETIC):
            return True
        if start == "$(" or (start in ("<(", ">(") and not is_quoted):
            self._at += 2
            self._subshell()
            return True
        if start[0] == "`":
            inner = self._text[self._at + 1 :].partition("`")[0]
            self._at += len(inner) + 2
            self._script(inner)
            return True
        return False

    def _subshell(self) -> None:
        if self._depth >= MAX_DEPTH:
            self._found.steps.append(Step((Word(UNKNOWN),), self._folder))
            return
        folder, cases, self._open_cases = self._folder, self._open_cases, 0
        self._depth += 1
        self.commands(in_brackets=True)
        self._depth -= 1
        self._folder, self._open_cases = folder, cases

    def _inner(self, text: str) -> "_Scanner":
        return _Scanner(text, self._folder, self._found, self._depth + 1)

    def _script(self, text: str) -> None:
        self._inner(text)._subshell()

    def _skip_documents(self) -> None:
        documents, self._documents = self._documents, []
        for written in documents:
            delimiter = re.sub(r"""['"\\]""", "", written)
            end = re.compile(rf"^\t*{re.escape(delimiter)}$|\Z", re.MULTILINE).search(self._text, self._at)
            assert end
            if delimiter == written:
                # Without quotes on the delimiter, the text is expanded as if it stood in double quotes.
                self._inner('"' + self._text[self._at : end.start()].replace('"', " "))._word()
            self._at = end.end()

    def _values(self, written: str) -> list[Word]:
        """Return the words that one written word may stand for."""
        if len(written) > MAX_WORD:
            return [Word(UNKNOWN)]
        braces = re.fullmatch(r"""([^{'"$]*)\{([^{}'"]*,[^{}'"]*)\}([^{]*)""", written)
        texts = [braces[1] + each + braces[3] for each in braces[2].split(",")] if braces else [written]
        known = {
            name: self._found.variables.get(name, [])
            for name in ("HOME", *re.findall(r"\$\{?(\w+)", written))
        }
        known["PWD"] = [Word(self._folder)]
        # A variable may have several values, or wildcards in its value, so it is filled in afterwards.
        marks = {name: f"\1{name}\1" for name, values in known.items() if values}
        try:
            words = [read_word(text, marks) for text in texts[:MAX_VALUES]]
        except NotUnderstood:
            return [Word(UNKNOWN)]
        for name, mark in marks.items():
            words = [
                Word(word.text.replace(mark, value.text), word.has_wildcard or value.has_wildcard)
                if mark in word.text
                else word
                for word in words
                for value in known[name][: MAX_VALUES if mark in word.text else 1]
            ][:MAX_VALUES]
            words = [word if len(word.text) <= MAX_WORD else Word(UNKNOWN) for word in words]
        return words

    def _add(self, written: list[str], redirections: list[tuple[str, str]]) -> None:
        reads, writes = [], []
        for operator, target in redirections:
            if operator == "<":
                reads += self._values(target)
            elif ">" in operator and not (operator == ">&" and re.fullmatch(r"\d+|-", target)):
                writes += self._values(target)
        words = _unwrapped([word for each in self._assign(written) for word in self._values(each)])
        step = Step(tuple(words), self._folder, tuple(reads), tuple(writes))
        if step.program in ("cd", "pushd", "popd"):
            self._change_folder(step)
        elif step.program in _SHELLS and words[2:] and re.fullmatch(r"-\w*c", words[1].text):
            self._script(words[2].text)
            step = Step((), step.folder, step.reads, step.writes)
        if step.words or reads or writes:
            self._found.steps.append(step)

    def _assign(self, written: list[str]) -> list[str]:
        """Remember the variables that the command sets, and return the rest of it."""
        if written[:1] == ["for"]:
            values = [word for each in written[3 : 3 + MAX_VALUES] for word in self._values(each)]
            self._found.variables |= dict.fromkeys(written[1:2], values)
            return []
        if written[:1] in (["case"], ["function"]):
            return []
        declares = written[:1] in (["export"], ["local"], ["declare"], ["readonly"])
        for index, each in enumerate(written):
            if found := _ASSIGNMENT.match(each):
                self._found.variables[found[1]] = self._values(each[found.end() :])
            elif not declares:
                return written[index:]
        return []

    def _change_folder(self, step: Step) -> None:
        target = next((each for each in step.arguments if not re.match(r"-.", each)), "")
        if target == "-" or step.program == "popd":
            target = self._previous_folder
        path = os.path.join(self._folder, target or self._values("~")[0].text)
        is_unknown = target.startswith(UNKNOWN) or len(path) > MAX_WORD
        self._previous_folder, self._folder = self._folder, UNKNOWN if is_unknown else os.path.normpath(path)


def _unwrapped(words: list[Word]) -> list[Word]:
    """Return the command that wrappers such as `env A=1` or `xargs` run."""
    start = 0
    while start + 1 < len(words) and (name := os.path.basename(words[start].text)) in _WRAPPERS:
        if name == "command" and words[start + 1].text in ("-v", "-V"):
            break
        start += 1
        while start < len(words) and re.match(r"-|\w+=|[\d.]+[smh]?$", text := words[start].text):
            start += 2 if len(text) == 2 and text[0] == "-" and text[1] in _WRAPPERS[name] else 1
        if name == "xargs":
            words = [*words, Word(UNKNOWN)]
    return words[start:]
