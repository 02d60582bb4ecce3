"""Making extensions, and firing events at them with no gateway."""

import asyncio
import json
import re
import sys
from pathlib import Path

import msgspec
import pytest
from aiohttp import web
from click.testing import CliRunner

from hermes_gateway.cli.main import hermes
from hermes_gateway.envelope import Source
from hermes_gateway.hooks.catalog import EVENTS
from hermes_gateway.testing.fixtures import workbench  # noqa: F401
from hermes_gateway.workbench import samples, scaffold

pytest_plugins = ["pytester"]

MAY_BE_BLANK = {"thread_id", "removed", "failed", "middleware_trace", "raw_args", "args"}
MAY_BE_BLANK |= {"error", "delivery_error"}


@pytest.mark.parametrize("name", EVENTS)
def test_the_story_has_words_for_every_key_of_the_catalog(name):
    payload = msgspec.to_builtins(samples.sample(name, Source("telegram", "7", "7")))
    assert {key for key, value in payload.items() if value in ("", [], (), {})} <= MAY_BE_BLANK


def test_events_are_explained_and_a_wrong_name_gets_the_right_one():
    def run(*arguments):
        return CliRunner().invoke(hermes, ["hooks", "events", *arguments]).output

    assert all(name in run() for name in EVENTS)
    assert "can stop the action; the first block wins" in run("before_tool_call")
    assert re.search(r'args +dict +{"command": "df -h"}', run("pre_tool_call"))
    assert [each["name"] for each in json.loads(run("session:*e*t", "--json"))] == ["session:reset"]
    assert 'Did you mean "agent:end"?' in run("agentEnd")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["new", "../up"], "A name starts with a letter"),
        (["new", "fine", "--event", "agent:*"], "agent:* is a pattern. Name one event: agent:start"),
        (["test", "agent:end", "--set", "response"], '--set takes KEY=VALUE, and "response" has no =.'),
        (["test", "agent:end", "--for-tool", "patch"], "agent:end is about no tool."),
        (["replay", "any", "--since", "yesterday"], "write a number and a unit"),
    ],
)
def test_a_wrong_argument_is_explained(tmp_path, arguments, words):
    result = CliRunner().invoke(hermes, ["hooks", *arguments], env={"HERMES_HOME": str(tmp_path)})
    assert result.exit_code
    assert words in result.output
    assert not list(tmp_path.iterdir())


def test_new_extensions_pass_their_own_tests_and_those_in_the_manual(pytester, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(pytester.path))
    for name, event in (("greeter", "agent:end"), ("my-guard", "pre_tool_call"), ("on", "command:new")):
        assert CliRunner().invoke(hermes, ["hooks", "new", name, "--event", event]).exit_code == 0
    assert CliRunner().invoke(hermes, ["plugins", "new", "greeter"]).exit_code == 0
    assert "exists already" in CliRunner().invoke(hermes, ["hooks", "new", "greeter"]).output
    manual = (Path(__file__).parents[2] / "docs/guides/testing.md").read_text()
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        (pytester.path / name).parent.mkdir(parents=True, exist_ok=True)
        (pytester.path / name).write_text(text)

    pytester.runpytest_subprocess("-p", "hermes_gateway.testing.fixtures").assert_outcomes(passed=7)


@pytest.mark.slow
def test_new_extensions_pass_strict_typing_for_every_event(pytester):
    files = [scaffold.new_plugin(pytester.path, "plugin")[0]]
    for number, event in enumerate(EVENTS):
        handler = scaffold.new_hook(pytester.path, f"hook{number}", event)[0]
        files.append(handler.rename(pytester.path / f"handler{number}.py"))
    assert pytester.run(sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files).ret == 0


