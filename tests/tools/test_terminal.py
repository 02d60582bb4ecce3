import asyncio
import os
import sys
import tracemalloc
from pathlib import Path

import pytest

from hermes_gateway.config.settings import ToolOutput
from hermes_gateway.system.child_process import run_child
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.background import BackgroundCommands, BackgroundLimits
from hermes_gateway.tools.base import ToolError

#: A plain child, one in a session of its own whose parent is gone, and one with no environment.
TREE = (
    "sleep 300 & echo $! >> pids; (setsid sleep 300 & echo $! >> pids); "
    "env -i setsid sleep 300 & echo $! >> pids; echo started; wait"
)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def tree_in(folder):
    path = folder / "pids"
    await until(lambda: path.exists() and path.read_text().count("\n") == 3, "the tree to start")
    return path.read_text().split()


async def all_dead(pids):
    await until(lambda: not any(map(alive, pids)), "the tree to die")


async def test_a_command_reports_both_streams_and_its_exit_code(bench):
    before = os.getcwd()
    answer = await bench.run("terminal", command="pwd; echo oops > /dev/stderr; cat; cd /; exit 3")
    assert answer == {"output": f"{bench.workspace}\noops", "exit_code": 3, "error": None}
    assert os.getcwd() == before
    assert (await bench.run("terminal", command="kill -9 $$"))["exit_code"] == 137
    with pytest.raises(ToolError, match="No such file"):
        await bench.run("terminal", command="true", workdir="missing")


async def test_a_command_finds_hermes_and_its_session_but_no_secret(bench):
    output = (await bench.run("terminal", command="env; hermes --version"))["output"]
    assert bench.secret not in output
    for expected in (f"HERMES_HOME={bench.home}", "HERMES_SESSION_USER_ID=ada", "hermes-gateway "):
        assert expected in output


async def test_a_timeout_kills_the_whole_tree(bench):
    # On a stalled machine the time may be up before the tree stands.
    for timeout in (1, 5, 30):
        (bench.workspace / "pids").unlink(missing_ok=True)
        answer = await bench.run("terminal", command=TREE, timeout=timeout)
        if "started" in answer["output"]:
            break
    assert answer["exit_code"] == 124
    await all_dead(await tree_in(bench.workspace))


async def test_cancelling_kills_the_whole_tree(bench):
    task = asyncio.create_task(bench.run("terminal", command=TREE))
    pids = await tree_in(bench.workspace)
    assert all(map(alive, pids))
    task.cancel()
    await all_dead(pids)


async def test_a_tree_dies_with_its_killed_parent_but_a_detached_job_does_not(tmp_path):
    program = f"""
import asyncio, os
from hermes_gateway.system.child_process import run_child
for command in ("sleep 300 & echo $! > detached", {TREE!r}):
    asyncio.run(run_child(["sh", "-c", command], env=os.environ, timeout=None))
"""
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", program, cwd=tmp_path)
    pids = await tree_in(tmp_path)
    parent.kill()
    await parent.wait()
    await all_dead(pids)
    detached = int((tmp_path / "detached").read_text())
    assert alive(detached)
    os.kill(detached, 9)


async def test_a_tree_dies_with_a_parent_that_is_killed_while_starting_it(tmp_path):
    program = f"""
import asyncio, os, subprocess, time
from hermes_gateway.system.child_process import run_child

def start_and_stall(argv, start=subprocess.Popen, **options):
    process = start(argv, **options)
    if argv[0] == "sh":
        time.sleep(300)
    return process

subprocess.Popen = start_and_stall
asyncio.run(run_child(["sh", "-c", {TREE!r}], env=os.environ, timeout=None))
"""
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", program, cwd=tmp_path)
    pids = await tree_in(tmp_path)
    parent.kill()
    await parent.wait()
    await all_dead(pids)


async def test_a_cancellation_waits_for_the_kill_that_a_timeout_began(held_kill):
    running = asyncio.create_task(run_child(["sleep", "300"], env=os.environ, timeout=0))
    await until(held_kill.began.is_set)
    running.cancel()
    ended_early, _ = await asyncio.wait([running], timeout=0.1)
    held_kill.may_end.set()
    await asyncio.wait([running])
    assert not ended_early
    assert running.cancelled()


async def test_a_flood_of_output_keeps_its_ends_in_bounded_memory(bench):
    bench.settings["tool_output"] = ToolOutput(max_bytes=1000)
    await bench.run("terminal", command="true")
    tracemalloc.start()
    answer = await bench.run("terminal", command="echo first; yes | head -c 50000000; echo last")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    output = answer["output"]
    assert output.startswith("first\n") and output.endswith("\nlast") and "bytes left out" in output
    assert len(output) < 1100 and peak < 3_000_000


async def test_a_child_gets_large_input_and_keeps_its_streams_apart():
    finished = await run_child(["sh", "-c", "wc -c; echo no >&2"], env={}, stdin=b"x" * 500_000, timeout=30)
    assert (finished.stdout.strip(), finished.stderr) == ("500000", "no\n")
    assert (await run_child(["true"], env={}, stdin=b"x" * 500_000, timeout=30)).code == 0


async def test_a_background_command_is_seen_and_killed_only_by_its_own_chat(bench):
    job = (await bench.run("terminal", command=TREE, background=True))["session_id"]
    pids = await tree_in(bench.workspace)

    async def has_output():
        return "started" in (await bench.run("process", action="poll", session_id=job))["output"]

    await until(has_output)
    bench.session_key = "chat-b"
    assert await bench.run("process", action="list") == {"processes": []}
    assert (await bench.run("process", action="kill", session_id=job))["status"] == "not_found"
    bench.session_key = "chat-a"
    assert (await bench.run("process", action="kill", session_id=job))["status"] == "killed"
    await all_dead(pids)


async def test_background_commands_notify_are_bounded_and_end_at_shutdown(bench):
    await bench.run("terminal", command="echo built; exit 2", background=True, notify_on_complete=True)
    [notice] = await until(lambda: bench.notices)
    assert "exit code 2" in notice and "built" in notice

    bench.background = BackgroundCommands(BackgroundLimits(running=2))
    pids = [(await bench.run("terminal", command="sleep 300", background=True))["pid"] for _ in range(2)]
    with pytest.raises(ToolError, match="running already"):
        await bench.run("terminal", command="sleep 300", background=True)
    await bench.background.close()
    await all_dead(pids)
