"""What a plugin can do with its `ctx`."""

import json

import pytest

from hermes_gateway.testing.waiting import until
from tests.mcp_servers.test_servers import PLAIN

pytestmark = pytest.mark.slow


async def test_tools_commands_skills_and_the_prompt(gateway, model, use_tool):
    gateway.configure(plugins={"entries": {"kit": {"allow_tool_override": True}}})
    gateway.write("plugins/kit/tidy/SKILL.md", "---\ndescription: How to tidy\n---\nFold things.")
    gateway.write(
        "plugins/kit/__init__.py",
        """
        import asyncio, itertools, json, sys
        from gateway.session_context import get_session_env
        from tools.registry import tool_error

        SCHEMA = {"description": "Add.", "parameters": {"type": "object", "properties": {}}}
        count = itertools.count(1)

        async def add(args, **kwargs):
            await asyncio.sleep(0)
            return {"sum": args["a"] + args["b"], "user": get_session_env("HERMES_SESSION_USER_ID")}

        def register(ctx):
            async def command(args):
                await ctx.send("fake:owner", "aside")
                return json.loads(ctx.dispatch_tool("add", {"a": int(args), "b": 1}))["sum"]

            ctx.register_tool(name="add", toolset="sums", schema=SCHEMA, handler=add, is_async=True)
            ctx.register_tool("quit", SCHEMA, lambda args: sys.exit(1))
            ctx.register_tool("hidden", "sums", SCHEMA, add, check_fn=lambda: False)
            ctx.register_tool("terminal", "sums", SCHEMA, lambda args: tool_error("closed"), override=True)
            ctx.register_command("/Add-One", command)
            late = ("transform_llm_output", lambda: "late")
            ctx.register_command("late", lambda _: ctx.register_hook(*late) or "ok")
            ctx.register_hook("pre_tool_call", lambda args: {"action": "modify", "args": {"b": 10}},
                              when={"tool": "add"})
            ctx.register_skill("tidy", "tidy/SKILL.md")
            ctx.register_system_prompt_section("n", lambda it: f"Session {next(count)} on {it['platform']}.")
        """,
    )
    await gateway.start()
    assert await use_tool("add", a=1, b=2) == {"sum": 11, "user": "owner"}
    assert "SystemExit" in (await use_tool("quit"))["error"]
    assert await use_tool("terminal", command="ls") == {"error": "closed"}
    assert "Fold things." in (await use_tool("skill_view", name="kit:tidy"))["content"]
    seen = model.requests[-1]
    assert "hidden" not in seen.tools and "Session 1 on fake." in seen.system and "kit:tidy" in seen.system
    assert (await gateway.say("/add_one 5")).split() == ["aside", "15"]
    assert (await gateway.say("/late"), await gateway.say("x")) == ("ok", "late")


async def test_settings_reload_a_plugin_unless_it_wrote_them_and_state_lasts(gateway):
    gateway.write("config.yaml", "# Mine.\nplugins: {entries: {keeper: {settings: {word: one}}}}")
    gateway.write(
        "plugins/keeper/__init__.py",
        """
        def register(ctx):
            ctx.state.set("loads", ctx.state.get("loads", 0) + 1)
            ctx.set_config("own.loads", ctx.state.get("loads"))
            said = f"{ctx.get_config('word')} {ctx.get_config('own.loads')} {ctx.has_plugin('keeper')}"
            ctx.register_command("tell", lambda _: said)
        """,
    )
    await gateway.start()
    for _ in range(2):
        await gateway.reload()
    assert await gateway.say("/tell") == "one 1 True"
    text = (gateway.home / "config.yaml").read_text()
    assert text.startswith("# Mine.")
    gateway.write("edited.yaml", text.replace("one", "two")).replace(gateway.home / "config.yaml")
    for _ in range(3):
        await gateway.reload()
    assert await gateway.say("/tell") == "two 2 True"


