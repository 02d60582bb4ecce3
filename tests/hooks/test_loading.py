import json

from hermes_gateway.testing.waiting import until
from tests.hooks.recording import RECORDER, extension, logged_by, seen

OK = "def handle(event_type, context):\n    pass\n"


async def test_broken_hooks_are_named_with_their_cure_and_harm_nothing(gateway):
    gateway.add_hook("good", ["agent:end"], RECORDER)
    gateway.add_hook("misspelt", ["agent:strat"], OK)
    gateway.add_hook("half", ["agent:start", "agentEnd"], OK)
    gateway.add_hook("bare", ["agent"], OK)
    gateway.add_hook("misnamed", ["agent:start"], "def handle_event(a, b): pass")
    gateway.add_hook("one-argument", ["agent:start"], "def handle(context): pass")
    gateway.add_hook("bad-import", ["agent:start"], "\nimport no_such_library")
    gateway.add_hook("exits", ["agent:start"], "import sys; sys.exit(3)")
    gateway.add_hook("raises", ["agent:start"], "def handle(a, b):\n    raise ValueError('boom')")
    gateway.add_hook("off", ["agent:start"], "raise SystemError", enabled=False)
    gateway.add_hook("anywhere", ["agent:start"], OK, when={"channel": "x"})
    gateway.write("hooks/singular/HOOK.yaml", "event: agent:start\n")
    gateway.write("hooks/singular/handler.py", OK)
    gateway.write("hooks/tabs/HOOK.yaml", "events:\n\t- agent:start\n")
    gateway.write("hooks/tabs/handler.py", OK)
    gateway.write("hooks/no-handler/HOOK.yaml", "events: [agent:start]\n")
    gateway.write("hooks/no-manifest/handler.py", OK)
    without_gateway = json.loads((await gateway.cli("hooks", "list", "--json")).out)
    await gateway.start()

    assert "You said: hello" in await gateway.say("hello")
    assert [name for name, _ in await seen(gateway)] == ["agent:end"]
    listed = {each["name"]: each for each in (await gateway.status())["extensions"]}
    for name, state, words in [
        ("good", "loaded", ""),
        (
            "misspelt",
            "broken",
            'HOOK.yaml:1: there is no event called "agent:strat". Did you mean "agent:start"?',
        ),
        ("half", "faulty", 'Did you mean "agent:end"?'),
        ("bare", "broken", 'Did you mean "agent:*"?'),
        ("misnamed", "broken", "handler.py. Rename `handle_event` to `handle`."),
        ("one-argument", "broken", "handler.py:1: `handle` cannot take two arguments"),
        ("bad-import", "broken", "no_such_library"),
        ("exits", "broken", "SystemExit(3)"),
        ("off", "disabled", "enabled is false"),
        ("anywhere", "broken", "when.channel is not a setting. Use platform, chat, user, tool."),
        ("singular", "broken", "Rename `event` to `events`."),
        ("tabs", "broken", "HOOK.yaml:2"),
        ("no-handler", "broken", "handler.py is missing"),
        ("no-manifest", "broken", "HOOK.yaml is missing"),
    ]:
        assert listed[name]["state"] == state, name
        assert words in " ".join(listed[name]["problems"]), name
    assert listed["boot-md"]["path"] == "(builtin)"
    assert {each["name"]: each["state"] for each in without_gateway} == {
        n: e["state"] for n, e in listed.items()
    }
    for line in [
        "[hooks] Loaded hook 'good' for events: ['agent:end']",
        "[hooks] Error loading hook bad-import: ",
        "[hooks] Error in handler for 'agent:start': boom",
        "raise ValueError('boom')",
        "[hooks] Skipping misnamed: no 'handle' function found",
        "[hooks] Skipping singular: no events declared",
        "[hooks] Skipping tabs: invalid HOOK.yaml",
    ]:
        await until(lambda line=line: line in gateway.log and line in gateway.output, line)
    assert "misnamed  broken" in (await gateway.cli("hooks", "list")).out


async def test_each_hook_has_its_own_modules_thread_and_loop(gateway):
    source = """
        from __future__ import annotations
        import asyncio, dataclasses, json, sqlite3
        import helper
        from . import helper as same
        from parts.deep import WORD

        database = sqlite3.connect(":memory:")

        @dataclasses.dataclass
        class Note:
            text: str

        async def later(text):
            with open("notes.txt", "a") as file:
                file.write(text + "\\n")

        def handle(event_type, context):
            import lazy
            database.execute("select 1")
            context["message"] = context["message"] + "!"
            text = json.dumps([__name__, helper.NAME, same is helper, WORD, lazy.N, context["message"]])
            asyncio.create_task(later(Note(text).text))
            print("printed by", helper.NAME)
    """
    for name in ("a", "b"):
        gateway.add_hook(name, ["agent:start"], source)
        gateway.write(f"hooks/{name}/helper.py", f"NAME = {name!r}")
        gateway.write(f"hooks/{name}/lazy.py", "N = 1")
        gateway.write(f"hooks/{name}/json.py", "raise ImportError('the standard library comes first')")
        gateway.write(f"hooks/{name}/parts/deep.py", "import helper\nWORD = helper.NAME * 2")
    await gateway.start()
    await gateway.say("hi")
    assert sorted(map(json.loads, await gateway.lines("notes.txt", 2))) == [
        ["hermes_hook_a", "a", True, "aa", 1, "hi!"],
        ["hermes_hook_b", "b", True, "bb", 1, "hi!"],
    ]
    await logged_by(gateway, "b", "printed by b")


async def test_a_hook_that_kills_the_process_while_loading_is_set_aside(gateway):
    gateway.add_hook("killer", ["agent:start"], "import os; os._exit(9)")
    for _ in range(3):
        assert await (await gateway.spawn()).wait() == 9
    await gateway.start()
    assert "set aside" in (await extension(gateway, "killer"))["problems"][0]

    gateway.write("hooks/killer/handler.py", OK)
    await gateway.reload()
    assert (await extension(gateway, "killer"))["state"] == "loaded"
