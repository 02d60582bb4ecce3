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

import yaml

from hermes_gateway.config.convert import Keys
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.atomic import write_atomically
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
        """Return the settings as they would be after the changes, and save nothing."""
        env_text, config_text = self._texts(home)
        return load(home, env_text=env_text, config_text=config_text)

    def save(self, home: Home, load: LoadSettings) -> None:
        """Write the changes, unless the resulting settings fail to load, which raises `ConfigError`."""
        with _editing(home):
            env_text, config_text = self._texts(home)
            load(home, env_text=env_text, config_text=config_text)
            if self.env:
                replace_file(home.env, env_text)
            if self.config:
                replace_file(home.config, config_text)

    def _texts(self, home: Home) -> tuple[str, str]:
        """Return the changed texts of .env and config.yaml."""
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
    """Like `write_atomically`, but it follows a symlink, and the change survives a power cut."""
    target = path.resolve()
    is_replaced = write_atomically(str(target), text.encode(), mode, only_if)
    with _open_folder(target.parent) as folder:
        os.fsync(folder)
    return is_replaced


@contextlib.contextmanager
def _open_folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a lock on `folder` against other threads and processes, so that no edit undoes another."""
    with _open_folder(folder) as descriptor:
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
    """Return the text of .env with `key` set once, or removed for None. Its `export` and comment stay."""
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
            source = before[0] if before else ""
            if line:
                source += line + (comment[0] if comment else "") + newline
            # Any later statement that sets the same variable is removed.
            line = ""
        pieces.append(source)
    text = "".join(pieces)
    if line and text and not text.endswith("\n"):
        text += newline
    return text + line + newline if line else text


def _with_value(path: Path, text: str, keys: Keys, value: Any) -> str:
    """Return the text of config.yaml with one value changed, having checked that no other value changes."""
    # Our own reader goes first, for its limits and its error messages.
    expected = _data_in(path, text)
    _put(expected, keys, YamlFile(path, yaml.safe_dump({"value": value})).data["value"])

    # If an anchor shares the value with another key, the enclosing section is written out as a whole.
    for depth in range(len(keys), 0, -1):
        enclosing = functools.reduce(operator.getitem, keys[:depth], expected)
        edited = _rewritten(path, text, keys[:depth], value if depth == len(keys) else enclosing)
        if _data_in(path, edited) == expected:
            return edited
    raise ConfigError(f"{path}: setting {dotted(keys)} would change other values too. Edit it by hand.")


def _data_in(path: Path, text: str) -> Any:
    return YamlFile(path, text, may_repeat=lambda *_: True).data


def _with_repeats_marked(text: str, mark: str) -> str:
    """Make repeated keys unique, since ruamel.yaml refuses them. Each but the last gets a numbered mark."""
    offsets, seen, pending = [], set(), [yaml.compose(text, yaml.SafeLoader)]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            last = {key.value: key for key, _ in node.value}
            offsets += [key.start_mark.index + 1 for key, _ in node.value if last[key.value] is not key]
            pending += [value for _, value in node.value]
    for offset in sorted(offsets, reverse=True):
        text = f"{text[:offset]}{mark}{offset}_{text[offset:]}"
    return text


def _rewritten(path: Path, text: str, keys: Keys, value: Any) -> str:
    """Set one value with ruamel.yaml, which keeps comments, quotes and indentation."""
    # ruamel.yaml is slow to load, and a gateway needs it only when it edits config.yaml.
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
        # The file holds only comments, which ruamel.yaml would drop for lack of a key to attach them to.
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
    """Set the value at `keys`, and make sections as needed. A number in `keys` indexes an existing list."""
    for depth, name in enumerate(keys, start=1):
        # ruamel.yaml reads a key such as a chat id as a number.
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
    """Quote strings such as `off`. ruamel.yaml writes YAML 1.2, but a reader of 1.1 would see a boolean."""
    # This import is late for the same reason as in `_rewritten`.
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    if isinstance(value, Mapping):
        return {key: _quoted_where_needed(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_quoted_where_needed(entry) for entry in value]
    if isinstance(value, str) and yaml.safe_dump(value).startswith(("'", '"')):
        return DoubleQuotedScalarString(value)
    return value