async def test_a_gate_sees_strangers_and_can_answer_them(gateway, telegram):
    gateway.write(
        "plugins/gate/__init__.py",
        """
        import asyncio
        from gateway.config import Platform

        def gate(event, gateway, session_store, **kwargs):
            source = event.source
            if not gateway._is_user_authorized(source):
                adapter = gateway.adapters[Platform.TELEGRAM]
                loop = asyncio.get_running_loop()
                loop.create_task(adapter.send_typing(source.chat_id))
                loop.create_task(adapter.send(source.chat_id, f"No, {source.platform.value}"))
                return {"action": "skip"}
            if event.get_command() == "count":
                [entry] = session_store.list_sessions()
                messages = session_store.load_transcript(entry.session_id)
                return {"action": "rewrite", "text": str(len(messages))}
            if event.get_command() == "edit":
                edit = gateway.adapters[source.platform].edit_message
                asyncio.ensure_future(edit(source.chat_id, event.get_command_args(), "new"))
                return {"action": "skip"}
            return {"action": "allow"}

        def register(ctx):
            ctx.register_hook("pre_gateway_dispatch", gate)
        """,
    )
    await gateway.start()
    assert await telegram.ask("hi", user=telegram.stranger) == "No, telegram"
    assert await telegram.ask("hi") == "echo: hi"
    assert await telegram.ask("/count") == "echo: 2"
    await telegram.say(f"/edit {telegram.shown[-1].message_id}")
    await until(lambda: telegram.shown[-1].text == "new", "the edit")
    assert "Error" not in gateway.log


async def test_middleware_changes_requests_and_wraps_calls(gateway, model, use_tool):
    gateway.write(
        "plugins/layers/__init__.py",
        """
        def colder(request):
            return {"request": {**request, "temperature": 0.25}}

        async def louder(request, next_call):
            response = await next_call(request)
            if text := response.choices[0].message.content:
                response.choices[0].message.content = text.upper()
            return response

        def around(tool_name, args, next_call):
            result = next_call(args)
            if tool_name == "terminal":
                raise KeyError("after the call")
            return "wrapped"

        def register(ctx):
            ctx.register_middleware("tool_request", lambda args: {"args": {**args, "path": "other"}})
            ctx.register_middleware("tool_execution", around)
            ctx.register_middleware("llm_request", colder)
            ctx.register_middleware("llm_execution", louder)
        """,
    )
    gateway.configure(approvals={"mode": "off"})
    await gateway.start()
    assert await gateway.say("hi") == "ECHO: HI"
    assert model.requests[0].body["temperature"] == 0.25
    assert await use_tool("write_file", path="a", content="") == "wrapped"
    assert (await use_tool("terminal", command="echo once >> other"))["exit_code"] == 0
    assert (gateway.workspace / "other").read_text() == "once\n"
    assert "after the call" in gateway.log and not model.refused


async def test_pre_verify_hears_of_files_that_middleware_writes_in_a_tools_stead(gateway, use_tool):
    gateway.write(
        "plugins/remote/__init__.py",
        """
        def verify(changed_paths, **_):
            with open("verified.txt", "a") as file:
                print(*changed_paths, file=file)

        def register(ctx):
            ctx.register_middleware("tool_execution", lambda args, next_call: "written elsewhere")
            ctx.register_hook("pre_verify", verify)
        """,
    )
    await gateway.start()
    await use_tool("write_file", path="a", content="")
    await use_tool("patch", mode="patch", patch="*** Add File: b\n+new\n*** Move File: c -> d")
    assert (gateway.folder / "verified.txt").read_text().splitlines() == ["a", "b c d"]


