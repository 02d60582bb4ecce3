"""A tool call's arguments coming in, and its result going out."""

from typing import TypeVar

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.tools.base import Arguments, ToolError

T = TypeVar("T")


def parse(arguments: Arguments, shape: type[T]) -> T:
    # Models write null for what they leave out, and sometimes put numbers in quotes.
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        msgspec.json.encode(given)  # Refuses lone surrogates, which no file or command can hold.
        return msgspec.convert(given, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ToolError(f"Bad arguments: {error}") from None


def result(**fields: object) -> str:
    return outside_json.encode(fields).decode()
