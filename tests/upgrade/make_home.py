"""Makes home-0.1.0.tar.gz, by running that release between its own mocks and killing it amid its work.

    python tests/upgrade/make_home.py

It needs Git's history and `faketime`. The clock is set to 2020, so that whatever can grow old has done so,
and the tests give the same result on any later day. A new release gets a fixture of its own: this one
stands for what users have on their disks, and is never made again with newer code.
"""

import asyncio
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

COMMIT = "9af5a9f"
FIXTURE = Path(__file__).absolute().with_name("home-0.1.0.tar.gz")
NOT_KEPT = re.compile(r"(^|/)(logs|cache|__pycache__|hermes-gateway\.\w+|.*-shm)$")

LEDGER = """
    import os, select

    def handle(event, context):
        while os.path.exists("hold"):
            select.select([], [], [], 0.05)  # `time.sleep` fails under faketime.
        if context["message"] == "poison":
            raise ValueError("cannot be booked")
        with open("ledger.txt", "a") as file:
            print(context["message"], file=file)
"""
PLUGIN = """
    def register(ctx):
        def count(_):
            ctx.state.set("count", number := (ctx.state.get("count") or 0) + 1)
            return f"Counted {number}."

        ctx.register_command("count", count)
"""


def run_release() -> None:
    with tempfile.TemporaryDirectory() as release:
        source = subprocess.run(
            ["git", "archive", COMMIT], cwd=FIXTURE.parents[2], capture_output=True, check=True
        )
        with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
            archive.extractall(release, filter="data")
        subprocess.run(
            ["faketime", "2020-03-02 09:00:00", sys.executable, __file__, "--inside"],
            env=os.environ | {"PYTHONPATH": release, "FAKETIME_DONT_FAKE_MONOTONIC": "1", "TZ": "UTC"},
            check=True,
        )


async def fill(gateway, model, telegram) -> None:
    from hermes_gateway.testing.waiting import until

    async def use_tool(text, name, **arguments):
        model.will_call(name, arguments)
        model.will_say("Done.")
        return await telegram.ask(text)

    gateway.configure(
        timezone="UTC",
        approvals={"timeout": 3e9},
        retention={"event_days": 36500},
        memory={"owner": [f"telegram:{telegram.owner}"], "timeout": 20},
        unauthorized_dm_behavior="pair",
        plugins={"enabled": ["counter"]},
    )
    gateway.add_hook("ledger", ["agent:start"], LEDGER, durable=True, max_attempts=1)
    gateway.write("plugins/counter/plugin.yaml", "name: counter\n")
    gateway.write("plugins/counter/__init__.py", PLUGIN)
    gateway.write("SOUL.md", "You are a patient librarian.\n")
    gateway.write("scripts/note.sh", 'echo ran >> "$HOME/jobs.txt"\n')
    script = {"script": "note.sh", "no_agent": True}
    jobs = [
        {"id": "finished", "schedule": {"kind": "once", "run_at": "2020-03-02T08:59:00+00:00"}} | script,
        {"id": "future", "schedule": {"kind": "once", "run_at": "2999-01-01T00:00:00+00:00"}} | script,
        {"id": "paused", "schedule": "every 1h", "enabled": False} | script,
    ]
    gateway.write("cron/jobs.json", json.dumps({"jobs": jobs}))
    await gateway.start()
    await gateway.lines("jobs.txt")

    await telegram.ask("The harbour opens at dawn 🌅")
    await telegram.ask("/title Harbour")
    await telegram.ask("poison")
    await telegram.ask("/new")
    await use_tool("I like rye bread", "memory", action="add", target="user", content="Likes rye bread.")
    await use_tool("Archive this", "memory", action="add", target="archive", content="The marmot likes tea.")
    await use_tool("What of the harbour?", "session_search", query="harbour")
    await use_tool("Make a file", "terminal", command="touch first.txt")
    await telegram.say("/approve always")
    await until(lambda: "Done." in telegram.texts()[-2:] and (gateway.workspace / "first.txt").exists())
    await gateway.cli(
        "cron",
        "create",
        "every 1d",
        "Write the daily digest",
        "--name",
        "digest",
        "--deliver",
        "telegram:1001",
    )
    await telegram.say("/count")
    await until(lambda: "Counted 1." in telegram.texts())

    code = re.search(r"\b[A-Z0-9]{8}\b", await telegram.ask("Let me in", user=telegram.stranger))[0]
    assert (await gateway.cli("pairing", "approve", "telegram", code)).code == 0
    assert (await gateway.cli("backup")).code == 0

    # From here on, work is left unfinished.
    telegram.fail_sends("refused", chat=telegram.friend)
    await telegram.say("This reply is refused", user=telegram.friend)
    await gateway.lines("ledger.txt", 6)
    await until(lambda: "parked" in gateway.log.lower())
    (gateway.folder / "hold").touch()
    telegram.fail_sends("down", chat=telegram.friend)
    sends = len(telegram.called("sendMessage"))
    await telegram.say("This reply is not sent yet", user=telegram.friend)
    await until(lambda: len(telegram.called("sendMessage")) > sends)
    model.will_call("terminal", {"command": "mkdir asked"})
    await telegram.say("Make a folder")
    await until(lambda: "mkdir asked" in telegram.texts()[-1])
    await telegram.say("This message waits")
    polls = len(telegram.called("getUpdates"))
    await until(lambda: len(telegram.called("getUpdates")) > polls)
    await gateway.kill()


def pack(home: Path) -> None:
    def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if NOT_KEPT.search(member.name):
            return None
        if member.isfile():
            content = (home / member.name).read_bytes()
            for path in (home.parent, sys.prefix, os.environ["PYTHONPATH"]):
                assert os.fsencode(path) not in content, f"{member.name} names {path}"
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return member

    with tarfile.open(FIXTURE, "w:gz") as archive:
        for path in sorted(home.iterdir()):
            archive.add(path, path.name, filter=neutral)


async def make() -> None:
    import hermes_gateway
    from hermes_gateway.testing.gateway import GatewayProcess
    from hermes_gateway.testing.model import MockModel
    from hermes_gateway.testing.telegram import MockTelegram

    assert hermes_gateway.__version__ == "0.1.0"
    with tempfile.TemporaryDirectory() as folder:
        async with GatewayProcess(Path(folder)) as gateway, MockModel() as model, MockTelegram() as telegram:
            passed_on = re.compile("PYTHONPATH|LD_PRELOAD|FAKETIME.*|TZ")
            gateway.environment |= {
                name: value for name, value in os.environ.items() if passed_on.fullmatch(name)
            }
            gateway.use(model, telegram)
            await fill(gateway, model, telegram)
            assert "hermes-gateway 0.1.0 is running" in gateway.log
            pack(gateway.home)


if __name__ == "__main__":
    if "--inside" in sys.argv:
        asyncio.run(make())
    else:
        run_release()
