"""A tool's schema in the small part of JSON Schema that the strictest providers take.

What cannot be said in it goes into descriptions. `arguments.py` turns the model's values back.
"""

import json
from collections.abc import Iterator
from typing import Any

from hermes_gateway.models.tool_calls.json_schema import (
    MAX_DEPTH,
    Schema,
    alternatives,
    as_list,
    as_object,
    portable_name,
)

#: References are written out, which can multiply a schema's size. Past this many values, the rest is text.
MAX_NODES = 500

#: Of several alternatives the first type in this order is offered, as it can say the most.
_WIDEST_FIRST = ("object", "array", "string", "number", "integer", "boolean")
_HINTS = (
    "format",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "default",
)


def portable(schema: Schema) -> Schema:
    budget = iter(range(MAX_NODES))
    return _object(alternatives(schema, schema), schema, (schema,), budget)


def _value(schema: Any, root: Schema, around: tuple[Any, ...], budget: Iterator[int]) -> Schema:
    """Simplify one value's schema. `around` holds its containers, to notice a schema that holds itself."""
    forms = alternatives(schema, root)
    kind = next((kind for kind in _WIDEST_FIRST if any(form["type"] == kind for form in forms)), "string")
    forms = [form for form in forms if form["type"] == kind] or forms
    first = forms[0]
    notes = [str(first.get("description") or "")]
    notes += [f"({hint}: {_text(first[hint])})" for hint in _HINTS if first.get(hint) is not None]
    may_nest = len(around) < MAX_DEPTH and not any(schema is outer for outer in around)
    may_nest = next(budget, None) is not None and may_nest
    choices = [_text(it) for form in forms for it in as_list(form.get("enum")) if it not in (None, "")]
    if choices and all(form.get("enum") for form in forms):
        plain: Schema = {"type": "string", "enum": list(dict.fromkeys(choices))}
    elif kind == "array" and may_nest:
        plain = {"type": "array", "items": _value(first.get("items"), root, (*around, schema), budget)}
    elif kind == "object" and may_nest and any(as_object(form.get("properties")) for form in forms):
        plain = _object(forms, root, (*around, schema), budget)
    elif kind in ("array", "object"):
        plain = {"type": "string"}
        notes.append(f"(a JSON {kind}, written as text)")
    else:
        plain = {"type": kind}
    description = " ".join(filter(None, notes))
    return plain | ({"description": description} if description else {})


def _object(forms: list[Schema], root: Schema, around: tuple[Any, ...], budget: Iterator[int]) -> Schema:
    """Put the properties of all alternatives side by side. A property is required if all require it."""
    variants: dict[str, list[Any]] = {}
    for form in forms:
        for name, schema in as_object(form.get("properties")).items():
            if schema not in variants.setdefault(name, []):
                variants[name].append(schema)
    names = {name: name if portable_name(name) in variants else portable_name(name) for name in variants}
    properties = {
        names[name]: _value(schemas[0] if len(schemas) == 1 else {"anyOf": schemas}, root, around, budget)
        for name, schemas in variants.items()
    }
    required = [names[name] for name in variants if all(name in as_list(it.get("required")) for it in forms)]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
