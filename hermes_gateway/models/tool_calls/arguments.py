"""A model's arguments, brought into the types that the tool's schema asks for.

Models put numbers and lists in quotes, and write null for what they leave out. A value that already
fits is never changed, and one that cannot be made to fit is left for the tool to refuse.
"""

import json
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.models.tool_calls.json_schema import (
    MAX_DEPTH,
    Schema,
    alternatives,
    as_list,
    as_object,
    portable_name,
    type_of,
)

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def fit_arguments(written: str, schema: Schema) -> str:
    """Return the arguments as JSON that fits the schema, or unchanged if they fit or are not JSON."""
    given = _parsed(written)
    # Some models encode the whole object twice.
    arguments = _parsed(given) if isinstance(given, str) else given
    if not isinstance(arguments, dict):
        return written
    fitted = msgspec.json.encode(_fit_object(arguments, alternatives(schema, schema), schema, 0))
    return written if fitted == msgspec.json.encode(given) else fitted.decode()


def _fit(value: Any, forms: list[Schema], root: Schema, depth: int) -> Any:
    if depth > MAX_DEPTH:
        return value
    for candidate in _readings(value) if not _fitting(value, forms) else [value]:
        if not (fitting := _fitting(candidate, forms)):
            continue
        if isinstance(candidate, dict):
            return _fit_object(candidate, fitting, root, depth)
        if isinstance(candidate, list):
            items = alternatives({"anyOf": [form.get("items") for form in fitting]}, root)
            return [_fit(item, items, root, depth + 1) for item in candidate]
        return candidate
    return value


def _fit_object(given: dict[str, Any], forms: list[Schema], root: Schema, depth: int) -> dict[str, Any]:
    declared = [as_object(form.get("properties")) for form in forms]
    real_names = {portable_name(name): name for properties in declared for name in properties}
    fitted = {}
    for written, value in given.items():
        name = written if any(written in it for it in declared) else real_names.get(written, written)
        if not (schemas := [properties[name] for properties in declared if name in properties]):
            fitted[name] = _fit(
                value, alternatives(forms[0].get("additionalProperties"), root), root, depth + 1
            )
            continue
        wanted = alternatives({"anyOf": schemas}, root)
        is_optional = not all(name in as_list(form.get("required")) for form in forms)
        if not (is_optional and value in (None, "", "null", "None") and not _fitting(value, wanted)):
            fitted[name] = _fit(value, wanted, root, depth + 1)
    return fitted


def _fitting(value: Any, forms: list[Schema]) -> list[Schema]:
    """Return the forms of the schema that the value satisfies."""
    kind = type_of(value)
    kinds = ("", kind, "number") if kind == "integer" else ("", kind)
    return [
        form
        for form in forms
        if form["type"] in kinds and (value is None or value in (as_list(form.get("enum")) or [value]))
    ]


def _readings(value: Any) -> list[Any]:
    """Return what else the model may have meant by a value, the likeliest first."""
    readings = []
    if isinstance(value, str):
        parsed = _parsed(_PYTHON_WORDS.get(value.strip(), value))
        if parsed is not value:
            readings.append(parsed)
        if isinstance(parsed, float) and parsed.is_integer():
            readings.append(int(parsed))
    elif isinstance(value, float) and value.is_integer():
        readings.append(int(value))
    elif type_of(value) in ("integer", "object"):
        readings.append(json.dumps(value, ensure_ascii=False))
    # Text that looks like a list but cannot be read as one is a slip, and no list's only item.
    if not (value is None or isinstance(value, list) or (isinstance(value, str) and value.startswith("["))):
        readings.append([value])
    return readings


def _parsed(text: str) -> Any:
    """Return the value that the text encodes as JSON, or the text itself if it is not JSON."""
    try:
        return outside_json.decode(text)
    except msgspec.DecodeError:
        return text
