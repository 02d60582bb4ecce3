"""A YAML file that remembers on which line each value stands.

Values are built from the parser's events, so the limits hold before any memory or stack is spent.
Keys and dates are always text, and so is a number with a leading zero or a colon (an id, a time of day).
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

from hermes_gateway.config.convert import Converter, Keys
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.text_file import read_text

T = TypeVar("T")

MAX_DEPTH = 50
#: These two limits apply with every alias expanded.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 << 20

_Parser = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_TAG = "tag:yaml.org,2002:"
_NOT_A_QUANTITY = re.compile(r"[-+]?0\d+$|.*:")
_KEY_AND_NO_BREAK_SPACE = re.compile(r"[\w.-]+:\xa0")


#: Given a key that is written twice, its first value and its last, says whether to accept that.
MayRepeat = Callable[[Keys, Any, Any], bool]


class YamlFile:
    """A parsed YAML document, whose errors and warnings name the file and the line.

    A key that is written twice is an error, unless `may_repeat` accepts it. Then its last value counts,
    as it does for most readers of YAML.
    """

    def __init__(self, path: Path, text: str, may_repeat: MayRepeat = lambda *_: False) -> None:
        self.path = path
        builder = _Builder(path, text, may_repeat)
        self.data = builder.document()
        #: Warnings about repeated keys. `convert` adds those about misspelt keys.
        self.warnings = builder.warnings
        self._lines = builder.lines
        self.converter = Converter(self._subject, self.warnings, builder.source_texts)

    def location_of(self, *keys: str | int) -> str:
        """Return the `file:line` of a value, or of the nearest section around it that is written."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return f"{self.path}:{self._lines.get(keys, 1)}"

    def rename(self, key: str, name: str) -> None:
        """Give a top-level key another name. Its values keep their lines."""
        self.data[name] = self.data.pop(key)
        self.copy_lines((key,), (name,))

    def copy_lines(self, source: Keys, target: Keys) -> None:
        """Record that a value has moved within `data`, so that messages still name the line it came from."""
        depth = len(source)
        self._lines |= {
            (*target, *it[depth:]): line for it, line in self._lines.items() if it[:depth] == source
        }

    def convert(self, kind: type[T], *keys: str | int) -> T:
        """Return the value under `keys` as the type `kind`. A value that is not written counts as empty."""
        value: Any = self.data
        for depth, key in enumerate(keys):
            if isinstance(key, int):
                value = value[key] if isinstance(value, list) else value
            else:
                value = self.converter.mapping(value, keys[:depth]).get(key)
        converted: T = self.converter.convert(kind, value, keys)
        return converted

    def _subject(self, keys: Keys) -> str:
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        return f"{self.location_of(*keys)}: {name.removeprefix('.') or 'the file'}"


