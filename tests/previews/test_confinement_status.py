"""`status`, `doctor` and `setup` say whether commands are confined."""

import asyncio
import json
import sys
from pathlib import Path

import pytest


async def confinement(gateway):
    status = await gateway.cli("gateway", "status", "--json")
    assert status.code == 0
    return json.loads(status.out)["confinement"]


async def findings(gateway):
    doctor = await gateway.cli("doctor", "--offline", "--json")
    assert doctor.code == 0, doctor.out
    return {each["area"]: f"{each['level']}: {each['text']}" for each in json.loads(doctor.out)}


async def test_what_is_switched_off_or_missing_is_a_warning_with_its_cure(gateway, model):
    gateway.home.chmod(0o700)
    gateway.configure(terminal={"sandbox": False})
    gateway.environment["PATH"] = str(Path(sys.executable).parent)
    found = await findings(gateway)
    assert found["sandbox"].startswith("warning: Confinement is off: `terminal.sandbox` is false. Remove")
    assert found["checkpoints"].startswith("warning: Git is not on PATH")
    assert "`terminal.sandbox` is false. Remove" in (await gateway.cli("setup", "--platform", "none")).out

    gateway.configure(terminal={"sandbox": True}, approvals={"mode": "off"})
    await gateway.start()
    assert "confinement off: `approvals.mode` is off" in (await gateway.cli("gateway", "status")).out


@pytest.mark.real
async def test_it_is_on_until_yolo_and_costs_nothing_until_asked(gateway, model):
    gateway.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    await gateway.start()
    await gateway.say("hello")
    assert "sandbox.probe" not in gateway.output
    assert await confinement(gateway) == {"on": True, "reason": "", "cure": ""}
    assert "sandbox.probe" in gateway.output

    await gateway.say("/yolo")
    found = await confinement(gateway)
    assert found["on"] is False and "/yolo is on in 1 of" in found["reason"]
    await gateway.say("/yolo")
    gateway.configure(approvals={"cron_mode": "approve"})
    await gateway.reload()
    found = await confinement(gateway)
    assert found["on"] and "except in jobs" in found["reason"]


@pytest.mark.real
async def test_the_limits_of_the_running_gateway_count(gateway, model, monkeypatch):
    gateway.home.chmod(0o700)
    assert (await findings(gateway))["sandbox"].startswith("ok: Confinement is on.")

    # As under a unit with RestrictNamespaces, only the gateway cannot make a user namespace.
    start = asyncio.create_subprocess_exec
    restricted = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns")
    with monkeypatch.context() as patch:
        patch.setattr(
            asyncio, "create_subprocess_exec", lambda *argv, **how: start(*restricted, *argv, **how)
        )
        await gateway.start()
    found = await confinement(gateway)
    assert found["on"] is False and found["cure"]
    assert (await findings(gateway))["sandbox"].startswith(f"warning: Confinement is off: {found['reason']}")

    assert "not confined" not in gateway.log
    for _ in range(2):
        model.will_call("terminal", {"command": "date"})
        await gateway.say("go on")
    assert gateway.log.count("not confined") == 1
