"""The file tools, attachments and confined commands together, in a real gateway."""

import json
import os

import pytest

from hermes_gateway.chat.inbound import attachments
from hermes_gateway.testing.conformance_chat import PICTURE
from hermes_gateway.testing.waiting import until


def files_sent(telegram):
    return [content for each in telegram.shown for content in each.files.values()]


async def test_a_plain_yes_trusts_the_project_for_the_session(gateway, model):
    project = gateway.folder / "code/newproject"
    await gateway.start()
    model.will_call("write_file", {"path": f"{project}/src/a.py", "content": "a"})
    model.will_call("write_file", {"path": f"{project}/README.md", "content": "b"})
    model.will_say("Done.")

    assert f"{project} is not a trusted folder yet" in await gateway.say("go")
    await gateway.say("/approve")

    await until((project / "README.md").exists)


async def test_a_link_that_is_swapped_during_the_question_changes_nothing_else(gateway, model):
    asked, other = gateway.folder / "asked.txt", gateway.folder / ".bashrc"
    (link := gateway.workspace / "link").symlink_to(asked)
    await gateway.start()
    model.will_call("write_file", {"path": "link", "content": "new"})
    model.will_say("Done.")
    assert str(asked) in await gateway.say("go")

    link.unlink()
    link.symlink_to(other)
    await gateway.say("/approve")

    await until(lambda: asked.exists() or other.exists())
    assert not other.exists()


async def test_an_attachment_is_not_saved_through_a_link(gateway, model, telegram):
    (outside := gateway.folder / "documents").mkdir()
    (gateway.workspace / "attachments").symlink_to(outside)
    await gateway.start()
    await telegram.say("read this", files={"notes.txt": b"x"})
    assert "did not arrive" in (await model.asked()).user_text and not os.listdir(outside)


def test_attachments_are_not_pruned_through_a_link(desk):
    os.utime(old := desk.put(desk.code / "0123456789abc-1-notes.txt"), (0, 0))
    (desk.workspace / "attachments").symlink_to(desk.code)
    attachments.prune(desk.context().settings)
    assert old.exists()


@pytest.mark.real
async def test_commands_file_tools_and_replies_share_one_tmp(gateway, model, telegram, tmp_name):
    job = {"id": "daily", "name": "daily", "prompt": "report", "deliver": f"telegram:{telegram.owner}"}
    job["schedule"] = {"kind": "cron", "expr": "0 7 1 1 *"}
    gateway.write("cron/jobs.json", json.dumps({"jobs": [job]}))
    await gateway.start()
    script = f"open('{tmp_name}.png', 'wb').write({PICTURE!r})"
    model.will_call("write_file", {"path": f"{tmp_name}.py", "content": script})
    model.will_call("terminal", {"command": f"python3 {tmp_name}.py"})
    model.will_say(f"MEDIA:{tmp_name}.png")
    await telegram.say("draw")
    assert await until(lambda: files_sent(telegram)) == [PICTURE]

    telegram.shown.clear()
    model.will_call("terminal", {"command": f"printf rain > {tmp_name}.txt"})
    model.will_say(f"MEDIA:{tmp_name}.txt\nMEDIA:{tmp_name}.png")
    await gateway.cli("cron", "run", "daily")
    assert await until(lambda: files_sent(telegram)) == [b"rain"]
    await until(lambda: any(".png: No such file" in each.text for each in telegram.shown))
    assert not os.path.exists(f"{tmp_name}.py")


@pytest.mark.real
async def test_a_command_cannot_move_the_workspace(desk):
    desk.workspace = desk.put(desk.code / "team/work/marker").parent
    desk.granted.append("write:~/code")
    desk.put(desk.workspace / "script", "cd ~/code; touch ran; mv team/work team/away; mv team away")
    await desk.unasked("terminal", command="sh script")
    assert (desk.code / "ran").exists() and (desk.workspace / "marker").exists()


@pytest.mark.real
async def test_a_grant_for_one_file_lets_a_command_write_only_that(desk):
    notes = desk.put(desk.user / "notes.txt")
    desk.granted.append("write:~/notes.txt")
    desk.put(desk.workspace / "script", "echo new >> ~/notes.txt; echo new > ~/other.txt")
    await desk.unasked("terminal", command="sh script")
    assert notes.read_text() == "new\n" and not (desk.user / "other.txt").exists()
