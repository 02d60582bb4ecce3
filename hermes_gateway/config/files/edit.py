"""Changing one value in config.yaml or .env, and nothing else in the file.

An edit is saved only if the result loads, and is saved whole or not at all.
"""

import contextlib
import fcntl
import functools
import io
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hermes_gateway.config.convert import Keys
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.atomic import write_whole
from hermes_gateway.config.files.env_file import statements
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text


class LoadSettings(Protocol):
    """Loads the settings from these texts in place of the files: `platforms.registry.load_settings`."""

    def __call__(self, home: Home, *, config_text: str, env_text: str) -> Settings: ...


@dataclass
class Changes:
    """New values for variables of .env and for keys of config.yaml, which are saved together."""

    #: None removes the variable.
    env: dict[str, str | None] = field(default_factory=dict)
    config: dict[Keys, Any] = field(default_factory=dict)

    def preview(self, home: Home, load: LoadSettings) -> Settings:
        """The settings as they would be."""
        env_text, config_text = self._texts(home)
        return load(home, env_text=env_text, config_text=config_text)

    def save(self, home: Home, load: LoadSettings) -> None:
        with _editing(home):
            env_text, config_text = self._texts(home)
            load(home, env_text=env_text, config_text=config_text)
            if self.env:
                replace_file(home.env, env_text)
            if self.config:
                replace_file(home.config, config_text)

    def _texts(self, home: Home) -> tuple[str, str]:
        env_text, config_text = (read_text(path, missing_ok=True) for path in (home.env, home.config))
        for key, value in self.env.items():
            env_text = _with_variable(env_text, key, value)
        for keys, value in self.config.items():
            config_text = _with_value(home.config, config_text, keys, value)
        return env_text, config_text


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def set_env(home: Home, key: str, value: str | None, load: LoadSettings) -> None:
    Changes(env={key: value}).save(home, load)


def set_config(home: Home, keys: Sequence[str], value: Any, load: LoadSettings) -> None:
    Changes(config={tuple(keys): value}).save(home, load)


def replace_file(path: Path, text: str, mode: int = 0o600, only_if: Callable[[], bool] | None = None) -> bool:
    """Like `write_whole`, but through a symlink, and the change outlasts a power cut."""
    target = path.resolve()
    is_replaced = write_whole(str(target), text.encode(), mode, only_if)
    with _folder(target.parent) as folder:
        os.fsync(folder)
    return is_replaced


