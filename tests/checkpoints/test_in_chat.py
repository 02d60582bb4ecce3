"""/rollback through a real gateway."""

import asyncio
import json
import os
import re
import time

import pytest

from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def project(gateway):
    gateway.configure(approvals={"mode": "off"}, timezone="Asia/Tokyo")
    (gateway.workspace / "src").mkdir()
    (gateway.workspace / "src/a.py").write_text("one\n")
    return gateway.workspace


async def turn(gateway, model, text, command, **who):
    model.will_call("terminal", {"command": command})
    model.will_say("Done.")
    reply = await gateway.say(text, **who)
    assert reply == "Done.", reply


async def test_a_turn_that_removed_a_folder_is_listed_undone_and_redone(gateway, model, project):
    await gateway.start()
    assert "no checkpoints yet" in await gateway.say("/rollback")
    assert not (gateway.home / "rollback").exists()
    await turn(gateway, model, "Tidy up", "rm -r src; echo new > b.txt")
    await turn(gateway, model, "Look around", "ls")
    assert "seen no checkpoint 1" in await gateway.say("/rollback 1")

    listing = await gateway.say("/rollback")
    assert "before `Tidy up`" in listing and "Look around" not in listing
    assert "In the workspace: deleted `src/a.py`; added `b.txt`" in listing
    assert time.strftime("%Y-%m-%d", time.gmtime(time.time() + 9 * 3600 - 5)) in listing
    assert "-one" in await gateway.say("/rollback diff 1")

    # The number stays that of the list, though a later turn has come first.
    await turn(gateway, model, "Go on", "echo c > c.txt")
    reply = await gateway.say("/rollback 1")
    assert [each.name for each in project.iterdir()] == ["src"]
    assert (project / "src/a.py").read_text() == "one\n"
    assert "Restored: `src/a.py`" in reply and "Removed: `b.txt`, `c.txt`" in reply

    for _ in range(2):
        model.will_say("I see.")
        await gateway.say("What now?")
    first, second = (each.user_text for each in model.requests[-2:])
    assert "rolled back" in first and "rolled back" not in second

    await gateway.say(re.search("`(/rollback \\w+)`", reply)[1])
    assert sorted(each.name for each in project.iterdir()) == ["b.txt", "c.txt"]
    await gateway.say('/rollback 1 "src/a.py"')
    assert sorted(each.name for each in project.iterdir()) == ["b.txt", "c.txt", "src"]
    assert "Neither" in await gateway.say("/rollback 1 ../.env")
    assert "no such checkpoint" in await gateway.say("/rollback sideways")
    assert (gateway.home / "rollback").stat().st_mode & 0o777 == 0o700


async def test_a_turn_keeps_its_checkpoint_across_a_kill_and_blocks_a_rollback(
    gateway, model, telegram, project
):
    await gateway.start()
    model.will_call("write_file", {"path": "src/a.py", "content": "two\n"})
    model.will_say("Never finished.", pause=asyncio.Event())
    await telegram.say("Edit it")
    await model.asked(2)
    assert "Edit it" in await telegram.ask("/rollback")
    assert "A turn is running" in await telegram.ask("/rollback 1")
    await gateway.kill()

    model.will_call("write_file", {"path": "src/a.py", "content": "three\n"})
    model.will_say("Done.")
    await gateway.start()
    await until(lambda: "Done." in telegram.texts(), "the reply")
    assert (project / "src/a.py").read_text() == "three\n"
    assert "\n2. " not in await gateway.say("/rollback")
    await gateway.say("/rollback 1")
    assert (project / "src/a.py").read_text() == "one\n"


async def test_what_the_person_changed_stays_unless_they_force_it(gateway, model, project):
    await gateway.start()
    await turn(gateway, model, "Edit", "echo two > src/a.py; touch b")
    await gateway.say("/rollback")
    (project / "src/a.py").write_text("mine\n")
    (project / "notes").touch()
    diff = await gateway.say("/rollback diff 1")
    assert "src/a.py: changed again" in diff and "notes" not in diff
    assert "notes" in await gateway.say("/rollback diff force 1")
    reply = await gateway.say("/rollback 1")
    assert "Removed: `b`\n" in reply and "outside the agent's turns: `src/a.py`" in reply
    assert (project / "src/a.py").read_text() == "mine\n"
    await gateway.say(re.search("`(/rollback force \\w+) PATH`", reply)[1] + " src/a.py")
    assert (project / "src/a.py").read_text() == "one\n" and (project / "notes").exists()


