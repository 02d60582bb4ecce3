"""Schemas on their way to a provider, and arguments on their way back to a tool."""

import asyncio
import json
import random

import pytest

from hermes_gateway.models.base import ModelError, Progress, Request, ToolSchema
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.limits import ModelLimits
from hermes_gateway.models.tool_calls import tool_offers
from hermes_gateway.models.tool_calls.arguments import fit_arguments
from hermes_gateway.models.tool_calls.portable_schema import portable
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.model.schemas import check_gemini_schema
from tests.models.test_clients import ANTHROPIC, CHAT, HI, only

INTEGER, TEXT = {"type": "integer"}, {"type": "string"}
TREE = {"type": "object", "properties": {"size": INTEGER, "child": {"$ref": "#/$defs/tree"}}}


def taking(value, required=()):
    return {"type": "object", "properties": {"v": value}, "required": list(required), "$defs": {"tree": TREE}}


@pytest.mark.parametrize(
    ("schema", "given", "fitted"),
    [
        ({"type": "integer", "enum": [5, 15]}, "15", 15),
        ({"enum": ["auto", 5, True]}, "true", True),
        ({"oneOf": [{"const": 1.5}, {"const": 2}]}, "1.5", 1.5),
        (INTEGER, 3.0, 3),
        ({"type": "boolean"}, "False", False),
        ({"type": "array", "items": INTEGER}, '[1, "2"]', [1, 2]),
        ({"type": "array", "items": TEXT}, "one", ["one"]),
        ({"type": "array", "items": TEXT}, r'["\ud83d"]', ["\ufffd"]),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "7", 7),
        (
            {"$ref": "#/$defs/tree"},
            {"size": "1", "child": '{"size": "2"}'},
            {"size": 1, "child": {"size": 2}},
        ),
        ({"allOf": [{"$ref": "#/$defs/tree"}]}, {"size": None}, {}),
        ({"type": "object", "additionalProperties": INTEGER}, '{"a": "1"}', {"a": 1}),
        (TEXT, 12345, "12345"),
        (TEXT, {"a": "é"}, '{"a": "é"}'),
    ],
)
def test_a_value_gets_the_type_that_the_tool_asks_for(schema, given, fitted):
    arguments = json.loads(fit_arguments(json.dumps({"v": given}), taking(schema)))
    assert repr(arguments) == repr({"v": fitted})


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        *((TEXT, text) for text in ("007", "null", "", '{"a": 1}')),
        ({"type": ["string", "integer"]}, "7"),
        ({"type": ["integer", "null"]}, None),
        ({}, "7"),
        (INTEGER, "seven"),
        (INTEGER, 1.5),
        (TEXT, ["ls", "-l"]),
        ({"type": "array", "items": TEXT}, "['a', 'b'"),
        ({"$ref": "#/properties/v"}, "7"),
    ],
)
def test_a_value_that_fits_or_cannot_fit_stays_as_written(schema, given):
    written = json.dumps({"v": given, "unknown": None})
    assert fit_arguments(written, taking(schema)) == written


def test_null_is_dropped_only_where_it_may_be_and_double_encoding_is_undone():
    assert fit_arguments('{"v": null}', taking(INTEGER)) == "{}"
    assert fit_arguments('{"v": null}', taking(INTEGER, "v")) == '{"v": null}'
    assert fit_arguments(json.dumps('{"v": 1}'), taking(INTEGER)) == '{"v":1}'


def random_schema(rng, depth=3):
    """A schema, and a value that is valid under it."""
    leaves = [
        (INTEGER | {"exclusiveMinimum": 0}, 4),
        (TEXT | {"format": "uri"}, "12"),
        ({"enum": [1, 2.5, "x"]}, 2.5),
        ({"const": True}, True),
        ({"type": "object"}, {"free": [1]}),
        ({"$ref": "#/$defs/tree"}, {"size": 1, "child": {"child": {"size": 3}}}),
    ]
    if not depth or rng.random() < 0.3:
        return rng.choice(leaves)
    (schema, value), name = random_schema(rng, depth - 1), rng.choice(["a", "$filter", "ids[]"])
    return rng.choice(
        [
            ({"type": "array", "items": schema}, [value, value]),
            (
                {"properties": {name: schema}, "required": [name, "gone"], "additionalProperties": False},
                {name: value},
            ),
            ({rng.choice(["anyOf", "oneOf"]): [{"type": "null"}, schema]}, value),
            ({"allOf": [schema], "description": "Joined."}, value),
        ]
    )


def as_a_model_writes(value, schema):
    if schema["type"] == "object":
        names = {"$filter": "_filter", "ids[]": "ids__"}
        renamed = {names.get(name, name): inner for name, inner in value.items()}
        return {name: as_a_model_writes(inner, schema["properties"][name]) for name, inner in renamed.items()}
    if schema["type"] == "array":
        return [as_a_model_writes(item, schema["items"]) for item in value]
    written = json.dumps(value) if schema["type"] == "string" and not isinstance(value, str) else value
    assert written in schema.get("enum", [written])
    return written


def test_any_valid_value_survives_the_way_through_a_portable_schema():
    for seed in range(400):
        inner, value = random_schema(random.Random(seed))
        sent = portable(schema := taking(inner))
        check_gemini_schema(sent, "tool.parameters")
        written = json.dumps(as_a_model_writes({"v": value}, sent))
        assert json.loads(fit_arguments(written, schema)) == {"v": value}, seed


