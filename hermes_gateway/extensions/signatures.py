"""Find out which arguments an extension's function takes, and turn its result into text."""

import inspect
from collections.abc import Callable
from typing import Any

from hermes_gateway import outside_json


def keywords_of(callback: Callable[..., object]) -> tuple[dict[str, bool], bool]:
    """Return the declared names, each with whether it is required, and whether there is a `**kwargs`."""
    try:
        parameters = inspect.signature(callback).parameters.values()
    except ValueError:
        return {}, True
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return {each.name: each.default is each.empty for each in named}, takes_all


def accepted_by(callback: Callable[..., object]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return a function that keeps only those keyword arguments that `callback` takes."""
    named, takes_all = keywords_of(callback)
    return lambda offered: offered if takes_all else {key: offered[key] for key in named if key in offered}


def as_text(value: object) -> str:
    """Return a string as valid Unicode, and any other value as JSON."""
    if isinstance(value, str):
        return outside_json.fix_surrogates(value)
    return outside_json.encode(value, enc_hook=str).decode()
