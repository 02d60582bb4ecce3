import asyncio
import contextlib
import shutil
import signal
from pathlib import Path

import pytest

from hermes_gateway.testing.waiting import until
from tests.hooks.recording import RECORDER, extension, seen


def says(word):
    return f"def handle(event_type, context):\n    return {{'decision': 'handled', 'message': '{word}'}}\n"


async def becomes(gateway, word):
    async def answers():
        return word in await gateway.say("/whoami")

    await until(answers, f"the hook to answer {word}")


def measure(gateway):
    process = Path(f"/proc/{gateway.process.pid}")
    threads = list((process / "task").iterdir())
    pages = int((process / "statm").read_text().split()[1])
    return len(threads), len(list((process / "fd").iterdir())), pages * 4096


async def test_every_way_of_saving_is_noticed(gateway):
    await gateway.start()
    folder = gateway.add_hook("live", ["command:whoami"], says("v1"))
    handler = folder / "handler.py"
    await becomes(gateway, "v1")

    handler.write_text(says("v2"))
    await becomes(gateway, "v2")

    (folder / ".handler.tmp").write_text(says("v3"))
    (folder / ".handler.tmp").replace(handler)
    await becomes(gateway, "v3")

    handler.rename(folder / "handler.py~")
    handler.write_text("from words import handle")
    (folder / "words.py").write_text(says("v4"))
    await becomes(gateway, "v4")

    elsewhere = gateway.folder / "elsewhere.py"
    elsewhere.write_text(says("v5"))
    (folder / "words.py").unlink()
    (folder / "words.py").symlink_to(elsewhere)
    await becomes(gateway, "v5")
    for word in ("v6", "v7"):
        (gateway.folder / "new").write_text(says(word))
        (gateway.folder / "new").replace(elsewhere)
        await becomes(gateway, word)

    outside = folder.rename(gateway.folder / "outside")
    await becomes(gateway, "role owner")
    (folder.parent / "linked").symlink_to(outside)
    await becomes(gateway, "v7")
    (outside / "handler.py").write_text(says("v8"))
    await becomes(gateway, "v8")

    shutil.rmtree(folder.parent)
    gateway.add_hook("again", ["command:whoami"], says("v9"))
    await becomes(gateway, "v9")
    gateway.write("hooks/again/handler.py", says("v10"))
    await becomes(gateway, "v10")


async def test_a_broken_edit_keeps_the_last_good_version_and_others_are_untouched(gateway):
    gateway.add_hook("live", ["command:whoami"], says("good"))
    gateway.add_hook("other", ["hooks:reloaded"], RECORDER)
    await gateway.start()
    for name, text in [("handler.py", "def handle(:"), ("HOOK.yaml", "events: [")]:
        before = (gateway.home / "hooks/live" / name).read_text()
        gateway.write(f"hooks/live/{name}", text)
        await gateway.reload()
        assert await gateway.say("/whoami") == "good"
        described = await extension(gateway, "live")
        assert described["state"] == "faulty"
        assert f"{name}:" in described["problems"][0]
        gateway.write(f"hooks/live/{name}", before)
        await gateway.reload()
        assert (await extension(gateway, "live"))["state"] == "loaded"

    gateway.write("hooks/other/notes.txt", "data beside a hook is not its source")
    gateway.process.send_signal(signal.SIGHUP)
    assert (await gateway.cli("hooks", "reload")).out == "Nothing changed.\n"
    assert gateway.log.count("Loaded hook 'other'") == 1
    assert (await seen(gateway))[0] == ("hooks:reloaded", {"loaded": [], "removed": [], "failed": ["live"]})


@pytest.mark.parametrize("clean_up", ["", "def unload(): pass"])
async def test_no_event_is_lost_or_doubled_across_swaps(gateway, clean_up):
    def version(number):
        return f"""
import asyncio, os

async def tick():
    try:
        await asyncio.Future()
    finally:
        open("ended.txt", "a").write("{number}\\n")

ticking = asyncio.get_running_loop().create_task(tick())

async def handle(event_type, context):
    await asyncio.sleep(0.003)
    open("got.txt", "a").write(context["message"] + "\\n")
{clean_up}
"""

    gateway.add_hook("swapped", ["agent:start"], version(0))
    await gateway.start()
    for number in range(60):
        await gateway.call("fake.post", text=str(number))
        if number % 10 == 5:
            gateway.write("hooks/swapped/handler.py", version(number))
            await gateway.reload()
    assert await gateway.lines("got.txt", 60) == [str(number) for number in range(60)]
    assert len(await gateway.lines("ended.txt", 6)) >= 6


