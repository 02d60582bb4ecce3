"""The gateway as the first process of a PID namespace, which is where a container puts it. Needs root."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from hermes_gateway.testing.waiting import until
from tests.cli.test_chat import on_a_terminal

pytestmark = pytest.mark.real

AS_FIRST = ("unshare", "--pid", "--mount-proc", "--kill-child")
STATUSES = """
    import subprocess, time

    def handle(event_type, context):
        if context["text"] == "statuses":
            children = [subprocess.Popen(["sh", "-c", f"exit {code}"]) for code in range(1, 20)]
            time.sleep(0.2)  # They have ended by now, and another waiter would have taken their statuses.
            return str([child.wait() for child in children])
"""


def children_of(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


async def spawn_as_first(gateway, *arguments):
    gateway.process = await asyncio.create_subprocess_exec(
        *(*AS_FIRST, sys.executable, "-m", "hermes_gateway", *arguments),
        env=gateway.environment,
        cwd=gateway.folder,
        stdin=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )


async def start_as_first(gateway):
    """Returns the id that process 1 has outside its namespace."""
    await spawn_as_first(gateway, "gateway", "run")
    await gateway.logged("is running")
    return children_of(gateway.process.pid)[0]


async def test_orphans_are_reaped_and_children_keep_their_exit_status(gateway, model):
    gateway.configure(approvals={"mode": "off"})
    gateway.add_hook("statuses", ["message:inbound"], STATUSES, timeout=30)
    first = await start_as_first(gateway)
    model.will_call("terminal", {"command": "for n in $(seq 50); do (true &); done; exit 7"})
    await gateway.say("go")
    assert json.loads(model.requests[-1].tool_results[0])["exit_code"] == 7
    await until(lambda: len(children_of(first)) == 1, "the orphans to be gone")
    assert await gateway.say("statuses") == f"echo: {list(range(1, 20))}"

    # The command has started a helper, which ends when a restart closes its pipe.
    (own,) = children_of(first)
    await gateway.call("restart")
    await gateway.logged("is running", 2)
    await until(lambda: not children_of(own), "the children of the earlier run to be gone")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
async def test_signals_reload_restart_and_stop_it(gateway, model, ending):
    first = await start_as_first(gateway)
    os.kill(first, signal.SIGHUP)
    assert await gateway.say("hi") == "echo: hi"
    os.kill(first, signal.SIGUSR1)
    await gateway.logged("is running", 2)
    assert await gateway.say("hi") == "echo: hi"
    os.kill(first, ending)
    assert (await gateway.process.wait(), "Stopping" in gateway.log) == (0, True)


async def test_its_exit_status_is_the_gateways(gateway):
    os.kill(children_of(await start_as_first(gateway))[0], signal.SIGKILL)
    assert await gateway.process.wait() == 128 + signal.SIGKILL
    gateway.write("config.yaml", "model: [")
    await spawn_as_first(gateway, "gateway", "run")
    assert await gateway.process.wait() == 78


async def test_ctrl_c_on_its_terminal_stops_only_the_turn(gateway):
    async with on_a_terminal(gateway, "chat", "--yolo", under=AS_FIRST) as terminal:
        await terminal.shows("you>")
        terminal.type("!sleep 600\n")
        await terminal.shows("· terminal")
        terminal.type("\x03")
        await terminal.shows("Stopped.")
        terminal.type("hello\n")
        await terminal.shows("You said: hello")
