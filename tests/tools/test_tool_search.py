import json
import random
import sys

import msgspec
import pytest

from hermes_gateway.models.base import Function, Message, ToolCall, ToolSchema
from hermes_gateway.tools import tool_index, tool_search
from hermes_gateway.tools.base import Tool, ToolError
from hermes_gateway.tools.word_search import best_matches
from tests.mcp_servers import catalog_server

CATALOG = {"command": sys.executable, "args": [catalog_server.__file__], "trusted": True}


def tool(name, toolset="mcp-host", description="Does a thing. " * 20, **fields):
    schema = ToolSchema(name, description, {"type": "object", "properties": {}})
    return Tool(schema, toolset, None, **({"is_foreign": True} | fields))


def by_name(tools):
    return {each.schema.name: each for each in tools}


def called(name, answer="{}"):
    call = ToolCall("call_0", Function(name, "{}"))
    return [Message("assistant", None, (call,)), Message("tool", answer, tool_call_id=call.id)]


def size_of(seen):
    return len(json.dumps(seen.body, separators=(",", ":"), ensure_ascii=False).encode())


async def test_each_of_a_hundred_tools_is_found_by_its_name_and_by_words():
    tools = by_name(
        tool(f"mcp__host__{it['name']}", description=it["description"]) for it in catalog_server.TOOLS
    )
    search = tool_search.search_tool(tools)

    async def loaded(query):
        return json.loads(await search.run({"query": query}, None))["loaded"]

    for name in tools:
        verb, _, thing = name.removeprefix("mcp__host__").partition("_")
        assert await loaded(f"`{name}`") == [name]
        assert (await loaded(f"{verb} the {thing.replace('_', ' ')}s"))[0] == name
    for untidy in (
        {"query": ["mcp__host__get_tag", "MCP__host__get_team"]},
        {"queries": ["functions.mcp__host__get_tag", "mcp__host__get_team"], "limit": 5},
        {"query": None, "names": "select:mcp__host__get_tag,mcp__host__get_team"},
        {"query": "Load the tools mcp__host__get_tag and mcp__host__get_team."},
    ):
        assert json.loads(await search.run(untidy, None))["loaded"] == [
            "mcp__host__get_tag",
            "mcp__host__get_team",
        ]
    with pytest.raises(ToolError, match="missing required field `query`"):
        await search.run({}, None)
    with pytest.raises(ToolError, match="the name of a toolset: mcp-host"):
        await loaded("weather")


def test_words_match_across_spellings_and_scripts():
    descriptions = {"cronjob": "Set Reminders", "getWeather": "查询天气", "other": "Set a value"}
    assert best_matches("set reminder", descriptions) == ["cronjob", "other"]
    assert best_matches("remind me", descriptions) == ["cronjob"]
    assert best_matches("WEATHER", descriptions) == best_matches("天气", descriptions) == ["getWeather"]
    assert best_matches("", descriptions) == []


def test_foreign_tools_keep_to_their_budget_and_none_is_hidden():
    chance = random.Random(7)
    for _ in range(40):
        counts = [chance.choice((1, 3, 12, 60, 300)) for _ in range(chance.randint(1, 6))]
        tools = [
            tool(f"mcp__s{at}__tool_{n}", f"mcp-s{at}")
            for at, count in enumerate(counts)
            for n in range(count)
        ]
        held, index = tool_index.hold_back(tools)
        sent = msgspec.json.encode([each.schema for each in tools if each.schema.name not in held])
        assert len(sent) + len(index) <= tool_index.FOREIGN_BYTES + tool_index.NOT_WORTH_HOLDING_BACK
        assert all(name in index or f"tools of {each.toolset}:" in index for name, each in held.items())


def test_a_few_tools_are_simply_sent():
    assert tool_index.hold_back([tool("a"), tool("b", summary="rare", is_foreign=False)]) == ({}, "")


def test_the_history_says_what_is_loaded():
    browser = [tool(f"browser_{it}", "browser", is_foreign=False) for it in ("open", "click")]
    held = by_name([*browser, *(tool(f"t{n}") for n in range(50))])
    history = [
        *called("t3"),
        *called("load_tools", '{"loaded": ["browser_click", "t1", "gone"]}'),
        *called("load_tools", "A hook replaced this."),
        *called("terminal", '{"loaded": ["t2"]}'),
    ]
    assert tool_search.loaded_in(history, held, 1 << 20) == ["t3", "browser_open", "browser_click", "t1"]
    history += [message for n in (*range(4, 50), 3) for message in called(f"t{n}")]
    assert tool_search.loaded_in(history, held, 1 << 20) == [f"t{n}" for n in (3, *range(11, 50))]
    held["t49"] = tool("t49", description="Long. " * 1000)
    assert tool_search.loaded_in(history, held, 1200) == ["t3", "t47", "t48"]


