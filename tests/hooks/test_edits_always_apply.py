"""An edit applies however it reaches the disk, and whether or not the system gives notice of it."""

import json
import os
import shutil
import subprocess

import pytest

from hermes_gateway.testing.waiting import until
from tests.hooks.test_reload import becomes, says

#: Each stands in for a call of the C library, in the gateway's process alone.
BROKEN_INOTIFY = {
    "max_user_watches": "int inotify_add_watch(int fd, char *path, int mask) { errno = ENOSPC; return -1; }",
    "max_user_instances": "int inotify_init1(int flags) { errno = EMFILE; return -1; }",
    "no notice of the change": "int inotify_add_watch(int fd, char *path, int mask) { return 1; }",
}


def overwrite_keeping_size_and_times(path, old, new):
    before = path.stat()
    with path.open("r+") as file:
        file.write(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


async def test_hard_links_swapped_links_and_a_missing_home(gateway):
    handler = gateway.add_hook("live", ["command:whoami"], says("v1")) / "handler.py"
    await gateway.start()
    os.link(handler, other_name := gateway.folder / "other_name.py")
    overwrite_keeping_size_and_times(other_name, "v1", "v2")
    await becomes(gateway, "v2")

    # As Kubernetes and deployment tools do it: the link that is swapped is neither the file nor its target.
    for version in ("v3", "v4"):
        (gateway.folder / version).mkdir()
        (gateway.folder / version / "handler.py").write_text(says(version))
        (gateway.folder / "next").symlink_to(version)
        (gateway.folder / "next").replace(gateway.folder / "current")
        if not handler.is_symlink():
            handler.unlink()
            handler.symlink_to(gateway.folder / "current/handler.py")
        await becomes(gateway, version)

    away = gateway.home.rename(gateway.folder / "away")
    await until(lambda: "is gone. Put it back" in gateway.output)
    away.rename(gateway.home)
    assert await gateway.say("/whoami") == "v4"
    assert "Removed 'live'" not in gateway.output


async def test_a_hook_that_never_stops_writing_hides_no_edit(gateway):
    writes = """
import threading, time
def write():
    while True:
        open(__file__ + ".log", "w").close()
        time.sleep(0.01)
threading.Thread(target=write, daemon=True).start()
"""
    gateway.add_hook("noisy", ["command:whoami"], writes + "def handle(event_type, context): pass")
    await gateway.start()
    gateway.add_hook("live", ["command:whoami"], says("watching"))
    await becomes(gateway, "watching")
    gateway.write("plugins/late/__init__.py", "def register(ctx): pass")
    await gateway.logged("Loaded plugin 'late'")


@pytest.mark.slow
async def test_a_replaced_home_folder_is_followed_and_commands_find_the_gateway_in_it(gateway):
    gateway.add_hook("live", ["command:whoami"], says("v1"))
    await gateway.start()
    copy = shutil.copytree(gateway.home, gateway.folder / "copy", ignore=shutil.ignore_patterns("*.sock"))
    (copy / "hooks/live/handler.py").write_text(says("v2"))
    gateway.home.rename(gateway.folder / "old")
    await until(lambda: "gateway.db was deleted or replaced" in gateway.output)
    assert not gateway.home.exists()
    copy.rename(gateway.home)
    await until(lambda: gateway.output.count("Loaded hook 'live'") == 2)
    gateway.write("hooks/live/handler.py", says("v3"))
    await until(lambda: gateway.output.count("Loaded hook 'live'") == 3)

    assert "gateway.db was deleted or replaced" in (await gateway.cli("gateway", "status")).out
    assert "already running" in (await gateway.cli("gateway", "run")).err
    assert (await gateway.cli("gateway", "restart")).code == 0
    assert await gateway.say("/whoami") == "v3"


@pytest.mark.real
@pytest.mark.parametrize("logged", BROKEN_INOTIFY)
async def test_without_inotify_every_kind_of_edit_applies_and_the_log_says_why(
    gateway, telegram, model, logged
):
    library = gateway.folder / "broken.so"
    source = f"#include <errno.h>\n{BROKEN_INOTIFY[logged]}"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    gateway.environment["LD_PRELOAD"] = str(library)
    handler = gateway.add_hook("live", ["command:whoami"], says("v1")) / "handler.py"
    plugin = gateway.write("plugins/p/__init__.py", "def register(ctx): 'old'")
    skill = gateway.write("skills/s/SKILL.md", "---\nname: s\ndescription: old ways\n---\n")
    job = {"id": "a", "schedule": "2099-01-01T00:00", "prompt": "due", "deliver": "telegram:1001"}
    jobs = gateway.write("cron/jobs.json", json.dumps([job]))
    await gateway.start()

    overwrite_keeping_size_and_times(handler, "v1", "v2")
    await becomes(gateway, "v2")

    overwrite_keeping_size_and_times(plugin, "old", "new")
    await gateway.logged("Loaded plugin 'p'", 2)

    async def lists_the_new_skill():
        await gateway.say("hi")
        return "new ways" in json.dumps(model.requests[-1].body)

    overwrite_keeping_size_and_times(skill, "old", "new")
    await until(lists_the_new_skill)

    overwrite_keeping_size_and_times(jobs, "2099", "2020")
    assert "due" in (await telegram.next_message()).text

    overwrite_keeping_size_and_times(gateway.home / ".env", f",{telegram.friend}", ",9999")
    await gateway.logged("Reloaded the settings")
    await telegram.say("hi", chat=telegram.friend, user=telegram.friend)
    await gateway.logged("Refused a sender")
    assert gateway.log.count(logged) == 1


WRITES_AS_IT_LOADS = """
import pathlib, tempfile, time
folder = pathlib.Path(__file__).parent
print("loaded", file=open(folder / "loads.txt", "a"), flush=True)
tempfile.mkdtemp(dir=folder)
(folder / {name!r}).write_text(f"# {{time.time()}}")
"""


@pytest.mark.slow
async def test_a_hook_that_writes_into_its_folder_as_it_loads_is_not_reloaded_for_ever(gateway):
    folders = {
        name: gateway.add_hook(name[-2:], ["agent:end"], WRITES_AS_IT_LOADS.format(name=name) + says("x"))
        for name in ("notes.md", "state.yaml", "state.py")
    }

    def loads():
        return [len((folder / "loads.txt").read_text().split()) for folder in folders.values()]

    await gateway.start()
    await gateway.logged("rewrites its own source")
    await gateway.reload()
    before = loads()
    for version in ("v1", "v2", "v3"):
        gateway.add_hook("live", ["command:whoami"], says(version))
        await becomes(gateway, version)
    assert loads() == before == [1, 1, before[2]]
    gateway.add_hook("py", ["command:version"], says("mended"))
    await until(lambda: "Loaded hook 'py' for events: ['command:version']" in gateway.log)