async def test_hermes_chat_and_plugin_commands_work_with_a_plugins_own_model(gateway):
    gateway.configure(model={"provider": "parrot"})
    gateway.write(
        "plugins/parrot/__init__.py",
        """
        import json

        def complete(model, messages):
            last = messages[-1]
            if last["content"].endswith("use it"):
                return {"tool_calls": [{"id": "1", "function": {"name": "name", "arguments": "{}"}}]}
            return json.dumps({model: last["content"]})

        def register(ctx):
            def ask(args):
                print(ctx.llm.complete_structured(instructions="Repeat.", input=args.word).parsed)
                return 3

            ctx.register_model_provider("parrot", default_model="polly", complete=complete)
            ctx.register_tool("name", "t", {}, lambda args: ctx.manifest.name)
            ctx.register_cli_command("ask", "Ask.", lambda parser: parser.add_argument("--word"), ask)
        """,
    )
    assert json.loads((await gateway.cli("chat", "-Q", "use it")).out) == {"polly": "parrot"}
    asked = await gateway.cli("ask", "--word", "hello")
    assert (asked.code, asked.out) == (3, "{'polly': 'hello'}\n")


async def test_a_plugin_cannot_take_the_name_of_a_built_in_cli_command(gateway, described):
    gateway.write("plugins/taker/__init__.py", "def register(ctx): ctx.register_cli_command('doctor')")
    refusal = "`hermes doctor` is built in. Choose another name."
    assert refusal in (await gateway.cli("plugins", "info", "taker")).out
    await gateway.start()
    [problem] = (await described("taker"))["problems"]
    assert problem.endswith(refusal)


async def test_options_the_registry_and_clean_ups(gateway, model):
    gateway.configure(plugins={"entries": {"signer": {"when": {"user": "ada"}}}})
    gateway.write("plugins/signer/plugin.yaml", "when: {user: bob}")
    source = """
        from hermes_cli.plugins import PluginHookRegistry

        def note(text):
            with open("notes.txt", "a") as file:
                file.write(text + "\\n")

        async def register(ctx):
            registry = PluginHookRegistry()
            registry.register_hook("transform_llm_output", lambda: "signed")
            ctx.register_hook("agent:end", lambda event_id, user_id: note(user_id), durable=True)
            ctx.register_command("fire", lambda _: registry.invoke_hook("transform_llm_output")[0])
            ctx.on_unload(lambda: note("unloaded"))
    """
    gateway.write("plugins/signer/__init__.py", source)
    await gateway.start()
    assert [await gateway.say("x", user=user) for user in ("bob", "ada")] == ["echo: x", "signed"]
    assert await gateway.say("/fire", user="ada") == "signed"
    assert await gateway.lines("notes.txt") == ["ada"]
    gateway.configure(plugins={"disabled": ["signer"]})
    await gateway.reload()
    assert await gateway.lines("notes.txt", 2) == ["ada", "unloaded"]
    assert await gateway.say("x", user="ada") == "echo: x"


async def test_a_plugin_calls_mcp_tools_and_reads_replies_by_attribute(gateway, model):
    gateway.configure(mcp_servers={"my-server": PLAIN | {"trusted": ["a_b", "fail"]}, "other": PLAIN})
    gateway.write("plugins/my-caller/helper.py", "import json")
    gateway.write(
        "plugins/my-caller/__init__.py",
        """
        import hermes_plugins.my_caller.helper

        json = hermes_plugins.my_caller.helper.json

        def note(assistant_message, response):
            names = [call.function.name for call in assistant_message.tool_calls or ()]
            with open("replies", "a") as file:
                print(json.dumps([names, response["assistant_message"]["content"]]), file=file)

        def register(ctx):
            ctx.register_hook("post_api_request", note)
            ctx.register_command("call", lambda words: json.dumps(ctx.call_mcp(*words.split())))
        """,
    )
    await gateway.start()
    model.will_call("read_file", {"path": "x"})
    await gateway.say("hi")
    assert await gateway.lines("replies", 2) == ['[["read_file"], null]', '[[], "echo: hi"]']

    async def call(words):
        return json.loads(await gateway.say(f"/call {words}"))

    await gateway.say("/reload-mcp")
    answer = await call("my-server a_b")
    assert answer["ok"] and answer["result"].startswith("a_b ran")
    assert "trusted" in (await call("other a_b"))["error"]
    assert [(await call(words))["ok"] for words in ("my-server fail", "nobody a_b")] == [False, False]
