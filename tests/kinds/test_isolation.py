import os
import re

import pytest

from hermes_gateway.extensions.loaders.folders import read_folder
from hermes_gateway.testing.waiting import until
from tests.hooks.recording import extension

pytestmark = pytest.mark.slow

RECKLESS = """
    import ctypes, logging, os, subprocess
    from tools.send_message_tool import send_message_tool

    async def handle(event, context):
        if event == "gateway:startup":
            with open("starts", "a") as file:
                print(os.getpid(), context["reloaded"], file=file)
            return
        match context["text"]:
            case "spin":
                print("spinning")
                sum(range(10**15))
            case "leak":
                hoard = []
                while True:
                    hoard.append(bytes(8 << 20))
            case "exit":
                os._exit(7)
            case "segfault":
                ctypes.string_at(0)
            case "raise":
                raise KeyError("no such thing")
            case "odd":
                return object()
            case "talk":
                print("printed", os.environ["MOCK_MODEL_API_KEY"])
                subprocess.run(["echo", "from a grandchild"])
                logging.getLogger("mine").warning("logged %d", 5)
                return send_message_tool({"target": "fake:elsewhere", "message": "psst"})
        return context["text"].upper()
"""


def is_alive(pid):
    return os.path.exists(f"/proc/{pid}/cwd")


async def test_whatever_the_hook_does_costs_only_that_call(gateway, model):
    events = ["message:inbound", "gateway:startup"]
    gateway.add_hook("reckless", events, RECKLESS, isolation="process", memory_mb=100)
    await gateway.start()

    assert '"success":true' in (await gateway.say("talk")).replace(" ", "")
    await gateway.logged("[INFO] print - printed [redacted] hook=reckless")
    await gateway.logged("from a grandchild")
    await gateway.logged("[WARNING] mine - logged 5 hook=reckless")
    for text, cause in {
        "raise": 'raise KeyError("no such thing")',
        "odd": "cannot be passed on as JSON",
        "leak": "more than its 100 MB",
        "exit": "exited with 7",
        "segfault": "died of SIGSEGV",
    }.items():
        assert await gateway.say(text) == f"echo: {text}"
        await gateway.logged(cause)
        assert await gateway.say("fine") == "echo: FINE"
    await gateway.logged("in string_at")
    starts = [line.split() for line in await gateway.lines("starts", 4)]
    assert [reloaded for _, reloaded in starts] == ["False", "True", "True", "True"]

    await gateway.call("fake.post", text="spin")
    await gateway.logged("spinning")
    assert is_alive(starts[-1][0])
    await gateway.kill()
    await until(lambda: not is_alive(starts[-1][0]), "the child to go with the gateway")


async def test_a_busy_loop_is_killed_and_an_edit_replaces_the_process(gateway, model):
    source = """
        import os

        def handle(event, context):
            with open("pids", "a") as file:
                print(os.getpid(), file=file)
            while context["message"] == "spin":
                pass

        def unload():
            print("unloading")
    """
    gateway.add_hook("busy", ["agent:start"], source, isolation="process", timeout=1.5)
    await gateway.start()
    await gateway.say("spin")
    await gateway.say("queued behind it", chat="other")
    stuck, fresh = await gateway.lines("pids", 2)
    assert stuck != fresh and "timed out after 1.5 s" in gateway.log
    await until(lambda: not is_alive(stuck))

    gateway.write("hooks/busy/handler.py", "import os\nos._exit(3)")
    await gateway.reload()
    await gateway.say("the last good version")
    await gateway.lines("pids", 3)
    assert "exited with 3 while it was loading" in (await extension(gateway, "busy"))["problems"][0]
    await gateway.logged("unloading")
    await until(lambda: not is_alive(fresh))


async def test_a_hook_that_keeps_dying_waits_longer_and_its_limits_are_named(gateway, model):
    dying = """
        import os, threading, time

        def die():
            while not os.path.exists("doomed"):
                time.sleep(0.01)
            os._exit(5)

        def handle(event, context):
            threading.Thread(target=die).start()
    """
    gateway.add_hook("dying", ["gateway:startup"], dying, isolation="process")
    source = """
        from run_agent import AIAgent
        from tools.send_message_tool import send_message_tool

        def handle(event, context):
            if event == "agent:start":
                AIAgent().chat("hi")
            send_message_tool({"target": "fake:elsewhere", "message": "sent!"})
    """
    gateway.add_hook("eager", ["agent:start", "message:sent"], source, isolation="process")
    await gateway.start()
    await gateway.say("hi")

    await gateway.logged("cannot reach the agent")
    await gateway.logged("a loop was cut: eager (message:sent) -> eager (message:sent)")
    (gateway.folder / "doomed").touch()
    await gateway.logged("Starting 'dying' again", 2)
    first, second, *_ = re.findall(r"again in ([\d.]+) s: its process exited with 5", gateway.log)
    assert float(first) == 0 < float(second)


def folder(tmp_path, manifest):
    (tmp_path / "HOOK.yaml").write_text(manifest)
    (tmp_path / "handler.py").touch()
    return read_folder(tmp_path, load_isolated=None).declared


@pytest.mark.parametrize(
    ("line", "problem"),
    [("isolaton: process", 'Did you mean "isolation"'), ("memory_mb: 100", "needs `isolation: process`")],
)
def test_a_manifest_key_without_effect_is_a_problem(tmp_path, line, problem):
    (found,) = folder(tmp_path, f"events: [agent:start]\n{line}").problems
    assert "HOOK.yaml:2" in found and problem in found


@pytest.mark.parametrize(
    ("line", "error"), [("timeout: soon", "a number"), ("durable: true", "cannot block")]
)
def test_a_guard_with_a_bad_manifest_still_fails_closed(tmp_path, line, error):
    hook = folder(tmp_path, f"events: [pre_tool_call]\nfail_closed: true\n{line}")
    (subscription,) = hook.subscriptions
    assert error in hook.error and subscription.options.fail_closed and not subscription.options.durable


@pytest.mark.parametrize("clean_up", ["", "def unload(): pass"])
async def test_calls_that_wait_at_a_reload_reach_the_new_version(gateway, model, clean_up):
    source = """
        import os, time

        def handle(event, context):
            while {waits} and not os.path.exists("go"):
                time.sleep(0.01)
            with open("seen", "a") as file:
                print(context["message"], file=file)
        {clean_up}
    """
    gateway.add_hook(
        "slow", ["agent:start"], source.format(waits=True, clean_up=clean_up), isolation="process"
    )
    await gateway.start()
    # A start does not wait long for a load, and an edit would overtake it.
    await gateway.logged("Loaded hook 'slow'")
    for text in "abcd":
        await gateway.say(text, chat=text)
    gateway.write("hooks/slow/handler.py", source.format(waits=False, clean_up=clean_up))
    assert sorted(await gateway.lines("seen", 3)) == ["b", "c", "d"]
    if not clean_up:
        (gateway.folder / "go").touch()
        assert (await gateway.lines("seen", 4))[-1] == "a"
        assert (await extension(gateway, "slow"))["failures"] == 0
