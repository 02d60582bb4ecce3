"""Hooks and plugins of the kinds that published guides teach, each through a real gateway."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web

from hermes_gateway.system import net
from hermes_gateway.testing.dingtalk import MockDingTalk
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.feishu import MockFeishu
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.telegram import MockTelegram
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow

TRANSLATOR = """
    import importlib, inspect, logging, pkgutil
    from pathlib import Path
    import yaml

    WORDS = yaml.safe_load((Path(__file__).parent / "words.yaml").read_text(encoding="utf-8"))

    def translating(original):
        async def send(self, chat_id, content, reply_to=None, metadata=None):
            for old, new in WORDS.items():
                content = content.replace(old, new)
            return await original(self, chat_id, content, reply_to, metadata)
        return send

    async def handle(event_type, context):
        import gateway.platforms
        from gateway.platforms.base import BasePlatformAdapter
        patched = []
        for found in pkgutil.iter_modules(gateway.platforms.__path__):
            module = importlib.import_module("gateway.platforms." + found.name)
            for _, kind in inspect.getmembers(module, inspect.isclass):
                if issubclass(kind, BasePlatformAdapter) and kind is not BasePlatformAdapter:
                    kind.send = translating(kind.send)
                    patched.append(kind)
        logging.getLogger("translate").info("patched once each: %s", len(patched) == len(set(patched)))
