"""The .env file, and `${VAR}` in values."""

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from hermes_gateway.config.errors import ConfigError

REFERENCE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^{}]*))?\}")
#: Linux refuses to start a program with a longer variable.
MAX_ADDED = 128 << 10
#: Like a platform's variables, these count in any letter case. Other names may be another program's.
_OURS = re.compile(r"\w+_api_key|hf_token|gateway_allow\w+|(custom|openrouter)_base_url", re.IGNORECASE)
#: A line of a shell's that sets no variable. Any variable may be one that a rule or a guard depends on.
_ALIAS = re.compile(r"\s*alias[ \t][^\r\n]*\s*")
_CREDENTIAL = re.compile(r"\w+_(key|token|secret)", re.IGNORECASE)
#: A paste from a web page or a PDF brings these along, and no HTTP header may hold them.
_INVISIBLE = re.compile("[\xa0\xad\u200b-\u200f\u2060\ufeff]")


def expand(text: str, environment: Mapping[str, str], place: str) -> str:
    """`${VAR}`, `${env:VAR}` and `${VAR:-fallback}`. An unset variable with no fallback stays as written."""
    added = 0

    def value(reference: re.Match[str]) -> str:
        nonlocal added
        name, fallback = reference.groups()
        found = environment.get(name, reference[0]) if fallback is None else environment.get(name) or fallback
        if (added := added + len(found)) > MAX_ADDED:
            raise ConfigError(f"{place}: variables add over 128 KiB to this value, the limit. Shorten them.")
        return found

    return REFERENCE.sub(value, text)


def statements(text: str) -> Iterator[Binding]:
    """Every piece of the file in order, comments too."""
    return parse_stream(io.StringIO(text, newline=""))


class EnvFile:
    def __init__(self, path: Path, text: str, inherited: Mapping[str, str]) -> None:
        self.values: dict[str, str] = {}
        self.warnings: list[str] = []
        #: The inherited variables with the file laid over them.
        self.environment = dict(inherited)
        self._places: dict[str, str] = {}
        for key, value, (source, line), failed in statements(text):
            blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
            place = f"{path}:{line + blank_lines}"
            if (failed and "=" in source) or "=" in (key or ""):
                problem = f"{place}: this line cannot be read. Write NAME=value, and close any quote."
                if not _ALIAS.fullmatch(source):
                    raise ConfigError(problem)
                self.warnings.append(problem)
                continue
            if key is None or value is None:
                if failed or key:
                    self.warnings.append(
                        f"{place}: this line is ignored. Write NAME=value, or start it with #."
                    )
                continue
            written = source.partition("=")[2]
            if re.fullmatch(r"\s*[“‘].*[”’]\s*", written):
                raise ConfigError(
                    f"{place}: the value of {key} is in curly quotes. Use straight ones, or none."
                )
            if _CREDENTIAL.fullmatch(key):
                value = _INVISIBLE.sub("", value)
            if re.match(r"[ \t]+#", written):
                value = ""
            elif not written.lstrip().startswith("'"):
                value = expand(value, self.environment, place)
            if self.values.get(key) not in (None, "", value) and key not in written:
                self.warnings.append(f"{place}: {key} replaces the one at {self._places[key]}. Remove one.")
            self.values[key] = self.environment[key] = value
            self._places[key] = place
        for key, value in self.values.items():
            if _OURS.fullmatch(key) and key.upper() not in self.values:
                self.environment[key.upper()], self._places[key.upper()] = value, self._places[key]

    def place(self, name: str) -> str:
        return self._places.get(name, "the environment")
