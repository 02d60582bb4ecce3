"""Whole tasks through a real gateway, the real sandbox and real Git."""

import json

import pytest

from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.real

#: Prints 1 in the sandbox, where few processes have come before.
WHERE = "echo $(($$ < 10))"


def coding_task(folder):
    def sh(command):
        return "terminal", {"command": command, "workdir": str(folder)}

    test = "import unittest\nfrom calc import add\nclass T(unittest.TestCase):\n"
    test += "    def test(self): self.assertEqual(add(1, 2), 3)\n"
    return [
        sh("git status --short && git log --oneline | head -3"),
        ("read_file", {"path": f"{folder}/src/calc.py"}),
        ("terminal", {"command": f"cd {folder} && git checkout -b fix-add"}),
        ("write_file", {"path": f"{folder}/src/test_calc.py", "content": test}),
        sh("cd src && ! python3 -m unittest"),
        ("patch", {"path": f"{folder}/src/calc.py", "old_string": "a - b", "new_string": "(a + b)"}),
        sh("cd src && python3 -m unittest 2>&1 | tee ../test.log | grep OK"),
        sh("cat > NOTES.md <<'EOF'\n# Notes\nRun `git push` when $done.\nEOF"),
        sh('for f in src/*.py; do sed -i "1i # $(basename $f)" "$f"; done'),
        sh("mkdir -p build data && cp src/*.py build/ && echo 1 > data/sample && tar czf /tmp/a.tgz build"),
        sh("python3 - <<EOF\nopen('VERSION', 'w').write('2')\nEOF"),
        sh("rm -rf build data test.log; find . -name __pycache__ -type d -exec rm -r {} +"),
        sh("git mv NOTES.md docs.md 2>/dev/null || mv NOTES.md docs.md"),
        sh("git add -A && git commit -q -F - <<EOF\nFix add\nEOF"),
        sh("git stash list; git diff main --stat"),
    ]


@pytest.mark.parametrize(("place", "questions"), [("code/app", 1), (".hermes/workspace/app", 0)])
async def test_a_coding_task_asks_once_in_a_repository_and_never_in_the_workspace(
    gateway, chat, repository, git, place, questions
):
    folder = repository(gateway.folder / place)
    await gateway.start()
    results = await chat.calls(*coding_task(folder))

    assert [each for each in results if each.get("error") or each.get("exit_code") or "note" in each] == []
    assert len(results) == 15 and len(chat.questions) == questions
    assert all(f"change and delete anything in {folder}" in each.text for each in chat.questions)
    assert git(folder, "log", "--format=%s", "fix-add") == "Fix add\nBegin"
    assert git(folder, "status", "--short") == "" and "$done" in (folder / "docs.md").read_text()


async def test_a_push_asks_once_and_always_covers_only_the_known_remote(gateway, chat, repository, git):
    folder = repository(gateway.folder / "code/app")
    for name in ("origin.git", "other.git"):
        git(gateway.folder, "init", "--bare", name)
    git(folder, "remote", "add", "origin", str(gateway.folder / "origin.git"))
    await gateway.start()

    pushed = await chat.run("git push origin main", "/approve always", workdir=str(folder))
    [question] = chat.questions
    assert (
        pushed["exit_code"] == 0 and "all of your rights" in question.text and "origin.git" in question.text
    )
    assert (await chat.run("git push origin main:second", workdir=str(folder)))["exit_code"] == 0
    assert git(gateway.folder / "origin.git", "branch").split() == ["main", "second"]
    assert len(chat.questions) == 1

    aimed = await chat.run(f"git push {gateway.folder}/other.git main", "/deny", workdir=str(folder))
    assert aimed["status"] == "blocked" and git(gateway.folder / "other.git", "branch") == ""


async def test_a_push_at_the_end_of_a_long_line_is_shown_whole(gateway, chat, telegram):
    await gateway.start()
    steps = [f"echo step-{number} >> done" for number in range(400)]
    await chat.run(" &&\n".join((*steps, "git push")), "/deny")
    shown = "".join(telegram.texts())
    assert all(step in shown for step in steps) and "git push" in shown
    assert not (gateway.workspace / "done").exists()


async def test_a_new_project_is_made_after_one_question(gateway, chat):
    (gateway.folder / "code").mkdir()
    await gateway.start()
    made = await chat.run("mkdir ~/code/new && cd ~/code/new && echo x > a")
    assert made["exit_code"] == 0 and (gateway.folder / "code/new/a").exists() and len(chat.questions) == 1


async def test_a_command_leaves_only_with_a_yes_even_across_a_restart(gateway, chat, model, telegram):
    await gateway.start()
    assert (await chat.run(WHERE))["output"] == "1"
    assert (await chat.run(WHERE, "/deny", outside_sandbox=True))["status"] == "blocked"

    model.will_call("terminal", {"command": WHERE, "outside_sandbox": True})
    model.will_say("Finished.")
    await telegram.say("Leave it.")
    assert list((await telegram.next_message()).buttons) == ["Approve", "Deny"]
    await gateway.stop()
    await gateway.start()
    [result] = await chat.until_finished(1, "/approve")
    assert result["output"] == "0"


