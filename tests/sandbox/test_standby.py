"""The sandbox that waits for the next command gives it no more than a new one would."""

import os

import pytest

from hermes_gateway.system.process_tree import read_proc
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox import standby

pytestmark = pytest.mark.real


def read(pid, name):
    """Threads and processes may end between being listed and being read."""
    try:
        return read_proc(pid, name)
    except (FileNotFoundError, ProcessLookupError):
        return b""


def sandboxes():
    tasks = os.listdir("/proc/self/task")
    children = [int(pid) for task in tasks for pid in read("self", f"task/{task}/children").split()]
    return [pid for pid in children if read(pid, "comm") == b"bwrap\n"]


async def waiting_sandbox(box):
    """Return the process id of the sandbox that follows a command, once it has all of its mounts."""

    def is_ready():
        inner = [each for pid in sandboxes() for each in read(pid, f"task/{pid}/children").split()]
        return inner and read(int(inner[0]), "comm") == b"sh\n"

    # The first command makes the conversation's folders.
    await box.output("true")
    await box.output("true")
    await until(is_ready, "a sandbox to wait")
    return sandboxes()[0]


async def test_the_next_command_runs_in_it_and_sees_new_files(box):
    pid = await waiting_sandbox(box)
    box.plant(box.workspace / "notes", "new")
    process = await box.start("cat notes")
    assert (process.pid, (await process.wait(60)).stdout) == (pid, "new")


async def test_a_credential_that_is_replaced_or_added_meanwhile_is_hidden(box):
    path = box.plant(box.workspace / ".env", "old")
    await waiting_sandbox(box)
    box.plant(box.workspace / "draft").rename(path)
    assert not await box.can_read(path)
    await waiting_sandbox(box)
    assert not await box.can_read(box.plant(box.workspace / "app/.env"))


async def test_trust_that_is_revoked_meanwhile_is_gone(box):
    folder = box.plant("docs/notes", "").parent
    box.granted.append(f"write:{folder}")
    await waiting_sandbox(box)
    box.granted.clear()
    assert "Read-only" in (await box.inside(f"touch {folder}/new")).stdout


async def test_it_ends_when_no_command_follows(box, monkeypatch):
    monkeypatch.setattr(standby, "KEPT_SECONDS", 2)
    await waiting_sandbox(box)
    await until(lambda: not sandboxes(), "the sandbox to end")