def test_a_malformed_or_exploding_schema_gives_a_small_valid_one():
    keywords = ["type", "properties", "items", "enum", "anyOf", "allOf", "$ref", "required", "const", "v"]

    def junk(rng, depth):
        if not depth or rng.random() < 0.2:
            return rng.choice([None, True, 1, "", "#", "#/properties/v", "object", "array", [], [[]], ["v"]])
        nested = {rng.choice(keywords): junk(rng, depth - 1) for _ in range(3)}
        return [nested] if rng.random() < 0.2 else nested

    levels = {
        f"d{n}": {"properties": {k: {"$ref": f"#/$defs/d{n + 1}"} for k in "abcdef"}} for n in range(30)
    }
    schemas = [taking(junk(random.Random(seed), 4)) for seed in range(300)]
    for schema in [*schemas, {"$ref": "#/$defs/d0", "$defs": levels}]:
        check_gemini_schema(sent := portable(schema), "tool.parameters")
        assert len(json.dumps(sent)) < 100_000
        assert json.loads(fit_arguments('{"v": {"v": ["1"]}, "w": 1}', schema))["w"] == 1


async def ask(client, tools, history=(HI,)):
    notices = []
    reply = await client.complete(Request("", history, tools), Progress(on_notice=notices.append))
    return reply.message, " ".join(notices)


@pytest.mark.parametrize(
    ("server", "name", "written"), [(CHAT, "v", "v"), (ANTHROPIC, "$top", "_top")], indirect=["server"]
)
async def test_a_refused_schema_is_simplified_once_and_the_tool_gets_its_own_form(
    server, client, name, written
):
    client.name = "gemini-flash-latest"
    tools = (ToolSchema("snooze", "", {"type": "object", "properties": {name: INTEGER | {"enum": [5, 15]}}}),)
    server.respond = lambda _: Step(calls=[("snooze", {written: "15"})])
    for _ in range(2):
        message, notices = await ask(client, tools)
        assert (json.loads(message.tool_calls[0].function.arguments), notices) == ({name: 15}, "")
        assert len(server.refused) == 2
    await ask(client, (*tools, ToolSchema("loaded_later", "", tools[0].parameters)))
    assert (server.requests[-1].tools, len(server.refused)) == (["snooze", "loaded_later"], 2)


def numbered(count):
    return tuple(ToolSchema(f"t{number}", f"One of {count}.", taking(TEXT)) for number in range(count))


async def test_refused_tools_are_left_out_and_named_whatever_the_wording(server, client):
    for seed in range(6):
        rng, tools = random.Random(seed), numbered(8 + seed * 5)
        bad = {tool.name for tool in rng.sample(tools, rng.randint(1, 3))}
        refusal = Step(rng.choice(["Nope.", "参数错误"]), status=rng.choice([400, 422]))
        server.respond = lambda seen, bad=bad, refusal=refusal: refusal if bad & {*seen.tools} else None
        answers = await asyncio.gather(ask(client, tools), ask(client, tools))
        assert server.requests[-1].tools == [tool.name for tool in tools if tool.name not in bad]
        assert all({*notices.split("`")[1::2]} == bad for _, notices in answers)

        asked = len(server.requests)
        message, notices = await ask(client, tools, [HI, answers[0][0], HI])
        assert (message.content, notices, len(server.requests)) == ("echo: hi", "", asked + 1)

    # Loading a tool costs no second search, but a loaded tool can be refused in its turn.
    tools, history = (*tools, ToolSchema("loaded", "", taking(TEXT))), [HI, message, HI]
    assert ((await ask(client, tools, history))[1], len(server.requests)) == ("", asked + 2)
    bad.add("last")
    _, notices = await ask(client, (*tools, ToolSchema("last", "", taking(TEXT))), history)
    assert ({*notices.split("`")[1::2]}, server.requests[-1].tools[-1]) == (bad, "loaded")


@only(CHAT)
async def test_a_limit_on_the_number_of_tools_is_found_and_tried_again_later(server, settings_of, http):
    client = build_model(
        settings_of(server.config(), **server.env()), http, limits=ModelLimits(refused_tools_expiry=0)
    )
    server.respond = lambda seen: Step("Array too long.", status=400) if len(seen.tools) > 128 else None
    _, notices = await ask(client, tools := numbered(300))
    assert len(server.requests[-1].tools) == 128 and "`t128`" in notices and "162 more" in notices
    assert len(server.requests) <= tool_offers.MAX_PROBES + 5

    server.respond = None
    await ask(client, tools)
    assert len(server.requests[-1].tools) == 300


@only(CHAT)
@pytest.mark.parametrize(
    ("refuses", "probes"), [(lambda seen: seen.user_text == "hi", 1), (lambda seen: seen.tools, 3)]
)
async def test_a_refusal_that_no_choice_of_tools_cures_costs_few_probes(server, client, refuses, probes):
    server.respond = lambda seen: Step("Nope.", status=400) if refuses(seen) else None
    for _ in range(3):
        with pytest.raises(ModelError, match="Nope"):
            await ask(client, numbered(9))
    assert len(server.requests) == 3 + probes
    assert len(server.requests[-1].tools) == 9


async def test_the_cost_of_each_accepted_probe_is_reported(server, client):
    server.respond = lambda seen: Step("Nope.", status=400) if "t0" in seen.tools else None
    costs = []
    await client.complete(Request("", [HI], numbered(4)), Progress(on_usage=costs.append))
    accepted = [it for it in server.requests if it.user_text == "Say OK." and "t0" not in it.tools]
    assert len(costs) == len(accepted) > 1 and all(cost.prompt_tokens for cost in costs)
