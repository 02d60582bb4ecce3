"""Reading a tool's JSON Schema, which may be of any draft, and malformed."""

import re
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

MAX_DEPTH = 12
#: The most alternatives that are looked at for one value. References can multiply them without end.
_MAX_STEPS = 200
_TYPE_OF = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """The forms that a value may take, with no `$ref`, `allOf`, `anyOf`, `oneOf` or `const` at their top.

    Each has `type` as one name, which is empty if the schema does not tell.
    """
    found: list[Schema] = []
    waiting = [as_object(schema)]
    for _ in range(_MAX_STEPS):
        if not waiting:
            break
        node = dict(waiting.pop())
        if "$ref" in node:
            waiting.append(_joined(_referred(node.pop("$ref"), root), node))
        elif parts := as_list(node.pop("allOf", None)):
            for part in map(as_object, parts):
                node = _joined(_joined(_referred(part.get("$ref"), root), _without_ref(part)), node)
            waiting.append(node)
        elif branches := as_list(node.pop("anyOf", None)) or as_list(node.pop("oneOf", None)):
            waiting += [_joined(as_object(branch), node) for branch in reversed(branches)]
        else:
            if "const" in node:
                node["enum"] = [node.pop("const")]
            found += [node | {"type": kind} for kind in _types(node)]
    return found or [{"type": ""}]


def type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "null")


def portable_name(name: str) -> str:
    """Return an argument's name in the characters that every provider allows."""
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:64]


def as_object(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _types(node: Schema) -> list[str]:
    written = node.get("type")
    kinds = [str(kind).lower() for kind in as_list(written) or [written] if kind]
    implied = "object" if "properties" in node else "array" if "items" in node else ""
    kinds = kinds or list(dict.fromkeys(map(type_of, as_list(node.get("enum"))))) or [implied]
    return [*kinds, "null"] if node.get("nullable") is True else kinds


def _referred(reference: Any, root: Schema) -> Schema:
    """Return the schema that a `$ref` points to within the same document. Nothing is fetched."""
    if not (isinstance(reference, str) and re.match(r"#(/|\Z)", reference)):
        return {}
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        entries = {str(at): it for at, it in enumerate(as_list(target))} or as_object(target)
        target = entries.get(step.replace("~1", "/").replace("~0", "~"))
    return as_object(target)


def _without_ref(node: Schema) -> Schema:
    return {key: value for key, value in node.items() if key != "$ref"}


def _joined(inner: Schema, outer: Schema) -> Schema:
    joined = inner | outer
    if "properties" in joined:
        joined["properties"] = as_object(inner.get("properties")) | as_object(outer.get("properties"))
    if "required" in joined:
        joined["required"] = as_list(inner.get("required")) + as_list(outer.get("required"))
    return joined
