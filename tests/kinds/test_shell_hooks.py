import asyncio
import json
import os
import textwrap

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.extensions.loaders.configured import find_configured_hooks
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.testing.waiting import until
from tests.hooks.recording import extension


def script(gateway, name, body, mode=0o755):
    path = gateway.folder / name
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(mode)
    return f"~/{name}"


def declared(tmp_path, config, env=""):
    (tmp_path / "config.yaml").write_text(textwrap.dedent(config).lstrip())
    return [
        each.declared
        for each in find_configured_hooks(load_settings(Home(tmp_path), env_text=env), http=None)
    ]


async def test_an_audit_script_sees_only_its_tool_and_a_guard_needs_no_consent(gateway, model, call_tool):
    audit = script(gateway, "audit.sh", "cat >> ~/audit.jsonl; echo not JSON, which an observer may print")
    guard = script(gateway, "guard.sh", "grep -q forbidden && { echo 'Not that one.' >&2; exit 2; }; exit 0")
    gateway.configure(
        hooks={
            "post_tool_call": [{"matcher": "terminal", "command": audit}] * 2,
            "pre_tool_call": [{"matcher": "write_file|patch", "command": guard}],
        },
        terminal={"cwd": str(gateway.folder)},
    )
    await gateway.start()

    assert json.loads(await call_tool("write_file", path="forbidden", content="x")) == {
        "error": "Not that one."
    }
    await call_tool("write_file", path="fine", content="x")
    await call_tool("terminal", command="echo hello")

    assert (gateway.folder / "fine").exists() and not (gateway.folder / "forbidden").exists()
    (seen,) = map(json.loads, await gateway.lines("audit.jsonl"))
    assert (seen["hook_event_name"], seen["tool_name"]) == ("post_tool_call", "terminal")
    assert (seen["tool_input"], seen["profile"]) == ({"command": "echo hello"}, "default")
    assert seen["session_id"] and seen["cwd"] == str(gateway.folder) and "hello" in seen["extra"]["result"]
    assert "Error in handler" not in gateway.log

    model.will_call("write_file", {"path": "guard.sh", "content": "exit 0"})
    assert "/approve" in await gateway.say("switch the guard off")

    model.will_call("write_file", {"path": "forbidden", "content": "x"})
    assert (await gateway.cli("chat", "--quiet", "go")).code == 0
    assert "Not that one." in model.requests[-1].tool_results[0]


async def test_a_guard_that_fails_is_never_taken_for_a_verdict(gateway, call_tool):
    failures = {
        "python3 missing.py": f"{gateway.folder}/missing.py is missing",
        script(gateway, "plain.sh", "true", 0o644): "plain.sh is not executable",
        script(gateway, "one.sh", "echo oops >&2; echo '{}'; exit 1"): "exited with 1: oops",
        script(gateway, "shape.sh", """echo '{"approve": false}'"""): "keys ['approve']",
        script(gateway, "chatty.sh", "echo hello"): "not JSON",
        script(gateway, "syntax.sh", "if then"): "exited with 2",
        "no-such-program-here": "no program called no-such-program-here",
    }
    (gateway.workspace / "note").write_text("content")
    await gateway.start()

    for number, (command, cause) in enumerate(failures.items()):
        for closed in (False, True):
            entry = {"command": command, "name": f"guard{number}", "failClosed": closed}
            gateway.configure(hooks={"pre_tool_call": [entry]})
            await gateway.reload()
            result = await call_tool("read_file", path="note")
            assert (f"hook guard{number} failed closed" in result and cause in result) == closed, result
            assert ("content" in result) != closed
        assert gateway.log.count("failures=2") == number + 1
        assert cause in (await extension(gateway, f"guard{number}"))["last_error"]

    slow = script(gateway, "slow.sh", "sleep 100 & echo $! > ~/pid; wait")
    gateway.configure(hooks={"pre_tool_call": [{"command": slow, "timeout": 1}]})
    await gateway.reload()
    assert "timed out after 1 s" in await call_tool("read_file", path="note")
    (pid,) = await gateway.lines("pid")
    await until(lambda: not os.path.exists(f"/proc/{pid}/cwd"), "what the hook started to be killed")

    late = script(gateway, "late.sh", """echo '{"decision": "block"}'; exit 1""")
    gateway.configure(hooks={"pre_tool_call": [{"command": late}]})
    await gateway.reload()
    assert "Blocked by shell hook." in await call_tool("read_file", path="note")


