"""Names and schemas that every model API accepts. An API refuses a whole request for one bad tool."""

import hashlib
from collections.abc import Container
from typing import Any

from hermes_gateway.config.mcp import plain_name

MAX_NAME = 64
MAX_DEPTH = 32
_CHOICES = ("anyOf", "oneOf", "allOf")


def tool_name(server: str, tool: str, taken: Container[str] = ()) -> str:
    """Return the model's name for a server's tool. One that is too long or taken ends in a hash."""
    name = f"mcp__{plain_name(server)}__{plain_name(tool)}"
    if len(name) <= MAX_NAME and name not in taken:
        return name
    digest = hashlib.sha256(f"{server}\0{tool}".encode(errors="replace")).hexdigest()[:8]
    return f"{f'mcp__{plain_name(server)[:24]}__{plain_name(tool)}'[: MAX_NAME - 9]}_{digest}"


def acceptable_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with a plain object at the top, and `items` for each array.

    This may loosen it, which is safe because the server still checks its own rules.
    """
    schema = _repaired(schema, 0)
    properties: dict[str, Any] = {}
    for part in (*(part for key in _CHOICES for part in schema.get(key, ())), schema):
        properties |= part.get("properties", {})
    kept = {key: value for key, value in schema.items() if key not in (*_CHOICES, "enum", "not", "$schema")}
    return kept | {"type": "object", "properties": properties}


def _repaired(schema: Any, depth: int) -> dict[str, Any]:
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return {}
    repaired: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            if isinstance(value, dict):
                repaired[key] = {name: _repaired(each, depth + 1) for name, each in value.items()}
        elif key in (*_CHOICES, "prefixItems"):
            if isinstance(value, list):
                repaired[key] = [_repaired(each, depth + 1) for each in value]
        elif key == "items" or (key == "additionalProperties" and isinstance(value, dict)):
            repaired[key] = _repaired(value, depth + 1)
        elif key != "required" or isinstance(value, list):
            repaired[key] = value
    if "array" in str(schema.get("type")):
        repaired.setdefault("items", {})
    return repaired