async def test_startup_hooks_reload_only_if_they_can_unload(gateway, model):
    def source(name, unload):
        note = f"open('story.txt', 'a').write(f'{name} {{what}}\\n')"
        handle = "def handle(event_type, context): note(f'reloaded={context[\"reloaded\"]}')"
        return f"def note(what): {note}\nnote('import')\n{handle}\n" + "def unload(): note('unload')" * unload

    gateway.write("BOOT.md", "check things")
    gateway.add_hook("pinned", ["gateway:startup"], source("pinned", False))
    gateway.add_hook("tidy", ["gateway:startup"], source("old", True))
    await gateway.start()
    before = len(await gateway.lines("story.txt", 4))

    gateway.write("hooks/pinned/handler.py", source("never", False))
    gateway.write("hooks/tidy/handler.py", source("new", True))
    await gateway.reload()
    (gateway.home / "hooks/pinned").rename(gateway.home / "hooks/renamed")
    gateway.write("hooks/tidy/handler.py", "raise OSError")
    await gateway.reload()

    assert (await gateway.lines("story.txt", before + 6))[before:] == [
        *("old unload", "new import", "new reloaded=True"),
        *("new unload", "new import", "new reloaded=True"),
    ]
    assert (await extension(gateway, "pinned"))["state"] == "restart needed"
    assert (await extension(gateway, "tidy"))["state"] == "faulty"
    await gateway.logged("boot-md completed")
    assert len(model.requests) == 1


async def test_a_reload_fails_on_what_the_watcher_has_already_failed_to_load(gateway):
    gateway.add_hook("live", ["command:whoami"], says("good"))
    gateway.add_hook("off", ["command:whoami"], "def handle(:", enabled=False)
    await gateway.start()
    gateway.write("hooks/live/handler.py", "def handle(:")
    gateway.write("plugins/torn/__init__.py", "raise OSError")
    await gateway.logged("Keeping the last good version")
    await gateway.logged("Error loading plugin torn")
    for command in ("gateway", "hooks"):
        done = await gateway.cli(command, "reload")
        assert (done.code, "live, plugin torn" in done.out + done.err) == (1, True)
    enabled = await gateway.cli("plugins", "enable", "torn")
    assert (enabled.code, "does not load" in enabled.err) == (1, True)

    gateway.write("plugins/live/__init__.py", "def register(ctx): pass")
    assert (await gateway.cli("plugins", "enable", "live")).code == 0

    gateway.write("hooks/live/handler.py", says("mended"))
    assert (await gateway.cli("plugins", "disable", "torn")).code == 0
    assert (await gateway.cli("gateway", "reload")).out == "Reloaded.\n"


@pytest.mark.slow
async def test_a_mended_hook_is_no_failure_while_it_is_loading(gateway):
    gateway.add_hook("live", ["command:whoami"], "import nothing_like_it")
    await gateway.start()
    await gateway.logged("nothing_like_it")
    (gateway.folder / "wait").touch()
    waits = "import os, time\nwhile os.path.exists('wait'): time.sleep(0.01)\n"
    gateway.write("hooks/live/handler.py", waits + says("mended"))
    assert (await gateway.cli("gateway", "reload")).code == 0
    (gateway.folder / "wait").unlink()
    await becomes(gateway, "mended")


@pytest.mark.slow
async def test_a_broken_edit_is_a_failure_while_the_old_version_is_loading_again(gateway):
    waits = "import os, time\nwhile os.path.exists('wait'): time.sleep(0.01)\ndef unload(): pass\n"
    gateway.add_hook("live", ["command:whoami"], waits + says("good"))
    await gateway.start()
    (gateway.folder / "wait").touch()
    gateway.write("hooks/live/handler.py", "def handle(:")
    await gateway.logged("Keeping the last good version")
    assert (await gateway.cli("gateway", "reload")).code == 1


