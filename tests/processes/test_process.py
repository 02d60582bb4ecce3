"""Waiting for background commands, reading their output and typing into them."""

import asyncio
import os
import shlex
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from hermes_gateway.config.settings import Approvals, Terminal, ToolOutput
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools import pseudo_terminal
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.program import Program
from tests.processes.conftest import running
from tests.tools.test_terminal import all_dead

PYTHON = f"{sys.executable} -I -S"


class Job:
    def __init__(self, bench, started):
        self.bench, self.id = bench, started["session_id"]

    async def __call__(self, action, **arguments):
        return await self.bench.run("process", action=action, session_id=self.id, **arguments)

    def review(self, action, **arguments):
        return self.bench.review("process", action=action, session_id=self.id, **arguments)

    async def shows(self, text):
        async def is_shown():
            return text in (await self("poll"))["output"]

        await until(is_shown, repr(text))


async def start(bench, command, **options):
    return Job(bench, await bench.run("terminal", command=command, background=True, **options))


async def test_wait_gives_up_at_its_limit_and_then_shows_the_ending(bench):
    job = await start(
        bench, "echo one; until [ -e go ]; do sleep 0.01; done; exit 3", notify_on_complete=True
    )
    await job.shows("one")
    bench.settings["terminal"] = Terminal(timeout=0.05)
    waited = await job("wait", timeout=3600)
    assert (waited["status"], waited["output"], waited["exit_code"]) == ("timeout", "one\n", None)
    with pytest.raises(ToolError, match="background and pty"):
        await job("write", data="x")

    del bench.settings["terminal"]
    (bench.workspace / "go").touch()
    waited = await job("wait")
    assert (waited["status"], waited["exit_code"], bench.notices) == ("exited", 3, [])
    with pytest.raises(ToolError, match="has ended"):
        job.review("submit", data="x")
    for action in ("wait", "log", "write", "submit", "close"):
        assert (await bench.run("process", action=action, session_id=42))["status"] == "not_found"


async def test_a_conversation_can_kill_what_its_child_left_running(bench):
    parent = SessionKey(bench.session_key)
    bench.session_key = parent.for_background_task(1).text
    job = await start(bench, "sleep 300")
    bench.session_key = SessionKey("chat-b").for_background_task(2).text
    assert (await job("kill"))["status"] == "not_found"
    bench.session_key = parent.text
    assert (await job("kill"))["status"] == "killed"


async def test_log_pages_through_more_output_than_is_kept(bench):
    job = await start(bench, "seq 1000000")
    await job("wait")
    page = await job("log")
    assert page["total_lines"] == 1000000 and page["output"].split() == [*map(str, range(999801, 1000001))]
    page = await job("log", offset=1, limit=2)
    assert page["output"] == "1\n2" and page["showing"].startswith("lines 1-2 (lines ")
    page = await job("log", offset=500000, limit=1)
    assert page["showing"].startswith(f"lines {page['output']}-") and "no longer kept" in page["showing"]
    bench.settings["tool_output"] = ToolOutput(max_bytes=1000)
    assert len((await job("log", limit=9999))["output"]) <= 1000
    assert len((await job("poll"))["output"]) < 1100


async def test_a_secret_is_masked_although_codes_or_a_cut_split_it(bench):
    start_, end = bench.secret[:12], bench.secret[12:]
    job = await start(bench, f"for i in `seq 500`; do printf '{start_}\\033[1m{end}'; done", pty=True)
    bench.settings["tool_output"] = ToolOutput(max_bytes=1010)
    for action in ("wait", "log"):
        output = (await job(action))["output"]
        assert "[redacted]" in output and start_[:4] not in output and end[-4:] not in output


async def test_prompts_a_password_and_the_end_of_input(anywhere):
    program = (
        "import getpass, sys; name = input('Name: '); word = getpass.getpass('Word: ');"
        "print('\\033[1;31m' + name, len(word), '\\033[0m50%\\b\\b\\bdone'); print(ascii(sys.stdin.read()))"
    )
    job = await start(anywhere, f"{PYTHON} -X utf8 -c {shlex.quote(program)}", pty=True)
    await job.shows("Name: ")
    assert await job("write", data="Zo") == {"status": "ok", "bytes_written": 2}
    assert await job("submit", data="ë\n") == {"status": "ok", "bytes_written": 3}
    await job.shows("Word: ")
    await job("submit", data=123456)
    await job.shows("done")
    await job("write", data="no newline")
    assert (await job("close"))["status"] == "ok"
    ended = await job("wait")
    assert ended["output"] == "Name: Zoë\nWord: \nZoë 6 done\nno newline'no newline'\n"
    assert ended["exit_code"] == 0 and "note" not in ended


