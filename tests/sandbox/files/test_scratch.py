"""The sandbox's own /tmp, as the file tools see it, and its bounds."""

import os
import tempfile
import time
from pathlib import Path

import pytest

from hermes_gateway.service import scratch_pruning
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.sandbox.scratch import scratch_for


def own(desk, name):
    return Path(scratch_for(desk.context()).tmp + name.removeprefix("/tmp"))


async def test_tmp_is_the_conversations_own_and_keeps_its_name(desk, tmp_name):
    path = f"{tmp_name}/x.py"
    await desk.unasked("write_file", path=path, content="one\n")
    answers = [
        await desk.unasked("patch", path=path, old_string="one", new_string="two"),
        await desk.unasked("search_files", path="/tmp", pattern="two"),
        await desk.unasked("search_files", path=tmp_name, pattern="*.py", target="files"),
    ]
    with pytest.raises(ToolError, match=f"^{tmp_name} is a folder"):
        await desk.unasked("read_file", path=tmp_name)
    assert all(path in str(answer) and "sandbox" not in str(answer) for answer in answers)
    assert own(desk, path).read_text() == "two\n" and not os.path.exists(tmp_name)

    desk.session_key += "#background:1f"
    assert (await desk.unasked("read_file", path=path))["content"] == "1|two"


async def test_another_conversation_sees_nothing_of_it(desk, tmp_name):
    await desk.unasked("write_file", path=tmp_name, content="private")
    real, desk.session_key = own(desk, tmp_name), "chat-b"

    with pytest.raises(ToolError, match=f"^{tmp_name}: No such file"):
        await desk.unasked("read_file", path=tmp_name)
    assert desk.review("read_file", path=str(real))
    assert desk.review("search_files", path=str(real.parent), pattern="*", target="files")
    assert not (await desk.unasked("search_files", path="~", pattern=real.name, target="files"))["files"]


async def test_the_machines_tmp_is_read_by_the_rule_and_written_with_a_question(desk):
    with tempfile.TemporaryDirectory(dir="/tmp") as project, tempfile.NamedTemporaryFile(dir="/tmp") as loose:
        notes, key = desk.put(Path(project, "notes"), "machine"), desk.put(Path(project, "id_rsa"))
        assert (await desk.unasked("read_file", path=str(notes)))["content"] == "1|machine"
        assert desk.review("read_file", path=str(key))
        desk.granted += desk.grants_for(notes)
        desk.put(own(desk, str(notes)), "hidden by the mount")
        await desk.unasked("write_file", path=str(notes), content="edited")
        assert (notes.read_text(), desk.granted) == ("edited", [f"write:{project}"])

        assert desk.review("patch", path=loose.name, old_string="a", new_string="b")
        assert "unchanged" in (await desk.unasked("write_file", path=loose.name, content="own"))["note"]
        assert loose.read() == b""


async def test_an_old_grant_does_not_hide_what_a_command_wrote(desk, tmp_name):
    desk.granted.append(f"write:{tmp_name}")
    desk.put(own(desk, tmp_name), "chart")
    assert (await desk.unasked("read_file", path=tmp_name))["content"] == "1|chart"


def test_without_the_sandbox_tmp_is_the_machines(desk, tmp_name):
    desk.confined = False
    assert desk.grants_for(tmp_name) == (f"write:{tmp_name}",)


async def test_a_link_means_what_it_means_in_the_sandbox(desk, tmp_name):
    desk.put(own(desk, f"{tmp_name}/real"), "own")
    links = {"absolute": f"{tmp_name}/real", "up": f"../..{desk.home}/.env", "rc": f"{desk.user}/.bashrc"}
    links["key"] = desk.put(desk.code / "id_rsa", "hidden")
    # Out here, this one would lead to the folder of all conversations.
    for name, target in (links | {"all": "../../.."}).items():
        own(desk, f"{tmp_name}/{name}").symlink_to(target)
    (desk.workspace / "link").symlink_to(f"{tmp_name}/absolute")
    own(desk, f"{tmp_name}/hard").hardlink_to(desk.home / ".env")

    assert (await desk.unasked("read_file", path="link"))["content"] == "1|own"
    assert desk.review("read_file", path=f"{tmp_name}/up").grants == (f"read:{desk.home}/.env",)
    assert desk.review("read_file", path=f"{tmp_name}/hard")
    assert desk.grants_for(f"{tmp_name}/rc") == (f"write:{desk.user}/.bashrc",)
    assert desk.grants_for(f"{tmp_name}/all/x") == ("write:/x",)
    assert (await desk.unasked("search_files", path=tmp_name, pattern="."))["total_count"] == 1


def test_old_entries_go_whole_and_no_link_is_followed(desk):
    context, kept = desk.context(), desk.put(desk.code / "kept")
    scratch, home = scratch_for(context), context.settings.home
    locked = desk.put(Path(scratch.cache, "go/mod/file")).parent
    (locked / "link").symlink_to(desk.code)
    Path(scratch.tmp, "link").symlink_to(desk.code)
    os.utime(unpacked := desk.put(Path(scratch.tmp, "unpacked")), (0, 0))
    locked.chmod(0)

    scratch_pruning.prune(home)
    assert unpacked.exists() and locked.exists()
    scratch_pruning.prune(home, now=time.time() + scratch_pruning.MAX_AGE + 60)
    assert os.listdir(scratch.tmp) == os.listdir(scratch.cache) == [] and kept.exists()
    scratch_pruning.prune(home, now=time.time() + scratch_pruning.MAX_IDLE + 60)
    assert os.listdir(desk.home / "cache/sandbox") == []


def test_caches_make_room_first_and_work_in_progress_stays(desk):
    scratch, home = scratch_for(desk.context()), desk.context().settings.home
    made = [Path(scratch.tmp, "video"), Path(scratch.cache, "wheels")]
    for path in made:
        path.write_bytes(os.urandom(100_000))

    def left_after(seconds, max_bytes):
        scratch_pruning.prune(home, time.time() + seconds, max_bytes)
        return [path.name for path in made if path.exists()]

    assert left_after(7200, 300_000) == ["video", "wheels"]
    assert left_after(7200, 150_000) == ["video"]
    assert left_after(0, 1) == ["video"]
    assert left_after(7200, 1) == []
