"""The result of a tool call, which is JSON text. A failure is an object with an `error`."""

import contextlib
from typing import Any

import msgspec

from hermes_gateway import outside_json


class _Failure(msgspec.Struct):
    error: Any = None


def result(**fields: object) -> str:
    """Return the fields as the text that the model reads."""
    return outside_json.encode(fields).decode()


def decoded_if_json(argument: Any) -> Any:
    """Return the list or object that a model wrote as JSON text, and any other argument as it is."""
    if isinstance(argument, str) and argument.lstrip().startswith(("[", "{")):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(argument)
    return argument


def error_in(text: str) -> str | None:
    """Return the start of the error that a result reports, or None if it reports none."""
    try:
        error = outside_json.decode(text, _Failure).error if text.lstrip().startswith("{") else None
    except msgspec.DecodeError:
        return None
    return str(error)[:1000] if error else None