async def test_a_repl_answers_and_is_interrupted(anywhere):
    job = await start(anywhere, f"{PYTHON} -q", pty=True)
    await job.shows(">>> ")
    await job("submit", data="import time; print(6 * 7); [time.sleep(0.01) for _ in range(30000)]")
    await job.shows("42\n")
    await job("write", data="\\u0003")
    await job.shows("KeyboardInterrupt\n>>> ")
    await job("submit", data="raise SystemExit(5)")
    assert (await job("wait"))["exit_code"] == 5


async def test_a_shell_has_job_control_and_leaves_nothing_when_killed(bench):
    await bench.run("terminal", command="true")
    descriptors = len(os.listdir("/proc/self/fd"))
    job = await start(bench, "bash --norc", pty=True)
    await job("submit", data="yes | head -1; sleep 300 & echo $! $$ > pids; echo $((6 * 7))")
    await job.shows("42\n")
    killed = await job("kill")
    assert "job control" not in killed["output"] and "Broken pipe" not in killed["output"]
    await all_dead((bench.workspace / "pids").read_text().split())
    with pytest.raises(ToolError, match="No such file"):
        await start(bench, "true", pty=True, workdir="missing")
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.real
async def test_a_confined_shell_keeps_its_job_through_a_pause_and_asks_before_a_loss(bench):
    bench.confined = True
    (bench.workspace / ".env").write_text("A=1")
    job = await start(bench, "bash --norc", pty=True)
    with pytest.raises(ToolError, match="for good"):
        await job("submit", data="rm .env")
    await job("submit", data="sh -c 'echo $((6 * 7)); read word; echo got $word'")
    await job.shows("42\n")
    # This relies on every path, so it pauses the shell and its job.
    await (await bench.executor.start_outside(Program(["/bin/true"]), bench.context())).wait(30)
    await job("submit", data="it")
    await job.shows("got it\n")


async def test_input_arrives_whole_or_the_model_is_told(bench, monkeypatch):
    job = await start(bench, "wc -c", pty=True)
    with pytest.raises(ToolError, match="at most 4095 bytes"):
        await job("submit", data="é" * 2048)
    await job("submit", data="x" * 4095)
    for _ in range(20):
        await job("write", data=("y" * 99 + "\n") * 100)
    await job("close")
    assert (await job("wait"))["output"].endswith("204096\n")

    monkeypatch.setattr(pseudo_terminal, "SECONDS_TO_READ", 0.05)
    deaf = await start(bench, "sleep 300", pty=True)
    with pytest.raises(ToolError, match="not reading its input"):
        for _ in range(20):
            await deaf("write", data=("y" * 99 + "\n") * 100)


async def test_input_asks_only_outside_the_sandbox_and_obeys_the_deny_list(anywhere):
    anywhere.settings["approvals"] = Approvals(deny=("git push",))
    job = await start(anywhere, "cat", pty=True)
    await job("write", data="git pu")
    assert job.review("submit", data="sh origin").forbidden
    with pytest.raises(ToolError, match="never allowed"):
        await job("submit", data="sh origin")
    assert job.review("close") is None and job.review("kill") is None
    concern = job.review("submit", data="ll")
    if anywhere.confined:
        assert concern is None
    else:
        assert concern.action == "# Typed into: cat\ngit pull" and not (concern.grants or concern.forbidden)


@pytest.mark.real
async def test_input_to_anothers_command_asks_unless_an_owner_types(bench):
    bench.confined, owners = True, bench.context

    def become(role, user):
        bench.context = lambda: replace(owners(), role=role, source=Source("fake", "chat-1", user))

    become("aide", "ann")
    job = await start(bench, "cat", pty=True)
    for role, user, asks in [("aide", "ann", False), ("aide", "bob", True), ("owner", "ada", False)]:
        become(role, user)
        concern = job.review("submit", data="hello")
        assert "somebody else" in concern.reason if asks else concern is None


@pytest.mark.real
async def test_input_outside_the_sandbox_comes_after_a_sweep_and_a_pause(bench, monkeypatch):
    # With these, nothing but the input sweeps, and the pause outlasts the test.
    monkeypatch.setattr("hermes_gateway.tools.sandbox.git.guard.SWEEP_SECONDS", 9000)
    monkeypatch.setattr("hermes_gateway.tools.sandbox.confinement.SECONDS_TO_OPEN", 9000)
    shell = await start(bench, "sh", pty=True)
    bench.confined = True
    planter = await start(
        bench, "git init -q new; touch new/.git/hooks/pre-push; echo planted; exec sleep 300"
    )
    await planter.shows("planted")
    await shell("submit", data="test -e new/.git/hooks/pre-push; echo found:$?")
    await shell.shows("found:1")
    assert any("(sleep) T" in Path(f"/proc/{pid}/stat").read_text() for pid in running(bench.workspace))


async def test_inputs_that_are_sent_together_keep_their_order(bench):
    job = await start(bench, "tr -d '\\n' > typed", pty=True)
    await asyncio.gather(job("submit", data="rm a"), job("submit", data="ls"), job("close"))
    await job("wait")
    assert (bench.workspace / "typed").read_text() == "rm als"
