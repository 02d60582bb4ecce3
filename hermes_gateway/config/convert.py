"""Converting what people write in YAML and .env into typed values.

The conversion is lenient: `yes` is a boolean, `"5"` a number, and `a, b` a list. A value that cannot be
converted raises a `ConfigError`, which says where the value stands and what to write instead.
"""

import functools
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from hermes_gateway.config.errors import ConfigError

#: The path to a value within a document, made of the keys of maps and the indexes of lists.
Keys = tuple[str | int, ...]
_Fields = dict[str, msgspec.structs.FieldInfo]

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)
_NAMES_WITH_COMMAS = re.compile(r"[\w:*./@-]++(\s*+,\s*+[\w:*./@-]*+)++")


def plain_key(key: str) -> str:
    """Return `key` in lower case, with underscores for hyphens and spaces."""
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """Return the first of `known` that is a single typing mistake away from `word`, if there is one."""

    def shortened(text: str) -> set[str]:
        return {text[:index] + text[index + 1 :] for index in range(len(text) + 1)}

    alike = (name for name in known if abs(len(name) - len(word)) <= 1 and len(name) > 3)
    # One mistake cannot change both ends.
    alike = (name for name in alike if name[0] == word[0] or name[-1] == word[-1])
    return next((name for name in alike if shortened(name) & shortened(word)), None)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


@functools.lru_cache(maxsize=128)
def _fields_of(kind: type[msgspec.Struct], skip: tuple[str, ...]) -> tuple[_Fields, _Fields]:
    """Return a struct's fields, both by their names and by the `plain_key` of those.

    Working them out is slow, and jobs.json holds hundreds of one kind, so the result is cached.
    """
    known = {field.encode_name: field for field in msgspec.structs.fields(kind) if field.name not in skip}
    return known, {plain_key(name): field for name, field in known.items()}


