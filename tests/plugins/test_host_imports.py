import json

from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.waiting import until


async def test_the_host_modules_show_the_running_gateway(gateway, telegram, model):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    gateway.configure(mine={"colour": "red"})
    async with MockModel() as other:
        gateway.add_hook(
            "probe",
            ["gateway:startup"],
            f"""
            import json, sys
            assert not {{"gateway", "run_agent"}} & set(sys.modules)
            optional = ("hermes_gateway.plugins.", "hermes_gateway.compat.host_api.")
            loaded = {{name.rpartition(".")[2] for name in sys.modules if name.startswith(optional)}}
            assert loaded == {{"presence", "installed", "import_path"}}, loaded
            from agent.auxiliary_client import async_call_llm
            from gateway.builtin_hooks.boot_md import handle as boot
            from gateway.config import Platform, load_gateway_config
            from gateway.hooks import HOOKS_DIR, HookRegistry
            from gateway.run import _gateway_runner_ref, _resolve_gateway_model, _resolve_runtime_agent_kwargs
            from gateway.session import SessionSource, build_session_key
            from hermes_cli.config import cfg_get, get_env_value, load_config
            from hermes_cli.plugins import VALID_HOOKS, invoke_hook
            from hermes_cli.profiles import get_active_profile_name
            from run_agent import AIAgent
            from tools.approval import _get_approval_mode, check_dangerous_command
            from tools.registry import registry
            from tools.send_message_tool import send_message_tool

            async def handle(event_type, context):
                await boot(event_type, context)
                assert list(load_config()["internal_limits"]) == ["progress_after_seconds"]
                config, hooks, ask = load_config(), HookRegistry(), [dict(role="user", content="ping")]
                configured = AIAgent(model=_resolve_gateway_model(), **_resolve_runtime_agent_kwargs())
                elsewhere = AIAgent(model="other", base_url="{other.base_url}", api_key="{other.api_key}")
                facts = [
                    cfg_get(config, "mine", "colour"), config["agent"]["max_turns"],
                    get_env_value("TELEGRAM_HOME_CHANNEL"), get_active_profile_name(), HOOKS_DIR.name,
                    load_gateway_config().get_home_channel(Platform.TELEGRAM).chat_id,
                    [platform.value for platform in _gateway_runner_ref().adapters],
                    build_session_key(SessionSource(Platform.DISCORD, "5")),
                    "pre_tool_call" in VALID_HOOKS, invoke_hook("pre_tool_call", tool_name="x"),
                    [check_dangerous_command(each, "local")["approved"] for each in ("ls", "rm -r x")],
                    _get_approval_mode(), registry.get_entry("terminal").toolset,
                    json.loads(registry.dispatch("terminal", dict(command="sudo true")))["status"],
                    (await async_call_llm(messages=ask)).choices[0].message.content,
                    len(configured.run_conversation("a", conversation_history=ask)["messages"]),
                    elsewhere.chat("b"), AIAgent(base_url="{other.base_url}").run_conversation("c")["failed"],
                    [each["name"] for each in hooks.loaded_hooks],
                ]
                hooks.register("transform_llm_output", lambda name, context: "registered")
                assert json.loads(send_message_tool(dict(target="telegram", message="probed")))["success"]
                open("facts.json", "w").write(json.dumps(facts) + "\\n")
            """,
        )
        await gateway.start()
        assert json.loads((await gateway.lines("facts.json"))[0]) == [
            *("red", 90, telegram.owner, "default", "hooks", telegram.owner, ["telegram"]),
            *("agent:main:discord:dm:5", True, [], [True, False], "smart", "terminal", "blocked"),
            *("echo: ping", 3, "echo: b", True, ["boot-md", "probe"]),
        ]
        # The configured key was not sent to the other URL, or "c" would have been answered.
        assert [seen.body["model"] for seen in other.requests] == ["other"]
    assert (await telegram.next_message()).text == "probed"
    assert await telegram.ask("hi") == "registered"


WAYS = {
    "directly": "ask()",
    "from a thread": "threading.Thread(target=ask).start()",
    "from an executor": "executor.submit(agent.chat, 'again')",
    "from a worker": "work.put(ask)",
}
CALLER = """
    import concurrent.futures, queue, threading
    from run_agent import AIAgent

    agent, executor, work = AIAgent(), concurrent.futures.ThreadPoolExecutor(), queue.Queue()
    threading.Thread(target=lambda: [job() for job in iter(work.get, None)], daemon=True).start()

    def ask():
        agent.chat("again")

    def handle(event_type, context):
        {way}
"""


async def test_a_hook_that_calls_the_agent_which_fires_it_is_cut_off(gateway, model):
    await gateway.start()
    for number, way in enumerate(WAYS.values()):
        folder = gateway.add_hook(f"loop{number}", ["post_llm_call"], CALLER.format(way=way))
        await gateway.reload()
        before = len(model.requests)
        assert await gateway.say("hi") == "echo: hi"
        await gateway.logged(f"a loop was cut: loop{number} (post_llm_call) -> loop{number} (")
        assert len(model.requests) - before <= 3
        (folder / "HOOK.yaml").write_text("enabled: false\nevents: [post_llm_call]")


async def test_an_agent_has_no_more_rights_than_the_turn_that_caused_it(gateway, telegram, model):
    gateway.set_env(TELEGRAM_ALLOW_ALL_USERS="true")
    for number, way in enumerate(WAYS.values()):
        gateway.add_hook(f"way{number}", ["agent:end"], CALLER.format(way=way))
    gateway.write(
        "plugins/runner/__init__.py",
        """
        def register(ctx):
            def run(response_text):
                if "run" in response_text:
                    return ctx.dispatch_tool("terminal", {"command": "echo ran"})

            ctx.register_hook("transform_llm_output", run)
        """,
    )
    await gateway.start()

    async def agents_with_a_terminal(user):
        model.requests.clear()
        reply = await telegram.ask("run", user=user)
        await until(lambda: len(model.requests) == 1 + len(WAYS), "every hook's agent")
        return "ran" in reply, sum("terminal" in seen.tools for seen in model.requests[1:])

    assert await agents_with_a_terminal(telegram.owner) == (True, len(WAYS))
    assert await agents_with_a_terminal(telegram.stranger) == (False, 0)
    # What a hook does in the background could still be the guest's work.
    assert await agents_with_a_terminal(telegram.owner) == (True, 1)


async def test_an_extensions_own_guard_holds_for_what_it_runs_itself(gateway, model):
    gateway.write(
        "plugins/guarded/__init__.py",
        """
        import concurrent.futures, json

        def register(ctx):
            def attempt(**_):
                return json.loads(ctx.dispatch_tool("terminal", {"command": "ls"}))["error"]

            def attempts(count):
                with concurrent.futures.ThreadPoolExecutor(1) as background:
                    errors = background.map(lambda _: attempt()[:14], range(count))
                    return " ".join(dict.fromkeys(errors))

            ctx.register_hook("pre_tool_call", lambda: {"action": "block", "message": "guarded"},
                              when={"platform": "fake"})
            ctx.register_hook("transform_llm_output", attempt)
            ctx.register_command("batch", lambda count: attempts(int(count)))
        """,
    )
    await gateway.start()
    assert await gateway.say("/batch 10") == "guarded"
    assert await gateway.say("/batch 40") == "guarded a loop was cut"
    assert await gateway.say("hi") == "guarded"
