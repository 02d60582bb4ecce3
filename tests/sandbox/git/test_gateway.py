"""The guard in a real gateway, which may be killed."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from hermes_gateway.testing.waiting import until
from tests.sandbox.git.conftest import swept

pytestmark = pytest.mark.real

PLANT = "printf '#!/bin/sh\\ntouch ran\\n' > draft; chmod +x draft; mv draft .git/hooks/pre-commit"


def commit(folder):
    identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.org")
    subprocess.run(["git", *identity, "commit", "--allow-empty", "-qm", "a"], cwd=folder, check=True)


async def test_daily_work_asks_nothing_and_the_model_is_told_of_a_disarmed_hook(gateway, model, telegram):
    lines = ("git init -q", "git config user.name Bo", "git remote add origin https://example.org/a", PLANT)
    for line in lines:
        model.will_call("terminal", {"command": line})
    model.will_say("Finished.")
    await gateway.start()
    await telegram.say("Go on.")
    assert (await telegram.next_message()).text == "Finished."

    results = [each["content"] for each in model.requests[-1].messages if each["role"] == "tool"]
    assert ["disarmed" in each for each in results] == [False, False, False, True]
    commit(gateway.workspace)
    assert not (gateway.workspace / "ran").exists()


@pytest.mark.parametrize("whole_service", [False, True])
async def test_a_hook_planted_just_before_a_kill_is_disarmed(gateway, model, telegram, whole_service):
    workspace, hooks = gateway.workspace, gateway.workspace / ".git/hooks"
    line = f"git init -q; until [ -e go ]; do sleep 0.01; done; {PLANT}; sleep 60"
    model.will_call("terminal", {"command": line})
    model.will_say("Finished.")
    await gateway.start()
    await telegram.say("Go on.")
    await until(hooks.exists, "the command to start")
    pid = gateway.process.pid
    # A stopped gateway cannot sweep.
    os.kill(pid, signal.SIGSTOP)
    (workspace / "go").touch()
    await until((hooks / "pre-commit").exists, "the hook")
    if whole_service:
        for child in " ".join(
            each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children")
        ).split():
            if b"git-guard" in Path(f"/proc/{child}/cmdline").read_bytes()[:600]:
                os.kill(int(child), signal.SIGKILL)
    await gateway.kill()
    if whole_service:
        assert (hooks / "pre-commit").exists()
        await gateway.start()
    await swept(gateway)
    commit(workspace)
    assert (hooks / "pre-commit.disarmed~").exists() and not (workspace / "ran").exists()

    if not whole_service:
        subprocess.run(PLANT, shell=True, cwd=workspace, check=True)
        await gateway.start()
        assert (await telegram.next_message()).text.endswith("Finished.")
        commit(workspace)
        assert (workspace / "ran").exists()