async def test_each_kind_shows_its_output_and_effect_and_nothing_real_is_touched(gateway):
    gateway.write(
        "../tell.sh",
        """\
        #!/bin/sh
        echo "shell saw $(cat)" >&2
        hermes send -t fake:ops "from the shell" >/dev/null
        echo '{"action": "modify", "args": {"path": "safe.md"}}'
        """,
    ).chmod(0o755)
    gateway.set_env(SERVICE_TOKEN="a-very-secret-value")
    gateway.configure(
        hooks={
            "pre_tool_call": [{"name": "teller", "command": "~/tell.sh"}],
            "outbound": [{"name": "siem", "url": "http://127.0.0.1:9/", "events": ["pre_tool_call"]}],
        }
    )
    gateway.write(
        "plugins/guard/__init__.py",
        """
        def register(ctx):
            ctx.register_hook("pre_tool_call", lambda args, **_: {"action": "block", "message": args["path"]})
        """,
    )
    crash = """
        import os
        def handle(event_type, context):
            print("looking at \\x1b[2J", os.environ["SERVICE_TOKEN"])
            return context["nope"]
        """
    gateway.add_hook("crash", ["pre_tool_call"], crash)
    gateway.add_hook("apart", ["pre_tool_call"], crash, isolation="process")
    gateway.add_hook("archive", ["pre_*"], "def handle(_, context): return context['event_id']", durable=True)
    gateway.add_hook("picky", ["pre_tool_call"], crash, when={"tool": "terminal"})

    shown = await gateway.cli(
        "hooks",
        "test",
        "pre_tool_call",
        "--for-tool",
        "write_file",
        "--set",
        "args.content=hi",
        "--wait",
        "0",
    )

    assert shown.code == 1
    print(shown.out, shown.err)
    for words in (
        '"tool_input":{"path":"notes.md","content":"hi"}',
        '=> args becomes {"path": "safe.md", "content": "hi"}',
        "=> block by guard: notes.md",
        '=> would send to fake:ops: "from the shell"',
        'crash/handler.py", line 5, in handle',
        'apart/handler.py", line 5, in handle',
        "returned 0 (ignored: this handler only observes)",
        "picky  not run\n      its `when` or `matcher` does not fit",
        "siem  not run\n      it acts for real, so it runs only if named with --hook",
    ):
        assert words in shown.out
    assert shown.out.count("| looking at \\x1b[2J") == 2
    assert re.search(r"guard  plugin  [\d.]+ m?s  block", shown.out)
    assert "hermes_gateway/hooks" not in shown.out
    assert "a-very-secret-value" not in shown.out
    assert not {"gateway.db", "logs"} & {path.name for path in gateway.home.iterdir()}


@pytest.mark.slow
async def test_a_hung_handler_times_out_and_a_webhook_is_posted_to_only_by_name(gateway, aiohttp_server):
    posted = []

    async def receive(request):
        posted.append(await request.json())
        return web.Response()

    app = web.Application()
    app.router.add_post("/", receive)
    url = str((await aiohttp_server(app)).make_url("/"))
    gateway.configure(
        platforms={"telegram": {"enabled": True}},
        hooks={"outbound": [{"name": "siem", "url": url, "events": ["agent:end"]}]},
    )
    hung = """
        import threading
        from gateway.config import Platform
        from gateway.run import _gateway_runner_ref

        async def handle(event_type, context):
            telegram = _gateway_runner_ref().adapters[Platform.TELEGRAM]
            await telegram.send(context["chat_id"], context["response"])
            threading.Thread(target=threading.Event().wait, daemon=False).start()
            threading.Event().wait()
        """
    gateway.add_hook("hung", ["agent:end"], hung, timeout=5)
    payload = gateway.write("payload.json", '\ufeff{"response": "from a file", "chat_id": "7"}')
    command = "hooks", "test", "agent:end", "--payload-file", str(payload), "--json"

    everyone, named = await asyncio.gather(gateway.cli(*command), gateway.cli(*command, "--hook", "siem"))

    firing = json.loads(everyone.out)
    assert (everyone.code, [call["result"] for call in firing["calls"]]) == (1, ["timeout"])
    assert firing["sent"] == [{"to": "telegram:7", "text": "from a file"}]
    assert (named.code, [each["extra"]["response"] for each in posted]) == (0, ["from a file"])


def test_the_fixture_raises_what_a_handler_raises_and_names_a_wrong_key(workbench, tmp_path):  # noqa: F811
    (folder := tmp_path / "flaky").mkdir()
    (folder / "HOOK.yaml").write_text("events: [gateway:startup, agent:end, command:new]")
    (folder / "handler.py").write_text(
        "seen = []\n"
        "def handle(event_type, context):\n"
        "    seen.append(event_type)\n"
        "    if event_type == 'agent:end': raise KeyError(seen)\n"
        "    return {'decision': 'maybe'}\n"
    )
    workbench.load(folder)

    with pytest.raises(KeyError, match=r"\['gateway:startup', 'agent:end'\]"):
        workbench.fire("agent:end")
    (call,) = workbench.fire("command:new", raises=False).calls
    assert (call.result, "means nothing here" in call.traceback) == ("error", True)
    with pytest.raises(ValueError, match=r'has no key "respons". Did you mean "response"'):
        workbench.fire("agent:end", respons="x")
    with pytest.raises(ValueError, match="Expected `str`, got `int`"):
        workbench.fire("agent:end", response=5)