async def test_what_a_background_command_does_later_is_listed_and_needs_force(gateway, model, project):
    await gateway.start()
    os.mkfifo(go := gateway.folder / "go")
    model.will_call("terminal", {"command": f"cat {go}; rm -r src", "background": True})
    model.will_say("Done.")
    await gateway.say("Tidy up")
    await gateway.say("/rollback")
    await asyncio.to_thread(go.write_text, "")
    await until(lambda: not (project / "src").exists(), "the command")
    assert "background command. Since then in the workspace: deleted" in await gateway.say("/rollback")
    await gateway.say(re.search("`(/rollback force \\w+)`", await gateway.say("/rollback 1"))[1])
    assert (project / "src/a.py").exists()


async def test_a_jobs_report_says_that_it_has_no_checkpoint(gateway, model, telegram, project):
    gateway.write("rollback", "not a folder")
    job = {"id": "a", "prompt": "Work.", "schedule": "every 1h", "deliver": f"telegram:{telegram.owner}"}
    gateway.write(
        "cron/jobs.json", json.dumps({"jobs": [job | {"next_run_at": "2020-01-01T00:00:00+00:00"}]})
    )
    model.will_call("write_file", {"path": "a", "content": "a"})
    model.will_say("Worked.")
    await gateway.start()
    report = (await telegram.next_message()).text
    assert "Worked." in report and "has no checkpoint, because not a directory" in report
    assert ".hermes/rollback" in report


async def test_who_sees_what_and_for_how_long(gateway, model, project):
    gateway.configure(
        roles={
            "editor": {"users": ["fake:eve"], "tools": ["file", "terminal"], "commands": ["rollback"]},
            "talker": {"users": ["fake:tom"], "commands": ["rollback"]},
        }
    )
    await gateway.start()
    await turn(gateway, model, "The owner's plan", "touch owners")
    await turn(gateway, model, "Eve's plan", "touch eves", user="eve")
    label = re.findall("`([0-9a-f]{8})`", listing := await gateway.say("/rollback"))[1]
    assert "The owner's plan" in listing and "Eve's plan" not in listing
    assert "plan" not in await gateway.say("/rollback", chat="elsewhere")
    assert "may not" in await gateway.say(f"/rollback {label}", user="tom")
    assert "no such checkpoint" in await gateway.say(f"/rollback {label}", user="eve")
    assert re.findall("before `(.*?)`", await gateway.say("/rollback", user="eve")) == ["Eve's plan"]
    stored = b"".join(each.read_bytes() for each in (gateway.home / "rollback").glob("*/*"))
    assert b"plan" not in stored

    theirs = gateway.write("checkpoints/store/HEAD", "hermes-agent's")
    gateway.configure(checkpoints={"retention_days": 1e-9})
    await gateway.reload()
    await gateway.call("tidy")
    assert list((gateway.home / "rollback").iterdir()) == []
    assert theirs.read_text() == "hermes-agent's"


@pytest.mark.real
async def test_a_confined_command_is_undone_and_cannot_see_the_store(gateway, model, project):
    gateway.configure(approvals={"mode": "smart"})
    await gateway.start()
    (project / "look.sh").write_text(f"ls -R {gateway.home}/rollback {project}")
    await turn(gateway, model, "Tidy up", "rm -r src; sh look.sh")
    seen = model.requests[-1].tool_results[-1]
    assert "look.sh" in seen and ".pack" not in seen and list(gateway.home.glob("rollback/*/*.pack"))
    assert not (project / "src").exists()
    await gateway.say("/rollback")
    await gateway.say("/rollback 1")
    assert (project / "src/a.py").read_text() == "one\n"
