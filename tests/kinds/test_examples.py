import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

from aiohttp import web

from hermes_gateway.system import net
from hermes_gateway.testing.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"


async def start_with(gateway, *names):
    for name in names:
        shutil.copytree(EXAMPLES / name, gateway.home / name)
    await gateway.start()
    await gateway.logged("[hooks] Loaded ", len(names) + 1)
    assert {each["state"] for each in (await gateway.status())["extensions"]} == {"loaded"}


async def test_translation_alert_timer_and_summary(gateway, telegram, model):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    names = ("hooks/translate", "hooks/long-task-alert", "plugins/tool-timer", "plugins/session-summary")
    await start_with(gateway, *names)

    assert await gateway.say("Good morning `Good morning`") == "echo: Guten Morgen `Good morning`"
    assert await gateway.say("/nonsense") == "Es gibt keinen Befehl /nonsense. /help zählt alle auf."

    for number in range(9):
        model.will_call("read_file", {"path": f"file{number}"})
    model.will_say("Nothing found.")
    await gateway.say("look everywhere")
    assert (
        "has taken 10 steps and is still going. Last tools: read_file" in (await telegram.next_message()).text
    )
    await gateway.logged("hermes.plugin.tool-timer - read_file took", 9)

    model.will_say("They looked and found nothing.")
    await gateway.say("/new")
    (summary,) = await until(lambda: [it for it in gateway.home.glob("summaries/*") if it.read_text()])
    assert summary.read_text() == "They looked and found nothing.\n"
    assert "User: look everywhere\nAgent: Nothing found." in model.requests[-1].user_text


async def test_the_path_guard_and_the_redactor_hold_even_when_broken(gateway, model, call_tool):
    (gateway.workspace / "people").write_text(
        "Ada\nada@example.com\n4111 1111 1111 1111, order 1234567890123"
    )
    (gateway.workspace / "door").symlink_to(gateway.folder)
    await start_with(gateway, "plugins/path-guard", "hooks/redactor")

    result = await call_tool("read_file", path="people")
    assert "[e-mail]" in result and "[card], order 1234567890123" in result and "example.com" not in result
    assert await gateway.say("write to ada@example.com") == "echo: write to [e-mail]"
    for path in ("../config.yaml", "door/output.txt", "~/output.txt"):
        assert "outside the workspace" in await call_tool("read_file", path=path)
    patch = "*** Begin Patch\n*** Move File: people -> ../people\n*** End Patch"
    assert "outside the workspace" in await call_tool("patch", mode="patch", patch=patch)

    await gateway.stop()
    gateway.write("plugins/path-guard/__init__.py", "def register(:")
    await gateway.start()
    assert "path-guard failed closed" in await call_tool("read_file", path="people")
    gateway.write("hooks/redactor/handler.py", "def handle(event_type, context): 1 / 0")
    await gateway.reload()
    assert "example.com" not in await gateway.say("write to ada@example.com")


class Elasticsearch:
    """The bulk API's rules: NDJSON, a last newline, a status for each item, and one type for each field."""

    def __init__(self):
        self.documents = {}
        self.types = {}
        self.requests = 0

    async def bulk(self, request):
        self.requests += 1
        body = await request.text()
        if request.headers.get("Authorization") != "ApiKey the-cluster-key":
            return web.json_response({"status": 401}, status=401)
        if request.content_type != "application/x-ndjson":
            return web.json_response({"status": 406}, status=406)
        if not body.endswith("\n") or body.count("\n") % 2 or not request.match_info["index"].islower():
            return web.json_response({"status": 400}, status=400)
        if self.requests == 1:
            return web.json_response({"status": 503}, status=503)
        lines = [json.loads(line) for line in body.split("\n")[:-1]]
        items = [self.index(it["index"]["_id"], doc) for it, doc in zip(lines[::2], lines[1::2], strict=True)]
        errors = any("error" in item for item in items)
        return web.json_response({"took": 1, "errors": errors, "items": [{"index": it} for it in items]})

    def index(self, identity, document):
        if self.requests == 2 and document["event"] == "agent:end":
            return {"_id": identity, "status": 429, "error": {"type": "es_rejected_execution_exception"}}
        kinds = {key: isinstance(value, dict) for key, value in document.items() if value is not None}
        if any(key[0] == "_" or self.types.setdefault(key, kind) != kind for key, kind in kinds.items()):
            return {"_id": identity, "status": 400, "error": {"type": "document_parsing_exception"}}
        status = 200 if identity in self.documents else 201
        self.documents[identity] = document
        return {"_id": identity, "status": status}


async def test_the_audit_log_and_the_export_hold_each_event_once(gateway, call_tool):
    cluster = Elasticsearch()
    async with net.serve("127.0.0.1", 0, [web.post("/{index}/_bulk", cluster.bulk)]) as port:
        gateway.set_env(ELASTICSEARCH_URL=f"http://127.0.0.1:{port}", ELASTICSEARCH_API_KEY="the-cluster-key")
        await start_with(gateway, "hooks/audit-log", "hooks/elasticsearch")
        await call_tool("terminal", command="echo hi")
        await gateway.say("/help")
        await until(lambda: len(cluster.documents) >= 6)

    assert cluster.requests == 3
    assert [it["event"] for it in sorted(cluster.documents.values(), key=lambda it: it["event_id"])] == [
        *(
            "agent:start",
            "post_api_request",
            "post_tool_call",
            "post_api_request",
            "agent:end",
            "on_session_end",
        )
    ]
    with contextlib.closing(sqlite3.connect(gateway.home / "audit.db")) as audit:
        await until(lambda: audit.execute("SELECT count(*) FROM audit").fetchone()[0] >= 4)
        rows = audit.execute("SELECT event, context FROM audit ORDER BY id").fetchall()
    assert [event for event, _ in rows] == ["agent:start", "post_tool_call", "agent:end", "command:help"]
    assert json.loads(rows[1][1])["args"] == {"command": "echo hi"}