def read_yaml(path: Path, *, missing_ok: bool = False) -> YamlFile:
    return YamlFile(path, read_text(path, missing_ok=missing_ok))


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Builds a document's values from the parser's events, and records the line of each."""

    def __init__(self, path: Path, text: str, may_repeat: MayRepeat) -> None:
        self.warnings: list[str] = []
        self._may_repeat = may_repeat
        self.lines: dict[Keys, int] = {}
        self.source_texts: dict[Keys, str] = {}
        self._path, self._text = path, text
        self._anchors: dict[str, Any] = {}
        self._values = self._characters = 0
        self._parser: Any = None

    def document(self) -> dict[str, Any]:
        data = None
        try:
            self._parser = _Parser(self._text)
            while event := self._parser.get_event():
                if isinstance(event, yaml.NodeEvent) and (value := self._value(event, ())) is not None:
                    if data is not None:
                        raise self._error(event, "a second document starts here. Remove the `---` above it.")
                    if not isinstance(value, dict):
                        raise self._error(event, "expected `key: value` lines, with a space after the colon.")
                    data = value
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = self._text.encode().count(b"\n", 0, error.position) + 1
            raise ConfigError(f"{self._path}:{line}: there is a control character. Remove it.") from None
        return data or {}

    def _value(self, event: Any, keys: Keys) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, "a bare * starts an alias, and this one has no anchor. Use quotes.")
            return self._copy(self._anchors[event.anchor], event, len(keys))
        self._enforce_limits(event, len(keys), "")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, keys)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(keys)
        else:
            value = []
            while not isinstance(item := self._parser.get_event(), yaml.SequenceEndEvent):
                self.lines[*keys, len(value)] = _line_of(item)
                value.append(self._value(item, (*keys, len(value))))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self._parser.get_event(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(
                    event, "a key must be plain text. Put a value that starts with { in quotes."
                )
            key = event.value
            if key.startswith(("\xa0", "\u3000")):
                raise self._error(event, "this line is indented with no-break spaces. Use ordinary ones.")
            value = self._value(self._parser.get_event(), (*keys, key))
            if key in own:
                self._report_repeat(event, (*keys, key), own[key], value)
            self.lines[*keys, key] = _line_of(event)
            if key != "<<":
                own[key] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._error(event, "<< merges sections only. Point it at one.")
                merged = base | merged
        return merged | own

    def _report_repeat(self, event: Any, keys: Keys, first: Any, last: Any) -> None:
        repeat = f'"{keys[-1]}" is already on line {self.lines[keys]}'
        if not self._may_repeat(keys, first, last):
            raise self._error(event, f"{repeat}. Join the two, or remove one.")
        self.warnings.append(str(self._error(event, f"{repeat}, where it has no effect. Join the two.")))

    def _scalar(self, event: Any, keys: Keys) -> Any:
        text = event.value
        if not event.style and _KEY_AND_NO_BREAK_SPACE.match(text):
            raise self._error(event, "a no-break space follows the colon. Use an ordinary one.")
        tag = event.tag or self._parser.resolve(yaml.ScalarNode, text, event.implicit)
        kind = tag.removeprefix(_TAG)
        if kind not in ("null", "bool", "int", "float"):
            if event.tag and kind != "str":
                raise self._error(event, "a bare ! starts a YAML tag, and none is known. Use quotes.")
            return text
        # To YAML a bare ~ is null, but whoever writes it for a folder means their own.
        if _NOT_A_QUANTITY.match(text) or (text == "~" and keys[-1:] == ("cwd",)):
            return text
        self.source_texts[keys] = text
        try:
            return self._parser.yaml_constructors[tag](self._parser, yaml.ScalarNode(tag, text))
        except (ValueError, LookupError):
            return text

    def _copy(self, value: Any, event: Any, depth: int) -> Any:
        """Copy an anchor's value for an alias, and count the copy against the limits."""
        self._enforce_limits(event, depth, value if isinstance(value, str) else "")
        if isinstance(value, dict):
            return {key: self._copy(entry, event, depth + 1) for key, entry in value.items()}
        return [self._copy(entry, event, depth + 1) for entry in value] if isinstance(value, list) else value

    def _enforce_limits(self, event: Any, depth: int, repeated_text: str) -> None:
        self._values += 1
        self._characters += len(repeated_text)
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or 4 MiB"
            raise self._error(event, f"with aliases written out, the file is past {limit}. Shorten it.")

    def _error(self, event: Any, text: str) -> ConfigError:
        return ConfigError(f"{self._path}:{_line_of(event)}: {text}")

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        """Reword the parser's error so that it names the line to fix, and how."""
        # The line itself is not quoted, since it may hold a secret.
        lines = self._text.splitlines()
        noticed = error.problem_mark.line if error.problem_mark else 0
        if noticed < len(lines) and re.match(r" *\t", lines[noticed]):
            return ConfigError(f"{self._path}:{noticed + 1}: YAML forbids tabs here. Indent with spaces.")
        if noticed < len(lines) and lines[noticed].startswith("```"):
            return ConfigError(f"{self._path}:{noticed + 1}: this is a Markdown fence. Remove the ``` lines.")
        # An open quote or bracket, or a missing colon, is noticed only further down.
        began = error.context_mark if re.search("quoted|flow|simple key", error.context or "") else None
        line = min(began.line if began else noticed, len(lines) - 1) + 1
        return ConfigError(
            f"{self._path}:{line}: this is not valid YAML ({error.problem}). Check the indentation, "
            "close each quote and bracket, and put a value that holds `: ` or starts with a sign in quotes."
        )
