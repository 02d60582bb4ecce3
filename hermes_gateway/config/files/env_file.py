"""Parsing the .env file, and expanding `${VAR}` in values."""

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from hermes_gateway.config.errors import ConfigError

REFERENCE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^{}]*))?\}")
#: Linux refuses to start a program with a longer variable.
MAX_EXPANSION = 128 << 10
#: Like a platform's variables, these count in any letter case. Other names may be another program's.
_CASE_INSENSITIVE = re.compile(
    r"\w+_api_key|hf_token|gateway_allow\w+|(custom|openrouter)_base_url", re.IGNORECASE
)
#: A shell alias is the only unreadable line with `=` that is tolerated, since it sets no variable.
#: Skipping any other could lose a variable that a rule or a guard depends on.
_ALIAS = re.compile(r"\s*alias[ \t][^\r\n]*\s*")
_CREDENTIAL = re.compile(r"\w+_(key|token|secret)", re.IGNORECASE)
#: A paste from a web page or a PDF brings these along, and no HTTP header may hold them.
_INVISIBLE = re.compile("[\xa0\xad\u200b-\u200f\u2060\ufeff]")


def expand(text: str, environment: Mapping[str, str], location: str) -> str:
    """Replace `${VAR}`, `${env:VAR}` and `${VAR:-fallback}` in `text`.

    An unset variable with no fallback stays as it is written. `location` is the `file:line` for errors.
    """
    added = 0

    def value(reference: re.Match[str]) -> str:
        nonlocal added
        name, fallback = reference.groups()
        found = environment.get(name, reference[0]) if fallback is None else environment.get(name) or fallback
        if (added := added + len(found)) > MAX_EXPANSION:
            raise ConfigError(
                f"{location}: variables add over 128 KiB to this value, the limit. Shorten them."
            )
        return found

    return REFERENCE.sub(value, text)


def statements(text: str) -> Iterator[Binding]:
    """Return every statement of a .env file in order, comments included."""
    return parse_stream(io.StringIO(text, newline=""))


class EnvFile:
    """The variables of a .env file, with the line on which each is set.

    A line that may have been meant to set a variable, and cannot be read, raises `ConfigError`.
    """

    def __init__(self, path: Path, text: str, inherited: Mapping[str, str]) -> None:
        self.values: dict[str, str] = {}
        self.warnings: list[str] = []
        #: The inherited variables, overridden by those of the file.
        self.environment = dict(inherited)
        self._locations: dict[str, str] = {}
        for key, value, (source, line), failed in statements(text):
            blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
            location = f"{path}:{line + blank_lines}"
            if (failed and "=" in source) or "=" in (key or ""):
                problem = f"{location}: this line cannot be read. Write NAME=value, and close any quote."
                if not _ALIAS.fullmatch(source):
                    raise ConfigError(problem)
                self.warnings.append(problem)
                continue
            if key is None or value is None:
                if failed or key:
                    self.warnings.append(
                        f"{location}: this line is ignored. Write NAME=value, or start it with #."
                    )
                continue
            written = source.partition("=")[2]
            if re.fullmatch(r"\s*[“‘].*[”’]\s*", written):
                raise ConfigError(
                    f"{location}: the value of {key} is in curly quotes. Use straight ones, or none."
                )
            if _CREDENTIAL.fullmatch(key):
                value = _INVISIBLE.sub("", value)
            if re.match(r"[ \t]+#", written):
                value = ""
            elif not written.lstrip().startswith("'"):
                value = expand(value, self.environment, location)
            if self.values.get(key) not in (None, "", value) and key not in written:
                self.warnings.append(
                    f"{location}: {key} replaces the one at {self._locations[key]}. Remove one."
                )
            self.values[key] = self.environment[key] = value
            self._locations[key] = location
        for key, value in self.values.items():
            if _CASE_INSENSITIVE.fullmatch(key) and key.upper() not in self.values:
                self.environment[key.upper()], self._locations[key.upper()] = value, self._locations[key]

    def location_of(self, name: str) -> str:
        """Return the `file:line` at which a variable is set, for messages."""
        return self._locations.get(name, "the environment")
