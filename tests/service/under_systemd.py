"""Stories that need a systemd of their own. test_systemd.py runs each in a throw-away HOME."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

from hermes_gateway.service.control.client import ControlError
from hermes_gateway.testing.gateway import Finished, GatewayProcess
from hermes_gateway.testing.waiting import until

HERMES = os.environ["HERMES_UNDER_TEST"]
UNITS = Path.home() / ".config/systemd/user"


@pytest.fixture
async def gateway():
    process = GatewayProcess(Path.home())
    yield process
    print((await run("journalctl", "--no-pager", "-n", "80")).out)


async def run(*command, expect=None, **variables):
    pipe, environment = asyncio.subprocess.PIPE, {"PATH": "/usr/bin:/bin", "HOME": str(Path.home())}
    environment |= {"XDG_RUNTIME_DIR": os.environ["XDG_RUNTIME_DIR"], **variables}
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment, cwd="/"
    )
    out, err = await process.communicate()
    assert expect in (None, process.returncode), (command, out, err)
    return Finished(process.returncode, out.decode(), err.decode())


async def hermes(*arguments, expect=0, **variables):
    return await run(HERMES, *arguments, expect=expect, **variables)


async def systemctl(*arguments, expect=0):
    return await run("systemctl", "--user", *arguments, expect=expect)


async def unit(name, of="hermes-gateway"):
    return (await systemctl("show", "--value", "--property", name, of)).out.strip()


async def unit_shows(name, text):
    async def shows():
        return text in await unit(name)

    await until(shows, f"{name} to hold {text}")


async def journal(*matches):
    async def records():
        found = await run("journalctl", "--user-unit", "hermes-gateway", "--all", "-o", "json", *matches)
        return [json.loads(line) for line in found.out.splitlines()]

    return await until(records, f"a record with {matches}")


async def successor(gateway, pid):
    async def another():
        try:
            status = await gateway.call("status", timeout=1)
        except ControlError:
            return None
        return status["ready"] and status["pid"] != pid and status["pid"]

    return await until(another, "a new gateway", timeout=60)


async def test_everyday_life(gateway, telegram, model):
    tools = Path.home() / 'my "odd" 100% $bin'
    tools.mkdir()
    (tools / "only-here").write_text("#!/bin/sh\necho found-it ${NOTIFY_SOCKET:-alone}\n")
    (tools / "only-here").chmod(0o755)
    gateway.configure(approvals={"mode": "off"})
    gateway.add_hook(
        "audit",
        ["agent:start"],
        """
        import subprocess
        def handle(event, context):
            print("seen by audit")
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            raise ValueError("first line\\n<0>second line")
        """,
    )
    await hermes("gateway", "install", PATH=f"{tools}:/usr/bin:/bin")
    assert (await unit("ActiveState"), await unit("UnitFileState")) == ("active", "enabled")
    verified = await run("systemd-analyze", "--user", "verify", UNITS / "hermes-gateway.service", expect=0)
    assert verified.out + verified.err == ""
    await unit_shows("StatusText", "Healthy on telegram")

    model.will_call("terminal", {"command": "only-here"})
    model.will_say("Done.")
    await telegram.say("Use my program")
    assert (await telegram.next_message()).text == "Done."
    assert "found-it alone" in str((await model.asked(2)).body)

    (error,) = await journal("HOOK=audit", "PRIORITY=3")
    assert error["MESSAGE"].startswith("[hooks] Error in handler for 'agent:start'")
    assert "Traceback" in error["MESSAGE"]
    assert error["MESSAGE"].endswith("<0>second line")
    assert "seen by audit" in (await journal("HOOK=audit", "LOGGER=print"))[0]["MESSAGE"]
    assert "[hooks] Error in handler" in gateway.log

    gateway.configure(agent={"max_turns": 7})
    await systemctl("reload", "hermes-gateway")
    assert "Reloaded the settings" in gateway.log

    first = int(await unit("MainPID"))
    await telegram.say("/restart")
    assert (await telegram.next_message()).text == "Restarting."
    second = await successor(gateway, first)

    model.will_call("terminal", {"command": f"{HERMES} gateway restart"})
    model.will_say("Back in a moment.")
    await telegram.say("Restart yourself")
    assert (await telegram.next_message()).text == "Back in a moment."
    third = await successor(gateway, second)

    model.will_call("terminal", {"command": "echo >> runs; systemctl --user restart hermes-gateway"})
    model.will_say("That was me.")
    await telegram.say("Now through systemd")
    assert (await telegram.next_message()).text == "That was me."
    await successor(gateway, third)
    assert (gateway.workspace / "runs").read_text() == "\n"

    model.will_say("Here.")
    await telegram.say("Still there?")
    assert (await telegram.next_message()).text == "Here."
    assert gateway.log.count("is running") == 4
    members = Path("/sys/fs/cgroup" + await unit("ControlGroup"), "cgroup.procs")
    assert len(members.read_text().split()) > 1
    # Past this limit systemd kills the gateway, and the result is then "timeout".
    await override("TimeoutStopSec=2")
    await hermes("gateway", "stop")
    assert (await unit("ActiveState"), await unit("Result")) == ("inactive", "success")
    assert not members.exists()
    assert "is stopped" in (await hermes("gateway", "status", expect=3)).out

    await hermes("gateway", "uninstall")
    assert not list(UNITS.rglob("hermes-gateway.service"))


async def override(setting):
    (UNITS / "hermes-gateway.service.d").mkdir(exist_ok=True)
    (UNITS / "hermes-gateway.service.d/test.conf").write_text(f"[Service]\n{setting}\n")
    await systemctl("daemon-reload")


async def test_bad_days(gateway):
    gateway.add_hook(
        "freeze",
        ["command:whoami"],
        """
        import gc, pathlib, time, uvloop
        def frozen_here():
            time.sleep(600)
        def handle(event, context):
            if not (once := pathlib.Path.home() / "frozen").exists():
                once.touch()
                gc.unfreeze()
                loop = next(each for each in gc.get_objects() if isinstance(each, uvloop.Loop))
                loop.call_soon_threadsafe(frozen_here)
        """,
    )
    await hermes("gateway", "install", "--no-start")
    await override("WatchdogSec=3")
    await hermes("gateway", "start")
    first = int(await unit("MainPID"))
    os.kill(first, signal.SIGKILL)
    second = await successor(gateway, first)

    await asyncio.sleep(4)  # A loop that runs must outlive the watchdog's period.
    assert await unit("MainPID") == str(second)
    with pytest.raises(ControlError):
        await gateway.say("/whoami")
    await successor(gateway, second)
    assert "in frozen_here" in str(await journal())
    assert "hello" in await gateway.say("hello")

    gateway.write("config.yaml", "agent:\n  max_turns: many\n")
    await systemctl("reload", "hermes-gateway", expect=1)
    await unit_shows("StatusText", "config.yaml:2")
    assert "config.yaml:2" in (await hermes("gateway", "restart", expect=78)).err
    assert await unit("ActiveState") == "active"

    await systemctl("restart", "hermes-gateway", expect=1)
    # A unit that is going to be started again is "activating" instead.
    assert (await unit("ActiveState"), await unit("ExecMainStatus")) == ("failed", "78")
    assert "bad config" in (await hermes("gateway", "status", expect=3)).out
    gateway.write("config.yaml", "")
    await hermes("gateway", "start")


async def test_units_of_others(gateway):
    UNITS.mkdir(parents=True)
    theirs = "[Service]\nExecStart=/bin/sleep 600\n"
    (UNITS / "hermes-gateway.service").write_text(theirs)
    await systemctl("start", "hermes-gateway")
    for command in ("install", "uninstall"):
        assert "--force" in (await hermes("gateway", command, expect=1)).err
    assert (UNITS / "hermes-gateway.service").read_text() == theirs

    await hermes("gateway", "install", "--force")
    assert [path.read_text() for path in UNITS.glob("*.bak")] == [theirs]
    pid = await unit("MainPID")
    assert pid == str((await gateway.status())["pid"])
    await hermes("gateway", "install")
    assert await unit("MainPID") == pid

    await hermes("--profile", "work", "gateway", "install")
    status = json.loads((await hermes("-p", "work", "gateway", "status", "--json")).out)
    assert await unit("MainPID", of="hermes-gateway-work") == str(status["pid"]) != pid

    report = await hermes("doctor", "--offline", PATH=f"/usr/bin:/bin:{gateway.workspace}")
    assert f"does not find programs in {gateway.workspace}." in report.out

    await hermes("gateway", "stop")
    await gateway.start()
    assert "outside the service" in (await hermes("gateway", "start", expect=1)).err
    await hermes("gateway", "stop")
    assert await gateway.process.wait() == 0


async def test_a_fresh_installation(gateway, telegram, model):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    gateway.write("BOOT.md", "Check the disk.")
    model.will_say("The disk is fine.")
    model.will_say("Hello.")
    await hermes("gateway", "install")
    assert str(Path(HERMES).parent) in await unit("ExecStart")
    assert "The disk is fine." in (await telegram.next_message()).text
    await telegram.say("Hi")
    assert (await telegram.next_message()).text == "Hello."
    await hermes("gateway", "uninstall")
