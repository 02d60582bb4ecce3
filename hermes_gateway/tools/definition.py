"""Making a `Tool` from a struct of arguments and the functions that take it.

The struct is the only description of the arguments. The JSON schema that the model sees is derived from
it, and every call is checked against it. The schema is sent with each request, so it holds only names,
types, choices and descriptions. Defaults and limits are enforced, but not advertised.
"""

from collections.abc import Awaitable, Callable
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from hermes_gateway.envelope import SessionKey
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext, ToolError

Call = TypeVar("Call", bound=Struct)

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}


class Advertised(Struct, frozen=True):
    """Goes in a field's `Annotated`, where a tool accepts more than the model is told to send."""

    #: The schema leaves the field out.
    hidden: bool = False
    #: The schema calls the field required, although it has a default.
    required: bool = False
    #: The schema gives this type in place of the field's own.
    as_type: type | None = None


def define_tool(
    name: str,
    description: str,
    *,
    toolset: str,
    arguments: type[Call],
    run: Callable[[Call, ToolContext], Awaitable[str]],
    review: Callable[[Call, ToolContext], Concern | None] | None = None,
    refusal: Callable[[str], str] | None = None,
    normalize: Callable[[Arguments], Arguments] | None = None,
    as_command: Callable[[Call, SessionKey], str | None] | None = None,
    summary: str = "",
) -> Tool:
    """Return a tool whose `run` and `review` get the call as an instance of `arguments`.

    A tool without `review` runs unasked. `normalize` may rewrite the raw arguments before they are checked.
    A tool with a `summary` is left out of requests until the model wants it.
    """

    def parse(given: Arguments) -> Call:
        return _convert(normalize(given) if normalize else given, arguments)

    async def run_parsed(given: Arguments, context: ToolContext) -> str:
        return await run(parse(given), context)

    def review_parsed(given: Arguments, context: ToolContext) -> Concern | None:
        return review(parse(given), context) if review else None

    def command_parsed(given: Arguments, key: SessionKey) -> str | None:
        return as_command(parse(given), key) if as_command else None

    schema = ToolSchema(name, description, _struct_schema(arguments))
    return Tool(
        schema, toolset, run_parsed, review_parsed, refusal, as_command=command_parsed, summary=summary
    )


def _convert(arguments: Arguments, shape: type[Call]) -> Call:
    # Models write null for what they leave out, and sometimes put numbers in quotes.
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        msgspec.json.encode(given)  # Refuses lone surrogates, which no file or command can hold.
        return msgspec.convert(given, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ToolError(f"Bad arguments: {error}") from None


def _struct_schema(shape: type[Struct]) -> dict[str, Any]:
    # `msgspec.json.schema` would sort the choices, and add titles, references, defaults and limits.
    properties, required = {}, []
    for field in msgspec.structs.fields(shape):
        notes = getattr(field.type, "__metadata__", ())
        advertised = next((note for note in notes if isinstance(note, Advertised)), Advertised())
        if advertised.hidden:
            continue
        properties[field.encode_name] = schema = _type_schema(advertised.as_type or field.type)
        for note in notes:
            if isinstance(note, Meta) and note.description:
                schema["description"] = note.description
        if field.required or advertised.required:
            required.append(field.encode_name)
    return {"type": "object", "properties": properties, "required": required}


def _type_schema(annotation: Any) -> dict[str, Any]:
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        # Of a union, the first type is advertised, and the others are only accepted.
        return _type_schema(parts[0])
    if origin is Literal:
        # An empty choice stands for a field that was left out.
        return _type_schema(type(parts[0])) | {"enum": [choice for choice in parts if choice != ""]}
    if origin in (list, tuple) and parts:
        return {"type": "array", "items": _type_schema(parts[0])}
    if origin in _JSON_TYPES:
        return {"type": _JSON_TYPES[origin]}
    if isinstance(origin, type) and issubclass(origin, Struct):
        return _struct_schema(origin)
    raise TypeError(
        f"A tool's argument cannot be of type {annotation}. "
        "Use str, int, float, bool, dict, a Literal, a Struct, or a list of one of these."
    )