@pytest.mark.slow
async def test_requests_stay_small_and_tools_load_when_wanted(gateway, model):
    plugin = """
        def register(ctx):
            ctx.register_middleware("llm_request", lambda request: {"request": request})
            ctx.register_middleware("llm_execution", lambda request, next_call: next_call(request))
    """
    gateway.write("plugins/layers/__init__.py", plugin)
    gateway.configure(roles={"guest": {"users": ["fake:gus"], "tools": ["mcp-host"]}})
    await gateway.start()
    await gateway.say("hi", chat="plain")
    assert size_of(model.requests[0]) < 10 << 10
    assert "\n- vision_analyze(image_url, question): " in model.requests[0].system

    gateway.configure(mcp_servers={"host": CATALOG})
    await gateway.logged("An MCP server is connected")
    arguments = {"owner": "ada", "repo": "notes", "number": "7"}
    model.requests.clear()
    model.will_call("load_tools", {"query": "mcp__host__get_release"})
    model.will_call("mcp__host__get_release", arguments)
    model.will_call("mcp__host__delete_tag", arguments)
    await gateway.say("What is in release 7?")
    first, searched, used, unloaded = model.requests
    assert "mcp__host__get_release" in first.system and "mcp__host__get_release" not in first.tools
    assert searched.tools == used.tools == [*first.tools, "mcp__host__get_release"]
    assert "get_release ran for number 7" in used.tool_results[0]
    assert "delete_tag ran for number 7" in unloaded.tool_results[0]
    assert '"number":7' in unloaded.messages[-2]["tool_calls"][0]["function"]["arguments"]
    assert {seen.system for seen in model.requests} == {first.system}

    await gateway.kill()
    await gateway.start()
    await gateway.logged("An MCP server is connected", 2)
    await gateway.say("Thanks.")
    assert model.requests[-1].body["tools"] == unloaded.body["tools"]

    model.will_call("load_tools", {"query": "terminal send_message"})
    await gateway.say("Run something.", user="gus")
    assert "No tool matches" in model.requests[-1].tool_results[0]

    # Loaded tools give way in a small window, or no shortening of the history could make room.
    names = [f"mcp__host__{it['name']}" for it in catalog_server.TOOLS[:40]]
    model.context_limit = first.tokens * 2
    model.will_call("load_tools", {"query": names})
    assert "without" not in await gateway.say("Load many.", chat="small")
    assert names[-1] in model.requests[-1].tools and names[0] not in model.requests[-1].tools
    model.context_limit = None
    model.refused.clear()

    model.will_call("tool_search", {"query": "tags"})
    await gateway.say("Guess a name.", chat="plain")
    assert "load_tools" in (told := model.requests[-1].tool_results[0]) and len(told) < 500

    gateway.configure(agent={"preload_tools": ["*"]})
    await gateway.reload()
    await gateway.say("hi", chat="all")
    assert "load_tools" not in model.requests[-1].tools and "mcp__host__get_tag" in model.requests[-1].tools
    assert model.refused == []


@pytest.mark.slow
async def test_73_skills_and_100_tools_fit_in_20_kib_and_each_is_found_and_used(gateway, model):
    subjects = [f"{verb} {thing}" for thing in catalog_server.THINGS for verb in catalog_server.VERBS]
    skills = {subject.replace("_", "-").replace(" ", "-"): subject for subject in subjects[:73]}
    for name, subject in skills.items():
        about = f"How we {subject}. Use it whenever the user asks for that, in whatever words. " * 3
        gateway.write(
            f"skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: {about}\n---\nSteps of {name}."
        )
    gateway.configure(mcp_servers={"host": CATALOG})
    await gateway.start()
    await gateway.logged("An MCP server is connected")

    async def results_of(calls):
        model.will_call_all(*calls)
        await gateway.say("Go.", chat=f"chat{len(model.requests)}")
        return model.requests[-1].tool_results

    found = await results_of(("skills_list", {"query": subject}) for subject in skills.values())
    assert size_of(model.requests[0]) < 20 << 10
    assert all(f'"{name}"' in text for name, text in zip(skills, found, strict=True))
    read = await results_of(("skill_view", {"name": name}) for name in skills)
    assert all(f"Steps of {name}." in text for name, text in zip(skills, read, strict=True))

    names = [each["name"] for each in catalog_server.TOOLS]
    found = await results_of(("load_tools", {"query": name.replace("_", " ")}) for name in names)
    assert [json.loads(text)["loaded"][0] for text in found] == [f"mcp__host__{name}" for name in names]
    used = await results_of(
        (f"mcp__host__{name}", {"owner": "a", "repo": "b", "number": 1}) for name in names
    )
    assert all(f"{name} ran" in text for name, text in zip(names, used, strict=True))
