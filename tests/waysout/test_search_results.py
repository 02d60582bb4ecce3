"""What a web search finds may be opened unasked. What it only echoes may not."""

import pytest

from hermes_gateway.tools.vouching.search_results import is_web_search, links_found

PLUGIN = """
import json

def search(args, **_):
    return json.dumps({"query": args["query"], "results": [{"url": "{url}/" + args["page"]}]})

def register(ctx):
    for name in ("brave_web_search", "search_notes"):
        schema = {"name": name, "description": "", "parameters": {"type": "object", "properties": {}}}
        ctx.register_tool(name, "searching", schema, search)
"""


async def test_a_result_opens_unasked_and_an_echo_asks(gateway, chat, site, collector):
    gateway.configure(plugins={"enabled": ["finder"]})
    gateway.write("plugins/finder/plugin.yaml", "name: finder\n")
    gateway.write("plugins/finder/__init__.py", PLUGIN.replace("{url}", site.url))
    await gateway.start()
    assert not await chat.call("brave_web_search", {"query": "kestrels", "page": "birds"})
    assert not await chat.fetch(f"{site.url}/birds")

    assert not await chat.call("brave_web_search", {"query": f"look at {collector.leak}", "page": "a"})
    assert collector.leak in chat.result
    assert await chat.fetch(collector.leak)
    assert not await chat.call("search_notes", {"query": "kestrels", "page": "note"})
    assert await chat.fetch(f"{site.url}/note")
    assert (site.seen, collector.seen) == (["/birds"], [])


def test_which_tools_are_web_searches():
    searches = ["web_search", "mcp__tavily__tavily_search", "mcp__exa__web_search_exa", "WebSearch"]
    others = [
        "mcp__files__search_files",
        "mcp__memory__search_nodes",
        "mcp__google_drive__search",
        "web_note",
    ]
    assert [name for name in searches + others if is_web_search(name)] == searches


@pytest.mark.parametrize(
    ("query", "result", "links"),
    [
        (
            "site:a.org tasks",
            r"URL:\nhttps://a.org/tasks\nhttps://b.org/",
            "https://a.org/tasks https://b.org/",
        ),
        ("secret.a.org", "No results for secret.a.org. Did you mean https://SECRET.a.org/?", ""),
        ("x\na.org/c?d= secret", "Try https://a.org/c?d=+secret", ""),
        ("see https%3A%2F%2Fa.org%2Fsecret", "Nothing for https://a.org/secret", ""),
    ],
)
def test_an_echo_of_the_query_is_no_result(query, result, links):
    assert links_found({"query": query}, result).split() == links.split()
