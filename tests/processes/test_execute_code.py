"""Scripts in real processes, whose calls reach the built-in tools with no gateway around them."""

import asyncio
import json
import textwrap

import pytest

from hermes_gateway.config.code_execution import CodeExecutionSettings
from hermes_gateway.config.settings import Approvals, ToolOutput
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.builtin.execute_code import execute_code_tool
from tests.processes.conftest import running


class Scripts:
    """Stands in for the turn. A call to `web_search` waits for `barrier`."""

    def __init__(self, bench):
        self.bench, self.barrier, self.asking = bench, asyncio.Barrier(4), False
        bench.more_tools.append(execute_code_tool(self))

    def names(self, turn_id):
        return ("web_search", "read_file", "write_file", "search_files", "patch", "terminal", "send_message")

    def is_asking(self, turn_id):
        return self.asking

    async def call(self, turn_id, name, arguments):
        if name == "web_search":
            await self.barrier.wait()
            return arguments["query"]
        return json.dumps(await self.bench.run(name, **arguments))

    async def run(self, code):
        return await self.bench.run("execute_code", code=textwrap.dedent(code))


async def test_a_script_uses_the_tools_from_threads_too(anywhere):
    (anywhere.workspace / "mine.py").write_text("WORD = 'wörld'")
    (anywhere.workspace / "csv.py").write_text("raise SystemExit('planted')")
    answer = await Scripts(anywhere).run(r"""
        import csv, os, pathlib, sys, mine
        from concurrent.futures import ThreadPoolExecutor
        from hermes_tools import *
        write_file(pathlib.Path("a b.txt"), f"hello {mine.WORD}\n" + "x" * 2_000_000)
        patch("a b.txt", "hello", "bye")
        print(read_file("a b.txt", limit=1)["content"], search_files("bye", file_glob="*.txt")["total_count"])
        print(terminal("wc -l < " + shell_quote("a b.txt"))["output"], json_parse('["a\tb"]'))
        print([each["output"] for each in ThreadPoolExecutor(4).map(web_search, "abcd")])
        divisors = [2, 0, 0]
        print(retry(lambda: 1 / divisors.pop(), delay=0), __name__, repr(sys.stdin.read()), file=sys.stderr)
        print("SERVICE_TOKEN" in os.environ, os.environ["HERMES_SESSION_USER_ID"])
        assert (pathlib.Path(__file__).parent / "mine.py").exists()
    """)
    assert answer.pop("duration_seconds") >= 0
    lines = ["1|bye wörld 1", "1 ['a\\tb']", "['a', 'b', 'c', 'd']", "0.5 __main__ ''", "False ada"]
    assert answer == {"status": "success", "output": "\n".join(lines), "exit_code": 0, "tool_calls_made": 9}


async def test_a_script_gets_many_matches_in_the_shape_of_a_few(bench):
    for name in "ab":
        (bench.workspace / name).write_text("  1: needle\nhay\nneedle\nneedle\n")
    answer = await Scripts(bench).run("""
        from hermes_tools import search_files
        few = [match for at in (0, 3) for match in search_files("needle", limit=3, offset=at)["matches"]]
        print(len(few), few == search_files("needle", context=1)["matches"])
    """)
    assert answer["output"] == "6 True"


async def test_a_failure_shows_the_scripts_own_lines(bench):
    scripts = Scripts(bench)
    answer = await scripts.run("print('before')\nx = 1 / 0")
    assert (answer["status"], answer["exit_code"]) == ("error", 1) and "hermes_tools" not in answer["output"]
    assert (
        answer["output"].startswith("before\n") and "line 2, in <module>\n    x = 1 / 0" in answer["output"]
    )
    assert "SyntaxError" in (await scripts.run("print("))["output"]
    assert (await scripts.run("raise SystemExit(7)"))["exit_code"] == 7


async def test_the_limits_hold_whatever_the_script_sends(bench):
    bench.settings["tool_output"] = ToolOutput(max_bytes=2000)
    (bench.workspace / "note").write_text("x")
    scripts = Scripts(bench)
    answer = await scripts.run("""
        import hermes_tools as t
        print(t._gateway.call("send_message", {})["error"], t.web_extract(["x"])["error"], sep="\\n")
        print(t.terminal("sleep 9", background=True)["error"], t.write_file("big", "x" * 9_000_000)["error"])
        print(sum("content" in t.read_file("note") for _ in range(60)))
        print("filler\\n" * 100_000 + "last")
    """)
    output = answer["output"]
    assert output.count("only these tools") == 2 and "background" in output and "8 MiB.\n50\n" in output
    assert answer["tool_calls_made"] == 50 and "max_tool_calls" in answer["note"]
    assert len(output) < 2100 and output.endswith("last")
    answer = await scripts.run("""
        import os, hermes_tools as t
        os.write(t._gateway._descriptor, b"not JSON\\n")
        t.read_file("note")
    """)
    assert (answer["status"], answer["tool_calls_made"]) == ("error", 0) and "not be read" in answer["note"]


async def test_a_timeout_ends_the_script_its_children_and_its_calls(anywhere):
    scripts = Scripts(anywhere)
    code = """
        import subprocess, hermes_tools
        subprocess.Popen(["sleep", "300"], start_new_session=True)
        print("started")
        hermes_tools.terminal("touch called; sleep 300")
    """
    # On a stalled machine the time may be up before the call is made.
    for timeout in (0.7, 5, 30):
        anywhere.settings["code_execution"] = CodeExecutionSettings(timeout=timeout)
        answer = await scripts.run(code)
        if (anywhere.workspace / "called").exists():
            break
    assert (answer["status"], answer["exit_code"], answer["output"]) == ("timeout", 124, "started")
    await until(lambda: not running(anywhere.workspace), "all of it to end")


async def test_the_wait_for_a_person_does_not_count_towards_the_timeout(bench):
    scripts = Scripts(bench)
    scripts.asking = True
    # On a stalled machine the time may be up before the call is made.
    for timeout in (0.5, 5):
        scripts.barrier = answered = asyncio.Event()
        bench.settings["code_execution"] = CodeExecutionSettings(timeout=timeout)
        script = asyncio.create_task(scripts.run("import hermes_tools; hermes_tools.web_search('x')"))
        await asyncio.wait([script], timeout=timeout + 0.3)
        answered.set()
        if (status := (await script)["status"]) == "success":
            break
    assert status == "success"


def test_a_script_asks_where_a_command_would(bench):
    Scripts(bench)
    concern = bench.review("execute_code", code="print(1)")
    assert concern.action.endswith("\nprint(1)") and "no sandbox" in concern.reason and not concern.grants
    bench.confined = True
    assert bench.review("execute_code", code="print(1)") is None
    bench.settings["approvals"] = Approvals(mode="manual", deny=("git push",))
    assert "manual" in bench.review("execute_code", code="print(1)").reason
    assert bench.review("execute_code", code="import os; os.system('git push')").forbidden


@pytest.mark.real
async def test_a_confined_script_is_denied_what_a_command_is(bench):
    bench.confined = True
    (bench.user / "docs").mkdir()
    answer = await Scripts(bench).run(f"""
        import os
        print(os.path.exists("{bench.home}/.env"))
        open("{bench.user}/docs/new", "w")
    """)
    assert answer["output"].startswith("False\n") and "docs is read-only in the sandbox" in answer["note"]
    assert not (bench.user / "docs/new").exists()
