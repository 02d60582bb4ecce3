"""Half an emoji, and bytes that are not UTF-8, from everything but platforms, models and MCP servers."""

import contextlib
import json
import os
import re
import sqlite3

import aiohttp
import pytest
from aiohttp import web

from hermes_gateway.chat.inbound.pairing import read_approved
from hermes_gateway.compat.migration.conversations import import_conversations
from hermes_gateway.config.memory import ChromaSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.memory.providers.chroma import ChromaProvider
from hermes_gateway.platforms.webhook.request import payload_of
from hermes_gateway.store import sessions
from hermes_gateway.store.schema import connect
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.telegram import MockTelegram
from hermes_gateway.testing.waiting import until
from tests.cli.test_migrate import SCHEMA

MENDED = "cut \ufffd"
#: "café" as a Latin-1 system would have named a file.
NOT_UTF8 = os.fsdecode(b"caf\xe9")

PLUGIN = r"""
    import json

    CUT = "cut \ud83d"


    class Shelf:
        def store(self, user, key, text): pass
        def retrieve(self, user, key): return CUT
        def search(self, user, query, limit): return [(CUT, "recalled " + CUT)]


    def fail(*_):
        raise ValueError(CUT)


    def register(ctx):
        def use_ctx(_):
            ctx.state.set(CUT, {CUT: [CUT]})
            ctx.send("fake:other", CUT)
            answer = ctx.llm.complete([{"role": "user", "content": CUT}])
            return f"{ctx.state.get(CUT)} {answer.text}"

        ctx.register_tool("as_text", "odd", {"description": CUT}, lambda args: CUT)
        ctx.register_tool("as_dict", "odd", {}, lambda args: {CUT: [CUT]})
        ctx.register_tool("reports", "odd", {}, lambda args: json.dumps({"error": CUT}))
        ctx.register_hook("post_tool_call", lambda tool_name, status, **_: print(tool_name, "ended:", status))
        ctx.register_tool("raises", "odd", {}, fail)
        ctx.register_command("odd", lambda text: CUT, description=CUT)
        ctx.register_command("ctx", use_ctx)
        ctx.register_command("fail", fail)
        ctx.register_system_prompt_section("fixed", "fixed " + CUT)
        ctx.register_system_prompt_section("asked", lambda: "asked " + CUT)
        ctx.register_hook("pre_llm_call", lambda **_: "noted " + CUT)
        ctx.register_hook("agent:end", lambda **_: fail())
        ctx.register_memory_provider(Shelf())
"""
REWRITES = r"""
    def handle(event_type, context):
        return context["text"].replace("%s", "cut \ud83d")
"""


async def result_of(gateway, model, tool, **arguments):
    model.will_call(tool, arguments)
    await gateway.say("go")
    return model.requests[-1].tool_results[0]


async def test_what_extensions_return_is_mended(gateway, model):
    gateway.write("plugins/odd/plugin.yaml", "name: odd")
    gateway.write("plugins/odd/__init__.py", PLUGIN)
    gateway.add_hook("thread", ["message:outbound"], REWRITES % "THREAD")
    gateway.add_hook("process", ["message:inbound"], REWRITES % "PROCESS", isolation="process", timeout=30)
    verdict = gateway.write("verdict.json", r'{"action": "block", "message": "cut \ud83d"}')
    gateway.configure(
        plugins={"enabled": ["odd"]},
        memory={"provider": "odd", "timeout": 30},
        hooks={"pre_tool_call": [{"matcher": "read_file", "command": f"cat {verdict}"}]},
    )
    await gateway.start()

    assert (await gateway.say("THREAD, PROCESS")).startswith(f"echo: {MENDED}, {MENDED}")
    sent = json.dumps(model.requests[-1].body, ensure_ascii=False)
    assert [
        source for source in ("fixed", "asked", "noted", "recalled") if f"{source} {MENDED}" not in sent
    ] == []
    assert await result_of(gateway, model, "as_text") == MENDED
    assert json.loads(await result_of(gateway, model, "as_dict")) == {MENDED: [MENDED]}
    assert "cut " in await result_of(gateway, model, "raises")
    await result_of(gateway, model, "reports")
    await gateway.logged("reports ended: error")
    assert MENDED in await result_of(gateway, model, "read_file", path="x")
    assert await gateway.say("/odd") == MENDED
    assert "fail" in await gateway.say("/fail")
    assert MENDED in await gateway.say("/help")
    assert await gateway.say("/ctx") == f"{ {MENDED: [MENDED]} } echo: {MENDED}"
    assert MENDED in await gateway.say("cut \ud83d")
    assert (await gateway.status())["ready"]


@pytest.fixture
async def oddly_housed(tmp_path):
    """A gateway whose home, workspace, hook, skill and files all have names that are not UTF-8."""
    async with GatewayProcess(tmp_path / NOT_UTF8) as gateway, MockModel() as model:
        gateway.use(model)
        gateway.configure(approvals={"mode": "off"})
        gateway.write(f"hooks/{NOT_UTF8}/HOOK.yaml", "events: [message:outbound]")
        gateway.write(f"hooks/{NOT_UTF8}/handler.py", "def handle(_, it): return it['text'] + '!'")
        gateway.write(f"skills/{NOT_UTF8}/SKILL.md", "---\ndescription: Brews.\n---\nBoil water.")
        gateway.write(f"workspace/{NOT_UTF8}.txt", "beans")
        await gateway.start()
        yield gateway, model
        await gateway.stop()
        assert not re.search("Traceback|ERROR", gateway.output), ascii(gateway.output)