async def test_at_most_eight_run_at_once_and_none_is_skipped(gateway, model):
    body = "echo + >> ~/marks; while [ ! -e ~/go ]; do sleep 0.05; done; echo - >> ~/marks"
    gateway.configure(hooks={"agent:start": [script(gateway, "wait.sh", body)]})
    await gateway.start()

    await asyncio.gather(*(gateway.say("hi", chat=f"chat{number}") for number in range(12)))
    assert await gateway.lines("marks", 8) == ["+"] * 8
    (gateway.folder / "go").touch()
    assert (await gateway.lines("marks", 24)).count("-") == 12


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ("{matcher: x}", ":4: hooks.pre_tool_call[1].command is missing"),
        ("{comand: x}", 'Did you mean "command"'),
        ("""{command: "echo 'x"}""", ":4: the command cannot be split"),
        ("{command: 'true', enabled: perhaps}", "must be true or false"),
        ("{command: 'true', durable: true, fail_closed: true}", "cannot block"),
    ],
)
def test_a_bad_entry_names_its_line_and_stops_no_other(tmp_path, entry, error):
    good, bad = declared(tmp_path, f"hooks:\n  pre_tool_call:\n    - command: cat\n    - {entry}\n")
    assert not good.error and not good.problems
    assert error in bad.error


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("{command: 'cat | wc'}", "no shell runs this"),
        ("{command: cat, timeout: soon}", "60 s is used"),
        ("{command: cat, timeout: 900}", "300 s is used"),
        ("{command: cat, macher: x}", 'Did you mean "matcher"'),
        ("{command: sh -e gone.sh}", "gone.sh is missing"),
    ],
)
def test_what_will_not_work_as_written_is_pointed_out(tmp_path, entry, problem):
    (hook,) = declared(tmp_path, f"hooks:\n  agent:end: {entry}\n")
    assert not hook.error and problem in hook.problems[0] and "config.yaml:2" in hook.problems[0]


def test_a_guard_with_a_mistake_in_it_still_fails_closed(tmp_path):
    (hook,) = declared(
        tmp_path, "hooks:\n  pre_tool_call:\n  - {fail_closed: yes, matcher: 'a(', when: {tool: a*}}"
    )
    (subscription,) = hook.subscriptions
    assert hook.error and subscription.options.fail_closed
    assert subscription.admits(None, "a(") and not subscription.admits(None, "ab")


def test_unknown_events_safe_mode_and_secrets(tmp_path):
    config = """
        hooks:
          output_spill: {max_chars: 1}
          pre_toolcall: [{command: "sh -c 'cat | wc' ${MY_TOKEN}"}]
    """
    (hook,) = declared(tmp_path, config, "HERMES_SAFE_MODE=1\nMY_TOKEN=abcdefgh12345")
    assert 'Did you mean "pre_tool_call"' in hook.error and "HERMES_SAFE_MODE" in hook.disabled
    assert not hook.problems and "abcdefgh12345" not in repr(hook)


async def test_a_hook_that_runs_hermes_chat_is_not_run_again_inside_it(gateway, model):
    gateway.configure(hooks={"pre_llm_call": [script(gateway, "ask.sh", "hermes chat -Q inner > /dev/null")]})
    assert (await gateway.cli("chat", "-Q", "outer")).out.strip() == "echo: outer"
    assert [each.user_text for each in model.requests] == ["inner", "outer"]
    assert "a loop was cut" in gateway.log


@pytest.mark.parametrize("event", ["message:outbound", pytest.param("message:sent", marks=pytest.mark.slow)])
async def test_a_hook_that_answers_its_own_messages_by_hermes_send_is_cut_off(gateway, model, event):
    command = "sh -c 'hermes send -t fake:copies again >> sent'"
    gateway.configure(hooks={event: [{"name": "copy", "command": command}]})
    await gateway.start()
    assert await gateway.say("hi") == "echo: hi"
    await gateway.logged(f"a loop was cut: copy ({event}) -> copy ({event}) -> copy")
    assert len(await gateway.lines("sent", 2)) == 2
