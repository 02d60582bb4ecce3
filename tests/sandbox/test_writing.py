"""Where a confined command can write."""

import os
import shutil

import pytest

from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox.mount_table import MountTable

pytestmark = pytest.mark.real


async def can_run(box, line):
    """Whether a line succeeds inside. Where it does not, it is shown to succeed outside."""
    if (await box.inside(line)).code == 0:
        return True
    box.outside(line)
    return False


async def test_only_the_workspace_and_trusted_folders_are_writable(box):
    box.granted += [f"write:{box.plant('code/shop/a').parent}", f"write:{box.plant('todo.txt')}"]
    box.plant("code/other/a")
    paths = ["a", "~/code/shop/b", "~/todo.txt", "~/code/other/a", "~/code/b", "~/b", "~/.hermes/b"]
    assert [path for path in paths if await can_run(box, f"echo >> {path}")] == paths[:3]


async def test_temporary_folders_and_caches_are_the_conversations_own(box):
    shared = box.plant(".cache/pip/wheel", "the person's")
    name = f"made-by-{box.user.parent.name}"
    folders = (
        "/tmp /var/tmp ~/.cache $XDG_CACHE_HOME $npm_config_cache $CARGO_HOME $GOMODCACHE $PIP_CACHE_DIR"
    )
    await box.output(f"set -e; for f in {folders} /dev/shm; do mkdir -p $f; echo > $f/{name}; done")
    await box.output(f"set -e; for f in {folders}; do test -e $f/{name}; done; echo > ~/.cache/pip/wheel")
    assert shared.read_text() == "the person's"
    assert box.outside(f"ls /tmp /var/tmp /dev/shm ~/.cache | grep -c {name}; true") == "0\n"
    box.session_key = "chat-b"
    assert name not in await box.output("ls /tmp ~/.cache; find ~/.hermes")


async def test_the_kernels_settings_and_disks_are_out_of_reach(box):
    found = await box.output(
        "find /proc/sys /proc/sysrq-trigger /sys/kernel -writable -type f; find /dev -type b; true"
    )
    assert [line for line in found.splitlines() if not line.startswith("find:")] == []
    assert await box.output("grep CapEff /proc/self/status") == "CapEff:\t0000000000000000\n"


@pytest.mark.parametrize(
    "line",
    [
        "echo >> ops/hooks/run.sh",
        "rm ops/hooks/run.sh",
        "mv ops/hooks ops/old",
        "mv ops old",
        "echo > tools/bin/ls",
        "echo >> alias.sh",
        "echo >> rc",
        "echo >> linked/handler.py",
        "mkdir -p later/on; echo > later/on/run.sh",
        "mkdir -p later; mv later old",
    ],
)
async def test_protected_places_in_a_writable_folder_are_read_only(box, line):
    workspace = box.workspace
    box.hook_scripts += [script := box.plant(workspace / "ops/hooks/run.sh"), workspace / "later/on/run.sh"]
    box.environment["PATH"] += f":{box.plant(workspace / 'tools/bin/x').parent}"
    os.link(script, workspace / "alias.sh")
    os.link(box.plant(".bashrc"), workspace / "rc")
    (box.home / "hooks").mkdir()
    (box.home / "hooks/audit").symlink_to(box.plant(workspace / "linked/handler.py").parent)
    await box.output("touch ops/hooks/other tools/other")
    assert not (workspace / "later").exists()
    assert not await can_run(box, line)


async def test_a_missing_protected_path_stays_protected_when_another_command_ends(box):
    box.environment["PATH"] += f":{box.workspace}/bin"
    first = await box.start("until [ -e go ]; do sleep 0.01; done")
    second = await box.start("echo ready; until [ -e go2 ]; do sleep 0.01; done; mkdir -p bin; echo > bin/ls")
    await until(second.stdout.text, "the command to start")
    (box.workspace / "go").touch()
    await first.wait(60)
    (box.workspace / "go2").touch()
    assert "Read-only" in (await second.wait(60)).stdout
    assert sorted(os.listdir(box.workspace)) == ["go", "go2"]


async def test_a_workspace_of_the_users_home_gets_no_dotfile(box):
    box.workspace = box.user
    assert not await can_run(box, "echo > .bash_profile")
    assert not await box.can_read(box.home / ".env")


async def test_the_way_to_the_workspace_cannot_be_swapped(box):
    box.workspace = box.plant("code/a/work/x").parent
    box.granted.append(f"write:{box.user}/code")
    assert not await can_run(box, "mv ~/code/a ~/code/b && mv ~/code/b ~/code/a")


async def test_a_folder_that_is_swapped_for_a_link_at_the_last_moment_is_not_mounted(box, monkeypatch):
    folder = box.plant("code/shop/a").parent
    box.granted.append(f"write:{folder}")
    apply = MountTable.apply

    def swap_and_apply(*arguments):
        shutil.rmtree(folder)
        folder.symlink_to(box.home)
        apply(*arguments)

    monkeypatch.setattr(MountTable, "apply", swap_and_apply)
    with pytest.raises(OSError, match="link"):
        await box.start("true")


async def test_a_command_cannot_spoil_the_next_ones_mounts(box):
    await box.inside("cd /tmp; for f in *; do mv $f $f.old; ln -s / $f; done; chmod 0 /tmp $XDG_CACHE_HOME")
    await box.output("touch /tmp/a")


async def test_a_missing_working_folder_is_named(box):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        await box.start("true", box.workspace / "nowhere")
    await box.output("mkdir /tmp/made-inside")
    assert await box.output("pwd", "/tmp/made-inside") == "/tmp/made-inside\n"