@contextlib.contextmanager
def _folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One edit of its files at a time, among threads and processes, so that none undoes another."""
    with _folder(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _editing(home: Home) -> Iterator[None]:
    try:
        home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(home.root):
            yield
    except (OSError, UnicodeEncodeError) as error:
        raise ConfigError(f"{home.root}: the change could not be saved ({error}).") from None


def _with_variable(text: str, key: str, value: str | None) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) or "\0" in (value or ""):
        raise ConfigError(f"{key!r} cannot be set. A variable's name holds only letters, digits and _.")
    if value is not None and not re.fullmatch(r"[\w@%+=:,./-]*", value):
        value = "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
    newline = "\r\n" if "\r\n" in text else "\n"
    line = "" if value is None else f"{key}={value}"
    pieces = []
    for statement in statements(text):
        source = statement.original.string
        if statement.key == key:
            before = re.match(r"\s*(export\s+)?" if line else r"\s*", source)
            comment = re.search(r"[ \t]+#[^'\"\r\n]*(?=\s*\Z)", source)
            source = (before[0] if before else "") + (
                line and line + (comment[0] if comment else "") + newline
            )
            line = ""
        pieces.append(source)
    text = "".join(pieces)
    if line and text and not text.endswith("\n"):
        text += newline
    return text + (line and line + newline)


def _with_value(path: Path, text: str, keys: Keys, value: Any) -> str:
    import yaml

    # Our own reader goes first, for its limits and its error messages.
    expected = _data_in(path, text)
    _put(expected, keys, YamlFile(path, yaml.safe_dump({"value": value})).data["value"])

    # If an anchor shares the value with another place, what lies around it is written out as a whole.
    for depth in range(len(keys), 0, -1):
        around = functools.reduce(operator.getitem, keys[:depth], expected)
        edited = _rewritten(path, text, keys[:depth], value if depth == len(keys) else around)
        if _data_in(path, edited) == expected:
            return edited
    raise ConfigError(f"{path}: setting {dotted(keys)} would change other values too. Edit it by hand.")


def _data_in(path: Path, text: str) -> Any:
    return YamlFile(path, text, may_repeat=lambda *_: True).data


def _with_repeats_marked(text: str, mark: str) -> str:
    """The editor refuses a key that is written twice, so each but the last gets a numbered mark in it."""
    import yaml

    places, seen, pending = [], set(), [yaml.compose(text, yaml.SafeLoader)]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            last = {key.value: key for key, _ in node.value}
            places += [key.start_mark.index + 1 for key, _ in node.value if last[key.value] is not key]
            pending += [value for _, value in node.value]
    for place in sorted(places, reverse=True):
        text = f"{text[:place]}{mark}{place}_{text[place:]}"
    return text


def _rewritten(path: Path, text: str, keys: Keys, value: Any) -> str:
    import yaml
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.util import load_yaml_guess_indent

    crlf, text = "\r\n" in text, text.replace("\r\n", "\n")
    mark = f"_{os.urandom(8).hex()}_"
    editor = YAML()
    editor.preserve_quotes, editor.width = True, 1 << 20
    try:
        text = _with_repeats_marked(text, mark)
        document = editor.load(text)
    except (YAMLError, yaml.YAMLError):
        raise ConfigError(f"{path}: this file cannot be rewritten safely. Edit it by hand.") from None
    if document is None:
        # There are comments at most, and the editor has nothing to hang them on.
        document, kept = {}, re.sub(r"(?m)^[^#\n].*\n?", "", text + "\n" if text else "")
    else:
        kept = ""
        _, sequence, offset = load_yaml_guess_indent(text)
        nested = re.search(r"(?m)^\w.*:\s*\n( +)\w", text)
        mapping = len(nested[1]) if nested else 2
        editor.indent(mapping=mapping, sequence=sequence if offset else 2, offset=offset or 0)
    _put(document, keys, _quoted_where_needed(value))
    output = io.StringIO()
    editor.dump(document, output)
    text = kept + re.sub(rf"{mark}\d+_", "", output.getvalue())
    return text.replace("\n", "\r\n") if crlf else text


def _put(section: Any, keys: Keys, value: Any) -> None:
    """A number among the keys is the position of a section in a list that is already there."""
    for depth, name in enumerate(keys, start=1):
        # A chat id is a number to the editor.
        key = next((key for key in section if str(key) == name), name)
        if depth == len(keys):
            section[key] = value
            return
        inner = section[key] if isinstance(name, int) else section.get(key)
        if isinstance(inner, bool):
            section[key] = {"enabled": inner}
        elif inner in (None, "", []):
            section[key] = {}
        elif tuple(keys[:depth]) == ("model",) and isinstance(inner, str):
            section[key] = {"default": inner}
        elif not isinstance(inner, list if isinstance(keys[depth], int) else dict):
            raise ConfigError(f"{dotted(keys[:depth])} holds a value, not a section. Set it as a whole.")
        section = section[key]


def _quoted_where_needed(value: Any) -> Any:
    """The editor writes YAML 1.2, where `off` needs no quotes. Readers of 1.1 would take it for false."""
    import yaml
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    if isinstance(value, Mapping):
        return {key: _quoted_where_needed(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_quoted_where_needed(entry) for entry in value]
    if isinstance(value, str) and yaml.safe_dump(value).startswith(("'", '"')):
        return DoubleQuotedScalarString(value)
    return value