async def test_a_hung_import_is_overtaken_by_the_edit_that_mends_it(gateway):
    await gateway.start()
    gateway.add_hook(
        "live", ["command:whoami"], "open('began', 'w').write('\\n')\nimport time; time.sleep(600)"
    )
    await gateway.lines("began")
    assert "You said: hi" in await gateway.say("hi")
    waiting = asyncio.create_task(gateway.say("/whoami"))
    gateway.write("hooks/live/handler.py", says("mended"))
    assert await waiting == "mended"


async def test_a_replaced_version_is_freed_with_what_it_holds(gateway):
    def save(version, more=""):
        code = f"HELD = open('held-{version}', 'w')\n{more}"
        gateway.write("hooks/live/handler.py", f"{code}\n{says(version)}")
        gateway.write("plugins/live/__init__.py", f"{code}\ndef register(ctx): ctx.register_hook('*', id)")

    def held():
        with contextlib.suppress(FileNotFoundError):
            names = [each.readlink().name for each in Path(f"/proc/{gateway.process.pid}/fd").iterdir()]
            return [name for name in names if name.startswith("held-")]

    gateway.add_hook("live", ["command:whoami"], "")
    save("first")
    await gateway.start()
    await until(lambda: held() == ["held-first"] * 2)
    for version, more, stays in (
        ("plain", "", "plain"),
        ("broken", "raise OSError", "plain"),
        ("tidy", "def unload(): pass", "tidy"),
        ("last", "", "last"),
    ):
        save(version, more)
        await gateway.reload()
        await until(lambda stays=stays: held() == [f"held-{stays}"] * 2, f"only {stays} to hold its file")


@pytest.mark.slow
async def test_150_reloads_leave_threads_descriptors_and_memory_flat(gateway):
    # 77 MB if every version stayed, and little for the few that overlap.
    ballast = "import sqlite3\nBALLAST = bytes(range(256)) * 1000\nimport helper\n"

    async def reloads(numbers):
        for number in numbers:
            gateway.write("hooks/live/handler.py", ballast + says(f"v{number}"))
            gateway.write(
                "plugins/live/__init__.py",
                f"{ballast}def register(ctx): ctx.register_hook('post_llm_call', id)  # {number}",
            )
            await gateway.reload()
            assert await gateway.say("/whoami") == f"v{number}"

    gateway.add_hook("live", ["command:whoami"], says("start"))
    for kind in ("hooks", "plugins"):
        gateway.write(f"{kind}/live/helper.py", "")
    await gateway.start()
    await reloads(range(50))
    threads, descriptors, memory = measure(gateway)
    await reloads(range(50, 200))
    await until(lambda: measure(gateway)[0] <= threads + 2 and measure(gateway)[1] <= descriptors + 2)
    assert measure(gateway)[2] < memory + (8 << 20)


async def test_a_hung_hook_is_shown_and_its_mended_version_gets_all_that_waited(gateway):
    hung = "import time\nhandle = lambda *_: time.sleep(600)"
    folder = gateway.add_hook("log", ["agent:start"], hung, timeout=0.1)
    # Through a link, so that the code and its timeout can change in one step.
    folder.symlink_to(folder.rename(gateway.home / "first"))
    await gateway.start()
    await gateway.say("fatal")
    await gateway.logged("it timed out")
    for text in ("a1", "b1", "a2", "b2"):
        await gateway.say(text, chat=text[0])
    assert "has not returned" in (await extension(gateway, "log"))["problems"][0]

    slow = RECORDER.replace("with open", "__import__('time').sleep(0.15)\n        with open")
    gateway.write("next/handler.py", slow)
    gateway.write("next/HOOK.yaml", "name: log\nevents: [agent:start]\n")
    (link := gateway.home / "link").symlink_to(gateway.home / "next")
    link.replace(folder)
    await gateway.reload()

    async def caught_up():
        return not (await extension(gateway, "log"))["backlog"]

    await until(caught_up)
    assert sorted(context["message"] for _, context in await seen(gateway)) == ["a1", "a2", "b1", "b2"]
    assert (await extension(gateway, "log"))["state"] == "loaded"


async def test_starting_does_not_itself_change_the_settings(gateway):
    await gateway.start()
    await gateway.reload()
    await gateway.stop()
    assert "Reloaded the settings" not in gateway.log
