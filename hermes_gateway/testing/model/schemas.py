"""The rules that Gemini sets for tool schemas. The mock applies them to a model with `gemini` in its name."""

from hermes_gateway.testing.model.script import Json, require

_KEYWORDS = {
    *("type", "description", "title", "default", "format", "pattern", "nullable", "enum", "anyOf"),
    *("properties", "required", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "minLength", "maxLength"),
}


def check_gemini_schema(schema: Json, path: str) -> None:
    """Raise `Invalid` if Gemini would refuse the schema. `path` names it in the message."""
    for keyword in schema:
        require(keyword in _KEYWORDS, f"Unknown name \"{keyword}\" at '{path}': Cannot find field.")
    kind = schema.get("type")
    require(
        isinstance(kind, str) or "anyOf" in schema, f"{path}: schema didn't specify the schema type field."
    )
    for at, choice in enumerate(schema.get("enum", ())):
        require(isinstance(choice, str), f"Invalid value at '{path}.enum[{at}]' (TYPE_STRING), {choice}")
        require(choice, f"{path}.enum[{at}]: cannot be empty")
    require(kind == "string" or "enum" not in schema, f"{path}.enum: only allowed for STRING type")
    require(kind != "array" or "items" in schema, f"{path}.items: missing field.")
    properties = schema.get("properties", {})
    is_top = path.endswith(".parameters")
    require(
        kind != "object" or properties or is_top, f"{path}.properties: should be non-empty for OBJECT type"
    )
    for at, name in enumerate(schema.get("required", ())):
        require(name in properties, f"{path}.required[{at}]: property is not defined")
    for name, inner in properties.items():
        check_gemini_schema(inner, f"{path}.properties[{name}]")
    for at, inner in enumerate(schema.get("anyOf", ())):
        check_gemini_schema(inner, f"{path}.any_of[{at}]")
    if "items" in schema:
        check_gemini_schema(schema["items"], f"{path}.items")