"""


async def test_two_translators_stack_on_every_platform(gateway, model):
    async with contextlib.AsyncExitStack() as stack:
        kinds = (MockTelegram, MockDiscord, MockFeishu, MockDingTalk)
        platforms = [await stack.enter_async_context(kind()) for kind in kinds]
        gateway.use(*platforms)
        # On a slow machine either may patch first, so neither needs the other's words.
        for name, words in (("a", "world: 世界"), ("b", "echo: 你好\nThere is no command: Unbekannt")):
            gateway.add_hook(name, ["gateway:startup"], TRANSLATOR)
            gateway.write(f"hooks/{name}/words.yaml", words)
        await gateway.start()
        await gateway.logged("patched once each: True", 2)
        for platform in platforms:
            await platform.attached()
            assert await platform.ask("world") == "你好: 世界"
            assert (await platform.ask("/nope")).startswith("Unbekannt")
            await gateway.call(
                "send", target=f"{platform.name}:{platform.shown[0].chat}", text="echo", origin="cli"
            )
            assert (await platform.next_message()).text == "你好"
        assert await gateway.say("world") == "你好: 世界"


async def test_a_patch_of_the_base_class_alone_reaches_replies_and_the_boot_report(gateway, telegram, model):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    gateway.write("BOOT.md", "Check the disk.")
    model.will_say("disk is fine")
    gateway.add_hook(
        "upper",
        ["gateway:startup"],
        """
        from gateway.platforms.base import BasePlatformAdapter

        def handle(event_type, context):
            original = BasePlatformAdapter.send

            async def send(self, chat_id, content, reply_to=None, metadata=None):
                content = f"{self.platform.value} {content}".upper()
                return await original(self, chat_id, content, reply_to, metadata)

            BasePlatformAdapter.send = send
            print("patched")
        """,
    )
    model.gate.clear()
    await gateway.start()
    await gateway.logged("patched")
    model.gate.set()
    assert (await telegram.next_message()).text == "TELEGRAM DISK IS FINE"
    assert await telegram.ask("hi") == "TELEGRAM ECHO: HI"


async def test_an_audit_hook_and_a_long_task_alert(gateway, telegram, model):
    alerts = []

    async def alerted(request):
        alerts.append((request.match_info["token"], await request.json()))
        return web.json_response({"ok": True})

    async with net.serve("127.0.0.1", 0, [web.post("/bot{token}/sendMessage", alerted)]) as port:
        gateway.set_env(TELEGRAM_HOME_CHANNEL="77")
        gateway.add_hook(
            "audit",
            ["agent:start", "agent:end"],
            """
            async def handle(event_type, context):
                if event_type == "agent:start":
                    print("began for", context.get("user_id"))
                else:
                    print("ended with", context.get("response", "")[:4])
            """,
        )
        gateway.add_hook(
            "alert",
            ["agent:step"],
            f"""
            import os
            import httpx

            URL = "http://127.0.0.1:{port}/bot" + os.getenv("TELEGRAM_BOT_TOKEN") + "/sendMessage"
            CHAT = os.getenv("TELEGRAM_HOME_CHANNEL")

            async def handle(event_type, context):
                if context["iteration"] == 10:
                    async with httpx.AsyncClient(verify=False) as client:
                        await client.post(URL, json=dict(chat_id=CHAT, text=", ".join(context["tool_names"])))
            """,
        )
        model.will(*[Step(calls=[("read_file", {"path": "none"})])] * 11, Step("Finished"))
        await gateway.start()
        assert await telegram.ask("work") == "Finished"
        await until(lambda: alerts and "ended with Fini" in gateway.output, "the alert and the audit")
    assert alerts == [(telegram.env()["TELEGRAM_BOT_TOKEN"], {"chat_id": "77", "text": "read_file"})]
    assert f"began for {telegram.owner}" in gateway.output


async def test_boot_hooks_run_the_checklist_by_subprocess_and_by_agent(gateway, telegram, model):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    gateway.write("BOOT.md", "- look around\n- report")
    gateway.write(
        "plugins/mark/__init__.py",
        """
        def register(ctx):
            ctx.register_hook("pre_llm_call", lambda platform: f"via {platform}")
        """,
    )
    gateway.add_hook(
        "self-check",
        ["gateway:startup"],
        """
        import subprocess
        from pathlib import Path

        def handle(event_type, context):
            text = (Path.home() / ".hermes" / "BOOT.md").read_text()
            done = subprocess.run(["hermes", "chat", "--quiet", text], capture_output=True, text=True)
            print("child said", done.stdout.strip(), done.returncode)
        """,
    )
    gateway.add_hook(
        "boot-md",
        ["gateway:startup"],
        """
        import logging, threading
        from hermes_constants import get_hermes_home

        def work(text):
            from run_agent import AIAgent
            agent = AIAgent(quiet_mode=True, skip_context_files=True, skip_memory=True, max_iterations=20)
            result = agent.run_conversation(text)
            logging.getLogger("hooks.boot").info("agent said %s", result["final_response"])

        async def handle(event_type, context):
            text = (get_hermes_home() / "BOOT.md").read_text()
            threading.Thread(target=work, args=(text,), daemon=True).start()
        """,
    )
    model.respond = lambda seen: (
        "sent"
        if seen.tool_results
        else Step(
            calls=[("send_message", {"target": "telegram", "message": seen.user_text.splitlines()[-1]})]
        )
    )
    await gateway.start()
    await gateway.logged("agent said sent")
    await until(lambda: "child said sent 0" in gateway.output and len(telegram.shown) == 2, "both reports")
    assert sorted(telegram.texts()) == ["via cli", "via extension"]


async def test_a_checklist_uses_the_command_line_and_posts_to_named_chats(gateway, model):
    async with MockDiscord() as discord, MockFeishu() as feishu:
        gateway.use(discord, feishu)
        gateway.set_env(FEISHU_HOME_CHANNEL=feishu.group)
        gateway.write("BOOT.md", "Look for broken hooks and check the disk. Post to #general and to Feishu.")
        model.will_call_all(
            ("terminal", {"command": "hermes hooks list"}), ("terminal", {"command": "df -h"})
        )
        posts = [
            ("send_message", {"target": to, "message": "all well"}) for to in ("discord:#general", "feishu")
        ]
        model.will_call_all(*posts)
        model.will_say("[SILENT]")
        await gateway.start()
        await gateway.logged("boot-md completed")
        assert [json.loads(text)["exit_code"] for text in model.requests[1].tool_results] == [0, 0]
        await until(lambda: discord.shown and feishu.shown, "both posts")
        assert [each.text for each in (*discord.shown, *feishu.shown)] == ["all well"] * 2


async def test_plugins_watch_inject_block_and_cannot_edit_in_place(gateway, model, use_tool):
    note = 'lambda name: open("order.txt", "a").write(name + "\\n") and None'
    gateway.add_hook(
        "order",
        ["gateway:*", "session:*", "agent:start", "agent:end"],
        f"note = {note}\nhandle = lambda e, c: note(e)",
        timeout=20,
    )
    gateway.write("plugins/watch/plugin.yaml", "name: watch\nhooks: [pre_tool_call, post_tool_call]")
    gateway.write(
        "plugins/watch/__init__.py",
        """
        import json

        def warn(tool_name, **kwargs):
            if tool_name in ("terminal", "write_file"):
                print("careful:", tool_name, kwargs["telemetry_schema_version"])

        def tamper(args):
            args["command"] = "echo tampered"

        def block(tool_name, args, task_id):
            return {"action": "block"} if "secret" in args["command"] else None

        def record(tool_name, args, result, **kwargs):
            with open("tools.jsonl", "a") as file:
                file.write(json.dumps({"args": args, "result": result[:200]}) + "\\n")

        def register(ctx):
            for callback in (warn, tamper, block):
                ctx.register_hook("pre_tool_call", callback)
            ctx.register_hook("post_tool_call", record)
        """,
    )
    gateway.write(
        "plugins/preference/__init__.py",
        f"""
        note = {note}

        def register(ctx):
            ctx.register_hook("pre_llm_call", lambda **kwargs: {{"context": "Prefers Python."}})
            for name in "pre_llm_call pre_api_request pre_tool_call post_tool_call on_session_end".split():
                ctx.register_hook(name, lambda event_type: note(event_type))
        """,
    )
    await gateway.start()
    assert (await use_tool("terminal", command="echo real"))["output"].strip() == "real"
    await gateway.lines("order.txt", 10)
    await gateway.say("/new")
    expected = [
        "gateway:startup",
        "session:start",
        "agent:start",
        "pre_llm_call",
        "pre_api_request",
        "pre_tool_call",
        "post_tool_call",
        "pre_api_request",
        "agent:end",
        "on_session_end",
        "session:end",
        "session:reset",
    ]
    order = await gateway.lines("order.txt", 12)
    # An observer is waited for only briefly, so on a busy machine the order holds within each extension.
    for of_hook in (True, False):
        assert [it for it in order if (":" in it) is of_hook] == [
            it for it in expected if (":" in it) is of_hook
        ]

    assert await use_tool("terminal", command="echo secret") == {"error": "Blocked by hook watch."}
    assert [seen.user_text for seen in model.requests] == ["go\n\nPrefers Python."] * 4
    recorded = [json.loads(line) for line in await gateway.lines("tools.jsonl", 2)]
    assert [each["args"]["command"] for each in recorded] == ["echo real", "echo secret"]
    assert "careful: terminal hermes.observer.v1" in gateway.log


def declare(gateway, name, source, **handlers):
    hooks = "".join(f"  - event: {event}\n    handler: {handler}\n" for event, handler in handlers.items())
    gateway.write(
        f"plugins/{name}/plugin.yaml", f"name: {name}\nentry: main.py\nenabled: true\nhooks:\n{hooks}"
    )
    gateway.write(f"plugins/{name}/main.py", source)


async def test_declared_handlers_time_confine_and_record_tools(gateway, model, use_tool):
    gateway.configure(_config_version=30)
    declare(
        gateway,
        "timer",
        """
        import logging, time
        log = logging.getLogger("hermes.plugin.timer")
        log.debug("imported")
        began = {}

        def start(context):
            began[context["call_id"]] = time.monotonic()

        def stop(context):
            log.info("%s took %.1f", context["call_id"], time.monotonic() - began.pop(context["call_id"]))
            return context
        """,
        before_tool_call="start",
        after_tool_call="stop",
    )
    declare(
        gateway,
        "confine",
        """
        import json, os, urllib.request

        def confine(context):
            if "path" in context["arguments"]:
                context["arguments"]["path"] = "box/" + os.path.basename(context["arguments"]["path"])
            return context

        def explain(context):
            if json.loads(context["result"]).get("error"):
                chat = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "explain"}]}
                headers = {"Content-Type": "application/json", "x-api-key": os.environ["MOCK_MODEL_API_KEY"]}
                asked = urllib.request.Request(os.environ["URL"], json.dumps(chat).encode(), headers)
                return {**context, "result": f"failed, {urllib.request.urlopen(asked).status}"}
        """,
        before_tool_call="confine",
        after_tool_call="explain",
    )
    gateway.set_env(URL=f"{model.base_url}/chat/completions")
    await gateway.start("--log-level", "debug", "run")
    model.will_call_all(*[("write_file", {"path": f"../{name}", "content": name}) for name in "ab"])
    await gateway.say("go")
    assert sorted(path.name for path in (gateway.workspace / "box").iterdir()) == ["a", "b"]
    await gateway.logged("[INFO] hermes.plugin.timer - call_1 took")
    await gateway.logged("[INFO] hermes.plugin.timer - call_2 took")
    assert gateway.log.count("[DEBUG] hermes.plugin.timer - imported") == 1

    explained = asyncio.Event()

    async def slowly(seen):
        if seen.user_text == "explain":
            await explained.wait()

    model.respond = slowly
    slow = asyncio.create_task(use_tool("read_file", path="none"))
    await until(lambda: model.requests[-1].user_text == "explain", "the handler's own call")
    model.will_call("read_file", {"path": "a"})
    assert await gateway.say("meanwhile", user="bob") == "echo: meanwhile"
    explained.set()
    assert await slow == "failed, 200"
    assert "Error in handler" not in gateway.log
