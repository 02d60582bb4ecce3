"""A confined command's processes: what they inherit, how they end, and how they are paused."""

import asyncio
import contextlib
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from hermes_gateway.config.settings import Web
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.program import Steady
from hermes_gateway.tools.sandbox.bubblewrap import Bubblewrap

pytestmark = pytest.mark.real

COUNT = "while :; do echo >> count; sleep 0.005; done"


@pytest.fixture
def sleepers():
    """A line that starts three processes which try to outlast it, and a function that counts them."""
    seconds = f"600.{int.from_bytes(os.urandom(4))}"

    def count():
        found = 0
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                found += path.read_bytes() == f"sleep\0{seconds}\0".encode()
        return found

    return f"sleep {seconds} & (setsid env -i sleep {seconds} &); nohup sleep {seconds} &>/dev/null &", count


@pytest.mark.parametrize(
    ("line", "code"),
    [("exit 3", 3), ("kill -9 $$", 137), ("kill $$", 143), ("kill -INT $$", 130), ("kill 0", 143)],
)
async def test_exit_codes_are_as_outside(box, line, code):
    outside = await box.executor.start(box.program(line)).wait(60)
    assert await box.inside(line) == outside
    assert (outside.code, box.notes) == (code, [])


async def test_nothing_of_the_machine_is_inherited(box):
    names = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "NOTIFY_SOCKET", "HTTPS_PROXY", "ftp_proxy")
    box.environment |= dict.fromkeys(names, "operator") | {"EDITOR": "two\nlines"}
    assert "operator" not in await box.output("env; cat /proc/1/environ")
    assert await box.output('echo "$EDITOR"; echo /proc/[0-9]*') == "two\nlines\n/proc/1 /proc/2\n"
    assert (await box.output("ls /proc/$$/fd; true")).split() == list("012")
    assert {each[:5] for each in (await box.output("readlink /proc/1/fd/*")).split()} == {"pipe:"}


async def test_a_commands_variables_do_not_reach_bubblewrap_itself(box):
    box.environment["LD_DEBUG"] = "files"
    assert "libcap" not in (await (await box.start("true")).wait(60)).stdout
    process = await box.start("echo ready; sleep 600")
    assert b"LD_DEBUG" not in Path(f"/proc/{process.pid}/environ").read_bytes()
    await process.wait(0)


async def test_commands_leave_no_descriptor_open(box):
    async def open_after_a_command():
        await box.output("true")
        return sum(
            not os.readlink(each).startswith(("socket", "net", "user"))
            for each in Path("/proc/self/fd").iterdir()
            if each.exists()
        )

    before = await open_after_a_command()
    for _ in range(10):
        await box.output("true")
    assert await open_after_a_command() < before + 10


async def test_what_a_command_leaves_behind_ends_with_it(box, sleepers):
    line, count = sleepers
    await box.output(line)
    assert count() == 0
    assert "`background`" in box.notes[0]
    await box.output("sleep 600 & kill $!; wait; (true &); cat <(echo)")
    assert box.notes == []


@pytest.mark.parametrize("end", ["timeout", "cancel"])
async def test_an_interrupted_command_leaves_no_process(box, sleepers, end):
    line, count = sleepers
    process = await box.start(f"{line} wait")
    await until(lambda: count() == 3, "the processes")
    if end == "timeout":
        assert (await process.wait(0.01)).timed_out
    else:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.wait(None), 0.01)
    await until(lambda: count() == 0, "their end")


@pytest.mark.parametrize("end", ["/stop", "process kill", "shutdown", "kill -9"])
async def test_a_gateway_leaves_no_process(gateway, telegram, model, sleepers, end):
    line, count = sleepers
    await gateway.start()
    model.will_call("terminal", {"command": f"{line} wait", "background": end != "/stop"})
    model.will_say("Started.")
    await telegram.say("Go")
    await until(lambda: count() == 3, "the processes")
    if end == "/stop":
        await telegram.say("/stop")
    elif end == "process kill":
        await telegram.next_message()
        name = re.search(r"proc_\w+", str((await model.asked(2)).body["messages"][-1]))[0]
        model.will_call("process", {"action": "kill", "session_id": name})
        model.will_say("Killed.")
        await telegram.say("Kill it")
    else:
        await (gateway.stop() if end == "shutdown" else gateway.kill())
    await until(lambda: count() == 0, "their end")


