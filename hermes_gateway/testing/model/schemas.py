"""The rules that Gemini sets for tool schemas. The mock applies them to a model with `gemini` in its name."""

from hermes_gateway.testing.model.script import Json, require

_KEYWORDS = {
    *("type", "description", "title", "default", "format", "pattern", "nullable", "enum", "anyOf"),
    *(
        "properties",
        "required",
        "items",
        "minimum",
        "maximum",
        "minItems",
        "maxItems",
        "minLength",
        "maxLength",
    ),
}


def check_gemini_schema(schema: Json, place: str) -> None:
    for keyword in schema:
        require(keyword in _KEYWORDS, f"Unknown name \"{keyword}\" at '{place}': Cannot find field.")
    kind = schema.get("type")
    require(
        isinstance(kind, str) or "anyOf" in schema, f"{place}: schema didn't specify the schema type field."
    )
    for at, choice in enumerate(schema.get("enum", ())):
        require(isinstance(choice, str), f"Invalid value at '{place}.enum[{at}]' (TYPE_STRING), {choice}")
        require(choice, f"{place}.enum[{at}]: cannot be empty")
    require(kind == "string" or "enum" not in schema, f"{place}.enum: only allowed for STRING type")
    require(kind != "array" or "items" in schema, f"{place}.items: missing field.")
    properties = schema.get("properties", {})
    is_top = place.endswith(".parameters")
    require(
        kind != "object" or properties or is_top, f"{place}.properties: should be non-empty for OBJECT type"
    )
    for at, name in enumerate(schema.get("required", ())):
        require(name in properties, f"{place}.required[{at}]: property is not defined")
    for name, inner in properties.items():
        check_gemini_schema(inner, f"{place}.properties[{name}]")
    for at, inner in enumerate(schema.get("anyOf", ())):
        check_gemini_schema(inner, f"{place}.any_of[{at}]")
    if "items" in schema:
        check_gemini_schema(schema["items"], f"{place}.items")
