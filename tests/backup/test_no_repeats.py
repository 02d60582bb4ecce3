"""Work that was open at the time of a backup, or fell due after it, is listed and not done again."""

import asyncio
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.cron import overview
from hermes_gateway.cron.jobs_file import read_entries
from hermes_gateway.envelope import Address, Upload
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import cron, events, inbox, outbox, state
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until


def in_seconds(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()


def once(job_id, seconds):
    schedule = {"kind": "once", "run_at": in_seconds(seconds)}
    return {"id": job_id, "schedule": schedule, "script": "count.sh", "no_agent": True}


def standings(home):
    described = overview.describe(load_settings(Home(home)), read_entries(Home(home).jobs))
    return {job["id"]: job for job in described}


RECORD_EVENT_IDS = """
    def handle(event, context):
        print(context["event_id"], context["event_time"], file=open("events.txt", "a"))
"""


async def test_a_lost_home_comes_back_whole_and_nothing_is_done_twice(gateway, model, telegram):
    count = {"command": f"echo ran >> {gateway.folder}/tool.txt"}
    gateway.configure(approvals={"mode": "off"}, memory={"timeout": 20, "owner": ["telegram:1001"]})
    gateway.add_hook("ledger", ["agent:end"], RECORD_EVENT_IDS, durable=True)
    gateway.write("scripts/count.sh", f"echo ran >> {gateway.folder}/job.txt")
    await gateway.start()
    model.will_call("memory", {"action": "add", "target": "archive", "content": "The marmot likes tea."})
    assert "Saved to memory" in await telegram.ask("Note what the marmot likes")
    await telegram.next_message()

    model.will(Step(calls=[("terminal", count)], pause=(backed_up := asyncio.Event())))
    await telegram.say("Count once")
    await model.asked(3)
    gateway.write("cron/jobs.json", json.dumps({"jobs": [once("reminder", 3600)]}))
    archive = (await gateway.cli("backup", "safe")).out.removesuffix("\n")
    backed_up.set()
    await telegram.next_message()
    await gateway.lines("events.txt", 2)

    refused = await gateway.cli("restore", archive, "--force")
    assert (refused.code, "A gateway is running" in refused.err) == (1, True)
    await gateway.kill()
    shutil.rmtree(gateway.home)
    restored = await gateway.cli("restore", archive)
    assert (restored.code, "from telegram:1001: Count once" in restored.out) == (0, True)

    await gateway.start()
    model.will_call("memory", {"action": "search", "target": "archive", "content": "marmot"})
    model.will_say("Tea.")
    assert await telegram.ask("What does it like?") == "Tea."
    assert "likes tea" in model.requests[-1].tool_results[-1]
    assert "Note what the marmot likes" in str(model.requests[-1].messages)
    assert await gateway.lines("tool.txt") == ["ran"]
    assert standings(gateway.home)["reminder"]["state"] == "scheduled"
    events = await until(
        lambda: len(it := set((gateway.folder / "events.txt").read_text().splitlines())) == 3 and it
    )
    assert len({line.split()[0] for line in events}) == 3

    (parked,) = json.loads((await gateway.cli("outbox", "list", "--json")).out)
    assert "when the backup was made" in parked["reason"]
    await gateway.call("outbox.retry", ids=[parked["id"]])
    assert (await telegram.next_message()).text == "echo: Count once"


@pytest.mark.slow
async def test_what_discord_and_the_clock_brought_after_the_backup_is_not_done_again(gateway, model):
    gateway.write("scripts/count.sh", f"echo $0 >> {gateway.folder}/job.txt")
    async with MockDiscord(rate_limits=False) as discord:
        gateway.use(discord)
        await gateway.start()
        await discord.attached()
        await discord.ask("before")
        await gateway.stop()
        gateway.write("cron/jobs.json", json.dumps({"jobs": [once("reminder", -1)]}))
        archive = (await gateway.cli("backup", "safe")).out.strip()
        await gateway.start()
        await discord.ask("after")
        await gateway.lines("job.txt")
        await gateway.stop()

        async with GatewayProcess(gateway.folder / "elsewhere") as other:
            assert "job reminder" in (await other.cli("restore", str(gateway.folder / archive))).out
            await discord.say("before the first start")
            await other.start()
            assert (await discord.next_message()).text == "echo: before the first start"
            await other.stop()

            await discord.say("before a restore in place")
            await other.cli("restore", str(gateway.folder / archive), "--force")
            await other.start()
            assert (await discord.next_message()).text == "echo: before a restore in place"
            assert await discord.ask("last") == "echo: last"
            await other.stop()
    assert len(model.requests) == 5
    assert len(await gateway.lines("job.txt")) == 1


def test_each_kind_of_job_passes_over_the_times_since_the_backup(old):
    hourly = {"prompt": "Report", "schedule": "every 1h", "next_run_at": in_seconds(-9000)}
    jobs = [
        once("past", -60),
        once("future", 3600),
        hourly | {"id": "hourly"},
        hourly | {"id": "twice", "repeat": {"times": 2}},
        hourly | {"id": "five", "repeat": {"times": 5, "completed": 1}},
        hourly | {"id": "paused", "enabled": False},
        hourly | {"id": "asked", "next_run_at": in_seconds(600), "run_requested_at": in_seconds(-5)},
        hourly | {"id": "running", "next_run_at": in_seconds(600)},
    ]
    old.write("cron/jobs.json", json.dumps({"jobs": jobs}))
    with contextlib.closing(connect(old.home / "gateway.db")) as connection:
        transact(connection, [cron.save([cron.Run("running", 1, time.time(), "running", time.time())])])
    archive = old.back_up()
    said = old.restore(archive, "--force")

    listed = {job["id"] for job in jobs if f"job {job['id']}" in said}
    assert listed == {"past", "hourly", "twice", "five", "asked", "running"}
    after = standings(old.home)
    assert {name for name, job in after.items() if job["state"] == "completed"} == {"past", "twice"}
    assert (after["five"]["repeat"]["completed"], after["running"]["last_status"]) == (4, "interrupted")
    assert "Unfinished work: none." in old.restore(old.back_up(), "--force")


def test_an_unsent_reply_is_parked_and_finds_its_file_in_the_new_home(old, new):
    upload = Upload(str(old.write("cache/uploads/abc", "a chart")), "chart.png", True)
    old.write("cache/replies/1.md", "the rest")
    to = Address("telegram", "1001")
    reply, question = (
        outbox.Outgoing(to, "Here", uploads=(upload,)),
        outbox.Outgoing(to, "Run it?", "approval"),
    )
    with contextlib.closing(connect(old.home / "gateway.db")) as connection:
        transact(connection, [outbox.add(outbox.Item(1, reply)), outbox.add(outbox.Item(2, question))])
    assert "reply 1 to telegram:1001: Here" in new.restore(old.back_up())
    with contextlib.closing(connect(new.home / "gateway.db")) as connection:
        assert list(outbox.items(connection)) == []
        (parked,) = outbox.items(connection, parked=True)
    assert Path(parked.body.uploads[0].path) == new.home / "cache/uploads/abc"
    assert (new.home / "cache/uploads/abc").read_text() == "a chart"
    assert (new.home / "cache/replies/1.md").read_text() == "the rest"


def test_an_event_after_a_restore_has_no_id_that_one_after_the_backup_had(old, new):
    def log_event(home):
        with contextlib.closing(connect(home / "gateway.db")) as connection:
            columns = "at, name, session_id, platform, chat_id, user_id, payload"
            transact(
                connection, [(f"INSERT INTO events ({columns}) VALUES (0, '', '', '', '', '', '')", [()])]
            )
            return events.newest_id(connection)

    archive = old.back_up()
    lost = log_event(old.home)
    new.restore(archive)
    first = log_event(new.home)
    new.restore(archive, "--force")
    assert lost < first < log_event(new.home)


def test_a_restore_in_place_remembers_which_messages_came_since(old):
    archive = old.back_up()
    with contextlib.closing(connect(old.home / "gateway.db")) as connection:
        transact(connection, [inbox.mark_seen(key, time.time()) for key in ("feishu:7", "feishu:retry:1")])
    old.restore(archive, "--force")
    with contextlib.closing(connect(old.home / "gateway.db")) as connection:
        assert [inbox.was_seen(connection, key) for key in ("feishu:7", "feishu:retry:1")] == [True, False]


def test_a_folder_of_databases_replaces_only_those_and_rebuilds_a_missing_jobs_file(old, new):
    with contextlib.closing(connect(old.home / "gateway.db")) as connection:
        transact(connection, [state.put(cron.JOBS, "past", once("past", -60))])
    folder = old.write("backups/20270102-093000/gateway.db", (old.home / "gateway.db").read_bytes()).parent
    old.write("cron/jobs.json", json.dumps({"jobs": [once("past", -60), once("made-since", -30)]}))
    before = old.files()
    assert "--force" in old.run("restore", folder).stderr
    old.restore(folder, "--force")
    assert (old.files(), os.listdir(folder)) == (before, ["gateway.db"])
    assert [job["state"] for job in standings(old.home).values()] == ["completed", "completed"]
    assert "rebuilt from the database" in new.restore(folder)
    assert standings(new.home)["past"]["state"] == "completed"


async def test_the_commands_in_processes_of_their_own_refuse_what_they_must(gateway):
    gateway.write("workspace/large", os.urandom(400_000).hex())
    connect(gateway.home / "gateway.db").close()
    full = subprocess.run(
        [sys.executable, "-m", "hermes_gateway", "backup"],
        env=gateway.environment,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
    )
    assert (full.returncode, full.stdout, os.listdir(gateway.home / "backups")) == (1, "", [])
    assert full.stderr.startswith("Error: No backup was written.")

    archive = (await gateway.cli("backup")).out.strip()
    with contextlib.closing(connect(gateway.home / "gateway.db")):
        assert "open. Close it first" in (await gateway.cli("restore", archive, "--force")).err

    gateway.write(".restoring/plan.json", "{}")
    start = await gateway.cli("gateway", "run")
    assert (start.code, "Run the same `hermes restore` again" in start.err) == (78, True)