async def test_names_of_files_need_not_be_utf8(oddly_housed):
    gateway, model = oddly_housed
    assert await gateway.say("hi") == "echo: hi!"
    assert "caf\ufffd.txt" in await result_of(gateway, model, "terminal", command="ls")
    assert ".txt" in await result_of(gateway, model, "search_files", pattern="beans")
    assert "error" not in json.loads(await result_of(gateway, model, "write_file", path="a", content="tea"))
    assert "tea" in await result_of(gateway, model, "read_file", path="a")
    assert "Brews." in json.dumps(model.requests[-1].body)
    assert (await gateway.cli("fake", "say", NOT_UTF8)).out == "echo: caf\ufffd!\n"


@pytest.mark.slow
async def test_attachments_approvals_and_scripts_in_such_a_home(oddly_housed):
    gateway, model = oddly_housed
    await gateway.stop()
    script = gateway.write("guard.sh", "cat > /dev/null")
    gateway.configure(
        approvals={"mode": "smart"},
        hooks={"pre_tool_call": [{"command": "sh ${HOME}/.hermes/" + script.name}]},
        quick_commands={"where": {"type": "exec", "command": "pwd"}},
    )
    async with MockTelegram() as telegram:
        gateway.use(telegram)
        await gateway.start()
        await telegram.say("", files={"notes.txt": b"remember"})
        told = [(await telegram.next_message()).text for _ in range(2)]
        assert any("Set terminal.cwd" in text for text in told)
        gateway.write("workspace/report.txt", "figures")
        model.will_call("send_file", {"path": "report.txt"})
        await telegram.say("send it")
        await until(lambda: any(b"figures" in message.files.values() for message in telegram.shown))
    assert "caf\ufffd" in await gateway.say("/where")
    for tool, arguments in (
        ("terminal", {"command": "touch made", "outside_sandbox": True}),
        ("write_file", {"path": "../../outside", "content": "x"}),
    ):
        model.will_call(tool, arguments)
        assert "/approve" in await gateway.say("go")
        await gateway.say("/approve")
    await until(lambda: (gateway.workspace / "made").exists() and (gateway.folder / "outside").exists())


@pytest.mark.slow
async def test_every_command_takes_names_and_arguments_that_are_not_utf8(oddly_housed):
    gateway, _ = oddly_housed
    await gateway.say("hi")
    failed = {}
    for line in (
        *("gateway status", "gateway status --json", "gateway reload", "doctor --offline --json"),
        *("config path", "config show", "config set agent.system_prompt ODD", "config set GREETING ODD"),
        *("cron create 1h ODD --name ODD", "cron list", "send -t fake:ODD ODD", "chat ODD", "logs"),
        *("hooks list", "hooks check", "hooks stats", "hooks test message:outbound --set text=ODD"),
        *("sessions search caf", "sessions list --platform ODD", "sessions export", "approvals allow ODD"),
        *("plugins new tea", "plugins list", "trace", "migrate --dry-run", "backup"),
    ):
        process = await gateway._hermes(line.replace("ODD", NOT_UTF8).split(), -1, -2)
        output = (await process.communicate())[0].decode(errors="replace")
        if process.returncode:
            failed[line] = output[-700:]
    assert failed == {}


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (rb'{"text": "cut \ud83d"}', "application/json"),
        (b'{"text": "cut \xe9"}', "application/json"),
        (b"text=cut+\xe9", "application/x-www-form-urlencoded"),
        (b"text=cut+%E9", "application/x-www-form-urlencoded"),
        (rb'payload={"text":"cut+\ud83d"}', "application/x-www-form-urlencoded"),
    ],
)
def test_a_webhooks_payload(body, kind):
    assert payload_of(body, kind) == {"text": MENDED}


def test_a_paired_persons_name(tmp_path):
    (path := tmp_path / "telegram-approved.json").write_text(json.dumps({"7": {"user_name": "cut \ud83d"}}))
    assert read_approved(str(path)) == {"7": {"user_name": MENDED}}


async def test_an_entry_in_chroma(aiohttp_server):
    async def answer(_request):
        return web.json_response({"id": "collection", "documents": ["cut \ud83d"]})

    (app := web.Application()).router.add_post("/{path:.*}", answer)
    settings = ChromaSettings(url=str((await aiohttp_server(app)).make_url("/")))
    async with aiohttp.ClientSession() as http:
        assert await ChromaProvider(settings, http, None).retrieve("owner", "key") == MENDED


def test_a_conversation_of_hermes_agent(tmp_path):
    cut, home = "cut \ud83d", Home(tmp_path)
    origin = json.dumps({"chat_id": "7", "user_name": cut})
    calls = json.dumps([{"id": "c", "function": {"name": cut, "arguments": "{}"}}])
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as state, state:
        state.executescript(SCHEMA + "ALTER TABLE sessions ADD origin_json;")
        state.execute("INSERT INTO sessions (id, started_at, origin_json) VALUES ('s', 1, ?)", [origin])
        state.executemany(
            "INSERT INTO messages VALUES (NULL, 's', ?, ?, NULL, ?, 5, 1)",
            [("user", "\0json:" + json.dumps([{"text": cut}]), None), ("assistant", "", calls)],
        )
    import_conversations(home, dry_run=False)
    with contextlib.closing(connect(home.database)) as database:
        asked, called = sessions.transcript(database, "s", 0, 2)
        assert sessions.by_id(database, "s").source.user_name == MENDED
    assert asked.content == called.tool_calls[0].function.name == MENDED
