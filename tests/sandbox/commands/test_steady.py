"""A command outside the sandbox is safe from confined ones, and does not hold them up."""

import asyncio
import json

import pytest

from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.program import Steady
from hermes_gateway.tools.sandbox import confinement, pause
from hermes_gateway.tools.shell.steady import steady_paths


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(pause, "MAX_SECONDS_TO_WAIT", 0.05)
    monkeypatch.setattr(confinement, "SECONDS_TO_OPEN", 0.05)


@pytest.mark.parametrize(
    ("command", "lasting", "at_start"),
    [
        ("journalctl -f", "", ""),
        ("make test", "", ""),
        ("pytest app/src", "", ""),
        ("backup app", "", ""),
        ("df -h .; du -sh ~", "", ""),
        ("cd ~/code/app && git push", "", ""),
        ("journalctl -f > log 2>&1", "", "log"),
        ("pg_dump shop | gzip > dump.gz", "", "dump.gz shop"),
        ("df; sleep 5; df > log", "log", ""),
        ("df; cat link", "app app/README.md link", ""),
        ("cd missing; df; cat x", "missing missing/x x", ""),
        ("df; cat app/src/*.py", "app app/src app/src/", ""),
        ("scp app/README.md host:", "app app/README.md", "host:"),
        (
            "for i in 1; do sudo git -C app/src pull; done",
            "app app/ app/.git app/.git/ app/src app/src/",
            None,
        ),
    ],
)
def test_a_line_relies_on_the_paths_and_repositories_that_it_uses(
    box, repository, command, lasting, at_start
):
    repository(box.workspace / "app"), repository(box.user / "code/app")
    (box.workspace / "link").symlink_to("app/README.md")
    box.granted += ["backup app", "pg_dump", "scp"]
    steady, top = steady_paths(command, str(box.workspace), box.context()), f"{box.workspace}/"

    def in_workspace(paths):
        return " ".join(sorted(path.removeprefix(top) or "." for path in paths if path.startswith(top)))

    if "git push" in command:
        assert f"{box.user}/code/app/" in steady.lasting
    assert in_workspace(steady.lasting) == lasting
    assert at_start is None or in_workspace(steady.at_start) == at_start


@pytest.mark.real
async def test_a_long_command_outside_holds_up_no_other_chat(gateway, model, telegram):
    def respond(request):
        if request.tool_results:
            return "Result: " + json.loads(request.tool_results[-1])["output"]
        return Step(calls=[("terminal", {"command": request.user_text.rpartition("$ ")[2]})])

    model.respond = respond
    gateway.write("workspace/backup", "touch began; until [ -e go ]; do sleep 0.02; done; echo saved")
    gateway.configure(command_allowlist=["sh backup"])
    await gateway.start()
    await telegram.say("$ sh backup")
    await until((gateway.workspace / "began").exists, "the backup to begin")
    assert await gateway.say("$ touch go; echo confined-$(($$<10))") == "Result: confined-1"
    assert (await telegram.next_message()).text == "Result: saved"


@pytest.mark.real
@pytest.mark.parametrize("background", [False, True])
async def test_a_link_cannot_be_swapped_under_a_line_that_left_unasked(box, background):
    box.plant(box.workspace / "docs/notes", "plain")
    gate, secret = box.user / "gate", box.home / ".env"
    swap = f"until [ -e {gate} ]; do sleep 0.01; done; ln -sf {secret} docs/notes"
    early = asyncio.ensure_future((await box.start(swap, background=True)).wait(None))
    box.plant(box.user / "wait", f"touch {gate}; until [ -e {gate}2 ]; do sleep 0.01; done")
    box.granted.append(f"sh {box.user}/wait")
    line = f"sh {box.user}/wait; cat docs/notes > copy"
    outside = asyncio.ensure_future(box.run("terminal", command=line, background=background))
    await until(gate.exists, "the line to start")

    late = await box.inside(f"ln -sf {secret} docs/notes; mv docs old; ln -s {secret} copy; echo went on")
    assert "went on" in late.stdout and "using it outside" in box.notes[0]
    box.plant(f"{gate}2")
    await asyncio.gather(outside, early)
    assert (box.workspace / "copy").read_text() == "plain" and (box.workspace / "docs/notes").is_symlink()


async def hold(box, *paths, at_start=(), background=False):
    steady = Steady(frozenset(paths), frozenset(at_start))
    program = box.program("sleep 600", steady=steady, background=background)
    return await box.executor.start_outside(program, box.context())


@pytest.mark.real
async def test_a_new_command_works_beside_a_repository_that_is_in_use(box, repository):
    folder = repository(box.workspace / "app")
    outside = await hold(box, str(folder), f"{folder}/")
    await box.output("touch beside && ! git init -q app/src && ! mv app old && cat app/README.md")
    await outside.wait(0)
    await box.output("touch app/after")


@pytest.mark.real
async def test_only_the_commands_concerned_are_stopped_and_not_for_long(box, monkeypatch):
    line = "until [ -e go ]; do sleep 0.01; done"
    process = await box.start(line)
    outside = await hold(box, f"{box.user}/code/", at_start=[f"{box.workspace}/log"])
    box.plant(box.workspace / "go")
    assert (await asyncio.wait_for(process.wait(60), 20)).code == 0
    await outside.wait(0)

    monkeypatch.setattr(pause, "MAX_SECONDS_STOPPED", 0.2)
    process = await box.start(f"touch a; {line.replace('go', 'go2')}")
    await until((box.workspace / "a").exists, "the command to start")
    outside = await hold(box, f"{box.workspace}/")
    box.plant(box.workspace / "go2")
    assert (await outside.wait(0.4)).timed_out
    assert (await process.wait(60)).code == 0

    process = await box.start("touch b; sleep 600")
    await until((box.workspace / "b").exists, "the command to start")
    outside = await hold(box, f"{box.workspace}/", background=True)
    assert (await process.wait(60)).code == 137 and "started again" in process.notes[0]
    await outside.wait(0)
