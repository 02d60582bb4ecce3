"""The person works in a repository from their own shell while a confined server runs there."""

import subprocess

import pytest

from hermes_gateway.testing.waiting import until
from hermes_gateway.tools.sandbox.git.activity import activity_at_rest
from hermes_gateway.tools.sandbox.git.sweeper import Sweeper
from tests.sandbox.git.conftest import swept

pytestmark = pytest.mark.real

SERVER = "touch up; while :; do sleep 0.01; done"
HOOK = "printf '#!/bin/sh\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"
DAILY_WORK = (
    "set -e; git commit -q --allow-empty -m b; git remote add fork ~/remote.git; git push -qu fork HEAD:b;"
    "git config alias.st status; git config commit.gpgsign true; git config pull.rebase true;"
    "mkdir -p .husky; touch .husky/pre-push; git config core.hooksPath .husky"
)


@pytest.mark.parametrize("whose", ["the person's", "the sandbox's", "a linked worktree"])
async def test_their_remotes_settings_and_hooks_stay(box, repo, whose):
    folder = repo
    if whose == "the sandbox's":
        await box.output("git init -q new")
        folder = box.workspace / "new"
    elif whose == "a linked worktree":
        box.outside("git worktree add -q ../linked", repo)
        box.granted[:] = [f"write:{(folder := repo.parent / 'linked')}"]
    attempt = f"touch {repo if 'linked' in whose else folder}/.git/x"
    process = await box.start(f"{attempt} || {{ {SERVER}; }}", folder, background=True)
    await until((folder / "up").exists, "the server to start")
    box.outside(DAILY_WORK, folder)
    box.outside(HOOK, repo if whose == "a linked worktree" else folder)
    await box.output("true", folder)
    await process.wait(0)
    assert process.notes == box.notices == [] and not list(box.user.rglob("*.disarmed~"))


async def test_a_submodule_that_they_add_is_theirs(box, repo):
    process = await box.start(SERVER, repo, background=True)
    await until((repo / "up").exists, "the server to start")
    box.outside("git -c protocol.file.allow=always submodule -q add ~/remote.git sub", repo)
    await process.wait(0)
    assert process.notes == []
    assert (await box.inside("git -C sub remote set-url origin /elsewhere", repo)).code


async def test_a_server_can_write_in_a_worktree_inside_a_bare_repository(box, repo):
    box.outside("git clone -q --bare ~/remote.git app.git; git -C app.git worktree add -q main")
    process = await box.start("touch built", box.workspace / "app.git/main", background=True)
    assert (await process.wait(30)).code == 0


async def test_a_background_command_commits_only_if_its_line_calls_git(box, repo):
    (repo / "release").write_text("git status -s && git commit -q --allow-empty -m b")
    process = await box.start("sh release", repo, background=True)
    assert (await process.wait(30)).code and "own line calls `git`" in process.notes[0]
    process = await box.start("git status && sh release", repo, background=True)
    assert (await process.wait(30)).code == 0


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_their_work_stays_across_a_restart(gateway, model, end):
    def shell(line):
        environment = {"HOME": str(gateway.folder), "PATH": "/usr/bin:/bin"}
        subprocess.run(line, shell=True, cwd=gateway.workspace, env=environment, check=True)

    gateway.workspace.mkdir(exist_ok=True)
    shell("git init -q")
    model.will_call("terminal", {"command": SERVER, "background": True})
    model.will_say("Started.")
    await gateway.start()
    await gateway.say("Start the server.")
    await until((gateway.workspace / "up").exists, "the server to start")
    shell("git remote add origin ~/remote.git")
    await getattr(gateway, end)()
    shell(f"git config alias.st status; {HOOK}")
    await gateway.start()
    await swept(gateway)
    assert not list(gateway.workspace.rglob("*.disarmed~"))


@pytest.mark.parametrize("own_step", ["", "echo exec planted >> .git/rebase-merge/git-rebase-todo; "])
async def test_a_waiting_command_is_blamed_only_beside_its_own_rebase_step(box, repo, monkeypatch, own_step):
    # Their rebase has stopped with an `exec` step to come, which is a finding that a running Git could own.
    box.outside("! git rebase -q --root -x false -x true && grep exec .git/rebase-merge/*-todo", repo)
    at_rest, sweep = [], Sweeper._sweep

    def sweep_and_note(self, run, **options):
        was_waiting = (repo / "up").exists() and run.pid and activity_at_rest(run.pid)
        done = sweep(self, run, **options)
        at_rest.append(was_waiting and was_waiting == activity_at_rest(run.pid))
        return done

    monkeypatch.setattr(Sweeper, "_sweep", sweep_and_note)
    process = await box.start(f"{own_step}mkfifo go; : > up; read < go", repo)
    await until(lambda: any(at_rest), "a sweep that finds the command waiting")
    box.outside(f"git init -q new; cd new; {HOOK}")
    at_rest.clear()
    await until(lambda: len(at_rest) > 1, "a whole sweep after that")
    box.outside("echo > go", repo)
    assert (await process.wait(30)).code == 0
    steps = (repo / ".git/rebase-merge/git-rebase-todo").read_text()
    assert "exec true" in steps and "planted" not in steps
    assert (box.workspace / "new/.git/hooks/pre-commit").exists() == (not process.notes) == (not own_step)
