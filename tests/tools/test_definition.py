"""Deriving a tool's schema from its struct, and checking calls against that struct."""

from typing import Annotated, Literal

import pytest
from msgspec import Meta, Struct

from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.definition import Advertised, define_tool


class Stop(Struct):
    city: str


class Call(Struct):
    stops: Annotated[list[Stop], Meta(max_length=2, description="In the order of travel.")]
    by: Annotated[Literal["train", "bus", ""], Advertised(required=True)] = ""
    hours: Annotated[float, Advertised(as_type=int)] = 1
    seat: bool | None = None
    note: Annotated[str, Advertised(hidden=True)] = ""


async def echo(call, _context):
    return call


TRIP = define_tool("trip", "Plan a trip.", toolset="travel", arguments=Call, run=echo)


def test_the_schema_has_only_names_types_choices_and_descriptions():
    stop = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    assert TRIP.schema.parameters == {
        "type": "object",
        "properties": {
            "stops": {"type": "array", "items": stop, "description": "In the order of travel."},
            "by": {"type": "string", "enum": ["train", "bus"]},
            "hours": {"type": "integer"},
            "seat": {"type": "boolean"},
        },
        "required": ["stops", "by"],
    }


def test_a_schema_without_required_fields_says_so():
    class Look(Struct):
        at: str = ""

    tool = define_tool("look", "Looks.", toolset="travel", arguments=Look, run=echo)
    assert tool.schema.parameters["required"] == []


async def test_a_call_may_hold_more_than_is_advertised_but_keeps_to_the_limits():
    call = await TRIP.run({"stops": [{"city": "Oslo"}], "by": None, "hours": "1.5", "note": "soon"}, None)
    assert call == Call([Stop("Oslo")], hours=1.5, note="soon")
    with pytest.raises(ToolError, match=r"Bad arguments: .* length <= 2 - at `\$.stops`"):
        await TRIP.run({"stops": [{"city": "Oslo"}] * 3}, None)


def test_a_type_that_has_no_schema_is_refused_when_the_tool_is_defined():
    class Odd(Struct):
        data: bytes

    with pytest.raises(TypeError, match="cannot be of type <class 'bytes'>"):
        define_tool("odd", "Is odd.", toolset="odd", arguments=Odd, run=echo)
