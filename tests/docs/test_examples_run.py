import asyncio
import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.docs.manual import PAGES, ROOT, blocks, spans

pytestmark = pytest.mark.slow

# On a loaded machine the second that the README sleeps may not be enough.
PATIENT_SLEEP = """
sleep() { until grep -q "Loaded hook 'shout'" ~/.hermes/logs/gateway.log; do command sleep 0.05; done; }
"""


def install(gateway, *topics):
    for block in blocks("python", "yaml", pages=[page for page in PAGES if page.stem in topics]):
        if block.file.startswith(("hooks/", "plugins/")):
            gateway.write(block.file, block.text)


async def states(gateway):
    return {
        each["name"]: (each["state"], each["problems"]) for each in (await gateway.status())["extensions"]
    }


async def result_of(gateway, model, tool, **arguments):
    model.will_call(tool, arguments)
    await gateway.say("go")
    return model.requests[-1].tool_results[0]


async def test_the_readmes_first_hook_and_the_slash_commands(gateway):
    (gateway.folder / ".venv").symlink_to(Path(sys.executable).parents[1])
    (first_hook,) = (each for each in blocks("sh", pages=[ROOT / "README.md"]) if "HOOK.yaml" in each.text)
    await gateway.start()
    offered = set(re.findall(r"(?m)^\W*(/[\w-]+)", await gateway.say("/help")))
    assert "/new" in offered
    assert offered - {span.split()[0] for span in spans(ROOT / "docs/reference/chat.md")} == set()
    assert "You said: hello" in await gateway.say("hello")

    shell = await asyncio.create_subprocess_exec(
        *("bash", "-ec", PATIENT_SLEEP + first_hook.text + "hermes hooks check"),
        cwd=gateway.folder,
        env=gateway.environment | {"PATH": os.defpath},
        stdout=asyncio.subprocess.PIPE,
    )
    printed = (await shell.communicate())[0].decode()
    assert (shell.returncode, "YOU SAID: HELLO" in printed) == (0, True)


async def test_the_hooks_and_plugins_of_the_manual_work(gateway, model):
    install(gateway, "plugins", "host-imports", "context", "memory")
    gateway.configure(context={"engine": "halver"}, memory={"provider": "shelf", "timeout": 20})
    await gateway.start()
    loaded = dict.fromkeys(["boot-md", "helper", "timer", "disk", "halver", "shelf"], ("loaded", []))
    assert await states(gateway) == loaded

    assert await gateway.say("/ping") == "pong"
    assert "No force, please." in await result_of(gateway, model, "terminal", command="git push --force")
    assert json.loads(await result_of(gateway, model, "count_words", text="one two")) == {"words": 2}
    await result_of(gateway, model, "search_files", pattern="x")
    await gateway.logged("search_files took ")

    stored = await result_of(gateway, model, "memory", action="add", target="archive", content="the red kite")
    assert "error" not in json.loads(stored)
    assert "the red kite" in await result_of(gateway, model, "memory", action="search", content="kite")
    assert not (gateway.home / "memory.db").exists()

    asked, length = len(model.requests), len(model.requests[-1].messages)
    await gateway.say("/compress")
    assert len(model.requests) == asked, "the built-in engine would have asked for a summary"
    await gateway.say("shorter")
    assert len(model.requests[-1].messages) < length

    await gateway.say("/new")
    await gateway.logged("echo: How full is the disk?")

    install(gateway, "hooks", "testing")
    await gateway.reload()
    assert await gateway.say("hi!") == "ECHO: HI."
    assert not (await gateway.status())["faults"]


async def test_the_shell_hooks_and_manifests_of_the_manual_load(gateway):
    examples = blocks("yaml", pages=[ROOT / "docs/reference/hook-kinds.md"])
    (guard := gateway.folder / "bin/check-path").parent.mkdir()
    guard.write_text("#!/bin/sh\n")
    guard.chmod(0o755)
    for number, example in enumerate(examples):
        if example.file == "HOOK.yaml":
            gateway.write(f"hooks/example{number}/HOOK.yaml", example.text)
            gateway.write(f"hooks/example{number}/handler.py", "def handle(event_type, context): pass")
        elif "outbound" not in (config := yaml.safe_load(example.text))["hooks"]:
            gateway.configure(**config)
    await gateway.start()
    assert list((await states(gateway)).values()) == [("loaded", [])] * 5
    await gateway.say("hello")
    (turn,) = await gateway.lines("turns.jsonl")
    assert json.loads(turn)["hook_event_name"] == "agent:end"