async def test_standing_approvals_and_host_forms_run_outside_unasked(gateway, chat):
    (gateway.workspace / "where.sh").write_text(WHERE)
    gateway.configure(command_allowlist=["sh where.sh"])
    await gateway.start()
    listing = f"ps -p {gateway.process.pid} | grep -c python"

    assert (await chat.run("sh where.sh"))["output"] == "0"
    assert (await chat.run("touch x; sh where.sh"))["output"] == "1"
    assert await chat.run(listing) == {"output": "1", "exit_code": 0, "error": None}
    looped = await chat.run(f"for i in 1; do {listing}; done; true")
    assert looped["output"] == "0" and "`ps` cannot see the host" in looped["note"]
    assert not chat.questions


async def test_a_job_runs_a_loop_and_its_report_says_how_to_allow_a_failed_write(gateway, model, telegram):
    (gateway.folder / "docs").mkdir()
    gateway.write("scripts/where.sh", f"echo script-$({WHERE})")
    job = {"id": "a", "prompt": "Count.", "schedule": "every 1h", "script": "where.sh"}
    job |= {"deliver": f"telegram:{telegram.owner}", "next_run_at": "2020-01-01T00:00:00+00:00"}
    gateway.write("cron/jobs.json", json.dumps({"jobs": [job]}))
    model.will_call("terminal", {"command": "for i in 1 2 3; do echo $i >> counted; done; touch ~/docs/x"})
    model.will_say("Counted.")
    await gateway.start()

    report = (await telegram.next_message()).text
    assert (gateway.workspace / "counted").read_text().split() == ["1", "2", "3"]
    assert f"hermes approvals allow write:{gateway.folder}/docs" in report
    assert "script-0" in model.requests[0].user_text


async def test_a_failure_on_the_sandbox_is_explained_and_no_other(gateway, chat):
    (gateway.folder / "docs").mkdir()
    (gateway.workspace / "app").mkdir()
    (gateway.workspace / "app/.env").write_text("KEY=1\n")
    (gateway.workspace / "old.log").write_text("Read-only file system\nDevice or resource busy\n")
    await gateway.start()

    def python(source):
        return f'echo ran >> runs; python3 -c "import os, socket; {source}"'

    expected = {
        python(f"open('{gateway.folder}/docs/a', 'w')"): "docs is read-only in the sandbox",
        python(f"open('{gateway.folder}/.bashrc', 'w')"): "read-only. If that is needed",
        python("open('app/.env')"): "hides",
        python("socket.socket(socket.AF_UNIX)"): "no Unix sockets",
        python("os.remove('app/.env')"): "moved or removed",
        python("open('missing')"): "",
        f"kill -0 {gateway.process.pid}": "signals only",
        python("socket.socket(socket.AF_UNIX)") + " 2>&1 | tail -9": "no Unix sockets",
        "cat old.log": "",
        "cat old.log | grep Read; false": "",
        "touch x; chmod -x x; ./x": "",
    }
    results = await chat.calls(*(("terminal", {"command": command}) for command in expected))
    for (command, words), result in zip(expected.items(), results, strict=True):
        assert words in result.get("note", "") and bool(words) == ("note" in result), (command, result)
    assert (gateway.workspace / "runs").read_text().count("ran") == 7 and not chat.questions

    await chat.run("mkdir -p ~/docs")
    assert (await chat.run(next(iter(expected))))["exit_code"] == 0 and len(chat.questions) == 1


async def test_the_sandboxs_notes_reach_the_model_from_the_background_too(gateway, chat, telegram):
    await gateway.start()
    assert "background" in (await chat.run("sleep 300 &"))["note"]
    command = "until [ -e go ]; do sleep 0.02; done; sleep 300 & ps"
    job = await chat.run(command, background=True, notify_on_complete=True)
    (gateway.workspace / "go").touch()
    await telegram.next_message()
    notice = chat.model.requests[-1].user_text
    [polled] = await chat.calls(("process", {"action": "poll", "session_id": job["session_id"]}))
    left_behind, _, hint = polled["note"].partition(" This line ran")
    assert left_behind[:20] and left_behind[:20] in notice and "`ps`" in hint


async def test_destroying_what_no_checkpoint_holds_asks(gateway, chat, repository):
    folder = repository(gateway.workspace / "app")
    for name in ("data/people.csv", "build/a.o", "src/__pycache__/calc.pyc", "src/old.orig"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x\n")
    await gateway.start()

    for command in (
        *("rm -r data", "git clean -xfd", "find . -name '*.csv' -delete", "truncate -s 0 data/*"),
        *("mv README.md data/people.csv", "for d in build data; do rm -rf $d; done", "cd .. && rm -rf app"),
        "find data -type f | xargs rm",
    ):
        await chat.run(command, "/deny", workdir="app")
        assert "for good" in chat.questions.pop().text and (folder / "data/people.csv").read_text() == "x\n"
    await chat.run("git clean -xn; find . -name '*.orig' -delete; rm -rf build src", workdir="app")
    assert not chat.questions and not (folder / "src").exists()
    await chat.run("rm -r data", workdir="app")
    await until(lambda: not (folder / "data").exists())


async def test_migrating_warns_only_of_the_commands_that_a_job_still_cannot_run(gateway):
    gateway.write("BOOT.md", "Run `rm -r old`, `python3 report.py`, `touch ~/docs/a` and `git push`.")
    report = (await gateway.cli("migrate", "--dry-run")).out
    assert "rm -r old" not in report and "report.py" not in report
    assert "`touch ~/docs/a`" in report and "`git push`" in report