class Converter:
    """Converts the values of one document, and words the errors and warnings about them.

    `subject` returns the start of a message about a value, such as `config.yaml:3: agent.max_turns`.
    Warnings are appended to `warnings`. `source_texts` has numbers and booleans as they were typed.
    """

    def __init__(
        self,
        subject: Callable[[Keys], str],
        warnings: list[str],
        source_texts: Mapping[Keys, str] | None = None,
    ) -> None:
        self._subject = subject
        self._warnings = warnings
        self._source_texts = source_texts or {}

    def convert(self, kind: Any, value: Any, keys: Keys) -> Any:
        """Return `value` as the type `kind`, or raise `ConfigError`. `keys` says where the value stands."""
        if type(value) is kind and kind in (str, bool, int):
            return value
        bare = get_args(kind)[0] if get_origin(kind) is Annotated else kind
        origin, arguments, written = get_origin(bare) or bare, get_args(bare), value
        if origin in (Any, object):
            return value
        if origin in (Union, UnionType):
            return self._union(arguments, value, keys)
        if isinstance(origin, type) and issubclass(origin, msgspec.Struct):
            return self._struct(origin, value, keys)
        if origin in (dict, Mapping):
            item = arguments[1] if arguments else Any
            entries = self.mapping(value, keys).items()
            value = {key: self.convert(item, entry, (*keys, key)) for key, entry in entries}
        elif origin in (list, set, frozenset) or (origin is tuple and ... in arguments):
            item = arguments[0] if arguments else Any
            items = enumerate(_as_list(value, of_ids=origin in (set, frozenset)))
            value = [self.convert(item, entry, (*keys, at)) for at, entry in items if not is_blank(entry)]
        else:
            value = self._scalar(origin, arguments, value, keys)
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            found = written if value is None else value
            raise self._type_error(
                keys, _describe_type(kind) or f"different ({error})", found, origin
            ) from None

    def fields(
        self, kind: type[msgspec.Struct], value: Any, keys: Keys, *, skip: Collection[str] = ()
    ) -> dict[str, Any]:
        """Return the keyword arguments for the struct `kind` from the section `value`.

        An empty key keeps its default. An unknown key is ignored, unless the struct forbids unknown fields.
        """
        known, by_plain_key = _fields_of(kind, tuple(skip))
        found = {}
        for key, entry in self.mapping(value, keys).items():
            if field := known.get(key) or by_plain_key.get(plain_key(key)):
                if field.name in found:
                    raise ConfigError(f"{self._subject((*keys, key))} is written twice. Keep one.")
                if not is_blank(entry):
                    found[field.name] = self.convert(field.type, entry, (*keys, key))
            elif kind.__struct_config__.forbid_unknown_fields:
                raise ConfigError(f"{self._subject((*keys, key))} is not a setting. Use {', '.join(known)}.")
            else:
                self.warn_if_misspelt((*keys, key), known)
        for name, field in known.items():
            if field.required and field.name not in found:
                raise ConfigError(f"{self._subject((*keys, name))} is missing. Add it.")
        return found

    def warn_if_misspelt(self, keys: Keys, known: Iterable[str]) -> None:
        """Add a warning if the unknown key at `keys` looks like a misspelling of one in `known`."""
        if meant := near_miss(plain_key(str(keys[-1])), known):
            self._warnings.append(f'{self._subject(keys)} is not a setting. Did you mean "{meant}"?')

    def mapping(self, value: Any, keys: Keys) -> dict[str, Any]:
        """Return `value` if it is a section and {} if it is empty. Anything else raises `ConfigError`."""
        if isinstance(value, dict):
            return value
        if is_blank(value) or value == []:
            return {}
        raise self._type_error(keys, "a section of indented `key: value` lines", value, dict)

    def _struct(self, kind: type[msgspec.Struct], value: Any, keys: Keys) -> Any:
        if isinstance(value, bool) and "enabled" in kind.__struct_fields__:
            value = {"enabled": value}
        try:
            return kind(**self.fields(kind, value, keys))
        except ValueError as error:
            raise ConfigError(f"{self._subject(keys)} is not valid: {error}") from None

    def _union(self, kinds: tuple[Any, ...], value: Any, keys: Keys) -> Any:
        if NoneType in kinds and is_blank(value):
            return None
        # The alternative that needs no conversion goes first, so that `str | int` leaves 5 a number.
        *others, last = sorted(
            (kind for kind in kinds if kind is not NoneType),
            key=lambda kind: type(value) not in (kind, get_origin(kind)),
        )
        for kind in others:
            try:
                return self.convert(kind, value, keys)
            except ConfigError:
                continue
        return self.convert(last, value, keys)

    def _scalar(self, origin: Any, choices: tuple[Any, ...], value: Any, keys: Keys) -> Any:
        """Bring a single value into a form that msgspec accepts. An unfit one is left to fail there."""
        if isinstance(value, dict | list):
            return value
        if origin is str:
            if isinstance(value, str):
                return value
            # The source text counts, since YAML reads the version 1.10 as 1.1, and the word `no` as false.
            return self._source_texts.get(keys, "" if value is None else str(value))
        word = plain_key(str(value))
        if origin is bool:
            return _BOOLEANS.get(word, value)
        if origin is Literal:
            words = (word, "off", "none", "never") if _BOOLEANS.get(word) is False else (word,)
            return next((choice for choice in choices if plain_key(str(choice)) in words), value)
        if origin in (int, float) and not isinstance(value, bool):
            try:
                number = float(value)
                if not math.isfinite(number):
                    return None
                return int(value) if origin is int and str(value).strip().isdecimal() else number
            except (ValueError, TypeError, OverflowError):
                return value
        return value

    def _type_error(self, keys: Keys, wanted: str, value: Any, origin: Any) -> ConfigError:
        if isinstance(value, dict | list):
            found = ", not a section" if isinstance(value, dict) else ", not a list"
        elif origin in (dict, str) or len(str(value)) > 16:
            found = ""  # It may be a secret in the wrong place.
        else:
            found = f', not "{self._source_texts.get(keys, value)}"'
        return ConfigError(f"{self._subject(keys)} must be {wanted}{found}.")


def _as_list(value: Any, *, of_ids: bool) -> list[Any]:
    """Return the items of a list, also of one that is written as text. `of_ids` allows more separators."""
    if isinstance(value, list | tuple | set | frozenset):
        if of_ids:
            return [piece for entry in value for piece in _as_list(entry, of_ids=True)]
        return list(value)
    if not isinstance(value, str):
        return [value]
    if of_ids:
        return [piece.strip("[]'\" \t") for piece in re.split(r"[,;，\n]|(?<=\d)\s+(?=-?\d)", value)]
    if value.startswith('["'):
        try:
            return list(json.loads(value))
        except ValueError:
            return [value]
    # A comma inside a command or a pattern separates nothing.
    return [name.strip() for name in value.split(",")] if _NAMES_WITH_COMMAS.fullmatch(value) else [value]


def _describe_type(kind: Any) -> str:
    """Return a type's name for an error, such as "a whole number (at least 1)", or "" if it has none."""
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(map(str, get_args(kind)))
    bare, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
    noun = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}.get(bare, "")
    limits = [
        f"{words} {limit:g}"
        for note in notes
        for name, words in (("ge", "at least"), ("gt", "above"), ("le", "at most"), ("lt", "below"))
        if (limit := getattr(note, name, None)) is not None
    ]
    if notes and not limits:
        return ""
    return f"{noun} ({' and '.join(limits)})" if limits else noun