async def test_a_sandbox_that_fails_to_start_runs_nothing(box, monkeypatch):
    monkeypatch.setattr(Bubblewrap, "add_system", lambda self: self.add("--ro-bind", "/no/such/path", "/x"))
    process = await box.start("touch ran")
    assert (await process.wait(60)).code == 126
    assert "did not run" in process.notes[0] and "/no/such/path" in process.notes[0]
    assert not (box.workspace / "ran").exists()


async def counting(box, line=COUNT):
    """Start a confined command that keeps writing, and return the task that waits for it."""
    process = await box.start(line, background=True)
    await until((box.workspace / "count").exists, "the first count")
    return process, asyncio.ensure_future(process.wait(None))


async def goes_on(box):
    size = (box.workspace / "count").stat().st_size
    await until(lambda: (box.workspace / "count").stat().st_size > size + 2, "the count to go on")


async def start_outside(box, line, **options):
    return await box.executor.start_outside(box.program(line, **options), box.context())


async def stop(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("line", [COUNT, f"while :; do kill -CONT -1; done & {COUNT}"])
async def test_confined_commands_keep_still_while_one_runs_outside(box, line):
    _, waiting = await counting(box, line)
    outside = await start_outside(box, "wc -l < count; sleep 0.2; wc -l < count")
    before, after = (await outside.wait(60)).stdout.split()
    assert before == after
    await goes_on(box)
    await stop(waiting)


async def test_they_go_on_however_the_outside_command_ends(box):
    def refuse():
        raise ToolError("It has changed.")

    _, waiting = await counting(box)
    with pytest.raises(ToolError):
        await start_outside(box, "touch ran", check=refuse)
    await goes_on(box)
    with pytest.raises(OSError):
        await start_outside(box, "touch ran", cwd="/no/such/folder")
    await goes_on(box)
    starting = asyncio.ensure_future(start_outside(box, "touch ran"))
    await asyncio.sleep(0)
    await stop(starting)
    await goes_on(box)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for((await start_outside(box, "sleep 600")).wait(None), 0.01)
    await goes_on(box)
    server = await start_outside(box, "sleep 600", background=True, steady=Steady(frozenset()))
    await goes_on(box)
    await server.wait(0)
    await stop(waiting)
    assert not (box.workspace / "ran").exists()


async def test_a_new_confined_command_waits_for_the_last_one_outside(box):
    outside = [await start_outside(box, f"sleep {seconds}; touch {seconds}") for seconds in (0.05, 0.3)]
    waits = [asyncio.ensure_future(each.wait(60)) for each in outside]
    assert await box.output("ls") == "0.05\n0.3\n"
    await asyncio.wait(waits)


async def test_a_pause_does_not_count_towards_the_timeout(box):
    process = await box.start("until [ -e go ]; do sleep 0.01; done")
    waiting = asyncio.ensure_future(process.wait(1))
    await (await start_outside(box, "sleep 1.2; touch go")).wait(60)
    assert (await waiting).code == 0


async def test_a_command_that_would_wake_itself_is_killed(box):
    source = """
import ctypes, signal, struct, time
event = struct.pack("qii48x", 0, signal.SIGCONT, 0)
assert ctypes.CDLL("librt.so.1").timer_create(1, event, ctypes.byref(ctypes.c_void_p())) == 0
open("count", "w")
time.sleep(600)
"""
    process, waiting = await counting(box, shlex.join((sys.executable, "-c", source)))
    await (await start_outside(box, "true")).wait(60)
    assert (await waiting).code == 137
    assert "would not pause" in process.notes[0]


@pytest.fixture
async def slow_person(box):
    """The URL of a server that a command may reach once the person has answered, which takes 1.2 s."""

    async def answer(concern):
        box.plant(box.workspace / "asked")
        await asyncio.sleep(1.2)
        box.plant(box.workspace / "answered")

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")
        writer.close()

    box.settings["web"], box.require_approval = Web(allowed_addresses=("127.0.0.1",)), answer
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"


async def test_waiting_for_an_answer_does_not_count_towards_the_timeout(box, slow_person):
    finished = await (await box.start(f"curl -s {slow_person}")).wait(1)
    assert (finished.code, finished.stdout) == (0, "hi")


async def test_the_result_waits_for_an_open_question(box, slow_person):
    await box.output(f"curl -s {slow_person} & until [ -e asked ]; do sleep 0.01; done")
    assert (box.workspace / "answered").exists()
