"""The tools and their policy inside a real gateway, driven through the offline model."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from hermes_gateway.testing.waiting import until

SECRET = "plain-looking-4f9d27c1b8"


def call(name, **arguments):
    return f"!{name} {json.dumps(arguments)}"


def locks_held(gateway):
    inodes = {str(path.stat().st_ino) for path in gateway.home.glob("gateway.db*")}
    rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    return {row[5] for row in rows if row[4] == str(gateway.process.pid) and row[5].split(":")[2] in inodes}


async def test_without_the_sandbox_nothing_that_changes_files_runs_before_a_yes(gateway):
    canary = gateway.workspace / "canary"
    canary.mkdir()
    gateway.configure(approvals={"deny": ["git push"]}, terminal={"sandbox": False})
    await gateway.start()

    assert "Filesystem" in await gateway.say("!df -h | sort")
    for command in (
        "rm -r canary",
        r"find . -name canary -exec /bin/rm -r {} \;",
        "echo x | tee ../BOOT.md",
        "bash <(echo rm -r canary)",
    ):
        question = await gateway.say(f"!{command}")
        assert "/approve" in question and command in question
        await gateway.say("/deny")
        assert canary.exists() and not (gateway.home / "BOOT.md").exists()
    assert "approvals.deny" in await gateway.say("!git push")

    assert "/approve" in await gateway.say("!rm -r canary")
    await gateway.say("/approve session")
    await until(lambda: not canary.exists(), "the approved command to run")
    canary.mkdir()
    assert "/approve" not in await gateway.say("!rm -r canary")
    await until(lambda: not canary.exists(), "the remembered command to run")


async def test_a_question_that_nobody_answers_is_a_no(gateway):
    (gateway.workspace / "canary").mkdir()
    gateway.configure(approvals={"timeout": 0.2}, terminal={"sandbox": False})
    await gateway.start()
    assert "/approve" in await gateway.say("!rm -r canary")
    # Messages of one chat are served in order, so this one waits out the question.
    await gateway.say("!echo later > later")
    await until((gateway.workspace / "later").exists, "the next turn")
    await gateway.say("/approve")
    assert (gateway.workspace / "canary").exists()


async def test_secrets_stay_out_of_commands_yet_reach_a_file_unchanged(gateway):
    gateway.set_env(SERVICE_TOKEN=SECRET, SHARED_TOKEN="shared-on-purpose-91ac")
    gateway.configure(terminal={"env_passthrough": ["SHARED_TOKEN"]})
    await gateway.start()

    await gateway.say("!env > seen")
    seen = (gateway.workspace / "seen").read_text()
    assert SECRET not in seen and "SHARED_TOKEN=shared-on-purpose-91ac" in seen
    assert "HERMES_SESSION_PLATFORM=fake" in seen

    await gateway.say(call("write_file", path="handed-over", content=SECRET))
    assert (gateway.workspace / "handed-over").read_text() == SECRET
    shown = await gateway.say(call("read_file", path="handed-over"))
    assert "[redacted]" in shown and SECRET not in shown + gateway.log
    assert "Use patch" in await gateway.say(
        call("write_file", path="handed-over", content="[redacted]\nmore")
    )
    assert (gateway.workspace / "handed-over").read_text() == SECRET


async def test_no_tool_costs_the_database_its_locks(gateway):
    gateway.configure(approvals={"mode": "off"})
    await gateway.start()
    await gateway.say("first-turn")
    held = locks_held(gateway)
    assert held
    (gateway.workspace / "link").symlink_to("../gateway.db-shm")
    for path in ("../gateway.db", "link"):
        assert "never open" in await gateway.say(call("read_file", path=path))
        await gateway.say(call("search_files", pattern="x", path=path))
        await gateway.say(f"!wc -c < {path}")
    assert locks_held(gateway) == held

    with closing(sqlite3.connect(gateway.home / "gateway.db")) as outsider:
        outsider.execute("PRAGMA user_version")
    await gateway.say("last-turn")
    await gateway.kill()
    with closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        dump = "".join(database.iterdump())
    for text in ("first-turn", "last-turn"):
        assert text in dump or text.encode().hex().upper() in dump


async def test_a_background_command_dies_with_a_killed_gateway(gateway):
    gateway.configure(approvals={"mode": "off"})
    await gateway.start()
    await gateway.say(call("terminal", command="echo $$ > ~/pid; sleep 300", background=True))
    [pid] = await gateway.lines("pid")
    assert Path(f"/proc/{pid}/cwd").exists()
    await gateway.kill()
    await until(lambda: not Path(f"/proc/{pid}/cwd").exists(), "the command to die")


async def test_a_chat_uses_a_skill_hears_from_the_background_and_stops_a_command(gateway, model, telegram):
    gateway.write("skills/deploy/SKILL.md", "---\ndescription: Ship the site\n---\nRun the tests first.")
    gateway.set_env(SERVICE_TOKEN=SECRET)
    gateway.configure(command_allowlist=["sh"])
    (gateway.workspace / "build.log").write_text(f"built with {SECRET}\n")
    await gateway.start()

    job = {"command": "sh -c 'until [ -e go ]; do sleep 0.02; done'; cat build.log", "background": True}
    model.will_call_all(
        ("skill_view", {"name": "deploy"}),
        ("terminal", {"command": "hermes hooks list"}),
        ("terminal", job | {"notify_on_complete": True}),
    )
    model.will_say("Started.")
    assert await telegram.ask("deploy") == "Started."
    first, second = [json.dumps((await model.asked(count)).body) for count in (1, 2)]
    assert "deploy: Ship the site" in first and "Run the tests first." not in first
    assert len(first) < 10 << 10
    assert "Run the tests first." in second and "boot-md" in second

    (gateway.workspace / "go").touch()
    await telegram.next_message()
    ending = model.requests[-1].user_text
    assert "exit code 0" in ending and "built with [redacted]" in ending

    model.will_call("terminal", {"command": "sh -c 'echo $$ > ~/pid; sleep 300'"})
    await telegram.say("wait")
    [pid] = await gateway.lines("pid")
    await telegram.say("/stop")
    await until(lambda: not Path(f"/proc/{pid}/cwd").exists(), "the command to die")


async def test_pre_verify_is_told_every_file_that_a_patch_changed(gateway):
    source = """
        import json
        def handle(event, context):
            open("verified.txt", "a").write(json.dumps(context["changed_paths"]) + "\\n")
    """
    gateway.add_hook("verify", ["pre_verify"], source)
    for name in ("updated", "moved", "deleted"):
        (gateway.workspace / name).write_text("old\n")
    await gateway.start()

    patch = (
        "*** Add File: added\n+new\n*** Update File: updated\n-old\n+new\n"
        "*** Move File: moved -> arrived\n*** Delete File: deleted\n"
    )
    await gateway.say(call("patch", mode="patch", patch=patch))
    (line,) = await gateway.lines("verified.txt")
    assert json.loads(line) == ["added", "arrived", "deleted", "moved", "updated"]
