import json
import os
import signal
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from aiohttp import web

from hermes_gateway.config.paths import Home
from hermes_gateway.cron import editing
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import cron
from hermes_gateway.store.schema import connect
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until

pytestmark = pytest.mark.slow


def ago(seconds):
    return datetime.fromtimestamp(time.time() - seconds, UTC).isoformat()


def due(job_id, **fields):
    """A daily job that is overdue by a minute."""
    return {"id": job_id, "name": job_id, "schedule": "every 1d", "next_run_at": ago(60)} | fields


def write_jobs(gateway, *jobs):
    return gateway.write("cron/jobs.json", json.dumps({"jobs": jobs}))


def runs(gateway, job_id):
    connection = connect(gateway.home / "gateway.db")
    try:
        return cron.history(connection, job_id, 1000)[::-1]
    finally:
        connection.close()


async def ended(gateway, job_id, count=1):
    def found():
        over = [run for run in runs(gateway, job_id) if run.ended_at]
        return over[count - 1] if len(over) >= count else None

    return await until(found, f"run {count} of {job_id}")


def act(gateway, action, job_id):
    editing.apply_action(load_settings(Home(gateway.home)), action, job_id)


async def use_tool(gateway, model, user="owner", answer="", **arguments):
    """The result of one call, and what the chat was first shown."""
    model.will_call("cronjob", arguments)
    model.will_say("Done.")
    shown = await gateway.say("please", user=user)
    if answer:
        await gateway.say(answer, user=user)
        await until(lambda: model.requests[-1].tool_results)
    return json.loads(model.requests[-1].tool_results[0]), shown


async def test_a_reminder_arrives_once_and_a_reply_to_it_is_understood(gateway, telegram, model):
    await gateway.start()

    def respond(seen):
        if seen.user_text == "remind me":
            reminder = {"action": "create", "schedule": "1s", "prompt": "Remind me of tea."}
            return "Will do." if seen.tool_results else Step(calls=[("cronjob", reminder)])
        if seen.user_text.endswith("Remind me of tea."):
            look = Step(calls=[("terminal", {"command": "date"})], reasoning="I should look at the clock.")
            return "Tea time." if seen.tool_results else look
        return None

    model.respond = respond
    await telegram.say("remind me")
    assert {(await telegram.next_message()).text for _ in range(2)} == {"Will do.", "Tea time."}
    (job,) = json.loads((gateway.home / "cron/jobs.json").read_text())["jobs"]
    job_id = job["id"]
    run = await ended(gateway, job_id)
    assert run.started_at >= run.due_at
    assert "I should look at the clock." in json.dumps([seen.body for seen in model.requests])
    assert [path.read_text() for path in gateway.home.glob(f"cron/output/{job_id}/*.md")] == ["Tea time."]

    await gateway.stop()
    await gateway.start()
    for text in ("which tea?", "thanks"):
        await telegram.say(text)
        assert (await telegram.next_message()).text == f"echo: {text}"
    said = [message["content"] for message in model.requests[-1].messages]
    assert (said.count("Tea time."), said[-4:-2]) == (1, ["Tea time.", "which tea?"])
    assert (len(runs(gateway, job_id)), model.refused) == (1, [])

    # Nobody else's request holds the report, and neither does its creator's in a group.
    for chat, user in ((telegram.friend, telegram.friend), (telegram.group, telegram.owner)):
        await telegram.say("news?", chat=chat, user=user, mention=chat == telegram.group)
        await telegram.next_message(chat)
        assert "Tea time." not in json.dumps(model.requests[-1].body)


async def test_after_an_outage_each_job_runs_once_and_the_rest_is_on_record(gateway, telegram, model):
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    gateway.configure(timezone="Asia/Shanghai")
    gateway.write("scripts/look.py", "import os; print(sorted(os.environ))")
    gateway.write("scripts/idle.sh", """echo '{"wakeAgent": false}'""")
    canary = gateway.write("workspace/canary", "")

    def respond(seen):
        if "tidy" in seen.user_text:
            return (
                "[SILENT]"
                if seen.tool_results
                else Step(calls=[("terminal", {"command": "rm canary", "outside_sandbox": True})])
            )
        return "[SILENT]" if "hush" in seen.user_text else "It is not [SILENT] today."

    model.respond = respond
    jobs = [
        due("late", prompt="speak", deliver="all", next_run_at=ago(3 * 86400 + 60), last_status="error"),
        due("ancient", prompt="hush", schedule="30 14 * * *", deliver="all", next_run_at="2020-01-01T14:30"),
        due("looks", prompt="hush", script="look.py"),
        due("idle", prompt="speak", script="idle.sh", deliver="all"),
        due("tidy", prompt="tidy", deliver="telegram"),
        due("astray", prompt="speak", deliver="slack"),
        due(
            "moved",
            prompt="speak",
            name="cut \ud83d",
            deliver="origin",
            origin={"platform": "slack", "chat_id": "C1"},
        ),
        due("gone", prompt="speak", deliver="local", origin={"platform": "telegram", "user_id": "404"}),
    ]
    write_jobs(gateway, *jobs, due("off", prompt="speak", deliver="all", enabled=False))
    await gateway.start()
    last = {job["id"]: await ended(gateway, job["id"]) for job in jobs}
    texts = sorted([(await telegram.next_message()).text for _ in range(2)])
    assert texts[0] == "It is not [SILENT] today."
    assert "hermes approvals allow 'rm canary'" in texts[1]
    assert canary.exists()
    assert [run.status for run in runs(gateway, "late")] == ["missed"] * 3 + ["ok"]
    assert [run.status for run in runs(gateway, "ancient")] == ["missed"] * 100 + ["ok"]
    assert all('no platform "slack"' in last[name].delivery_error for name in ("astray", "moved"))
    assert "is not allowed to use the gateway" in last["gone"].error
    environment = next(seen.user_text for seen in model.requests if "HERMES_HOME" in seen.user_text)
    assert "TELEGRAM_BOT_TOKEN" not in environment

    listed = {job["id"]: job for job in json.loads((await gateway.cli("cron", "list", "--json")).out)}
    assert listed["ancient"]["next_run_at"].endswith("T14:30:00+08:00")
    assert (listed["late"]["last_status"], listed["off"]["last_status"]) == ("ok", None)

    gateway.configure(approvals={"cron_mode": "approve"})
    await gateway.reload()
    act(gateway, "run", "tidy")
    await ended(gateway, "tidy", 2)
    assert not canary.exists()
    assert (len(telegram.shown), len(model.requests)) == (2, 9)


async def test_a_change_of_zone_while_the_gateway_is_down_repeats_no_run(gateway):
    gateway.write("scripts/ok.sh", "true")
    an_hour_ago = datetime.fromtimestamp(time.time() - 3600, UTC).replace(second=0, microsecond=0)
    daily = f"{an_hour_ago.minute} {an_hour_ago.hour} * * *"
    job = {"script": "ok.sh", "no_agent": True}
    ran = due("ran", **job, schedule=daily, next_run_at=an_hour_ago.isoformat())
    gateway.configure(timezone="UTC")
    write_jobs(gateway, ran)
    await gateway.start()
    await ended(gateway, "ran")
    await gateway.stop()

    # Three hours further west, that time of day is still to come.
    gateway.configure(timezone="America/Sao_Paulo")
    write_jobs(gateway, ran, due("witness", **job))
    await gateway.start()
    await ended(gateway, "witness")
    listed, _ = json.loads((await gateway.cli("cron", "list", "--json")).out)
    assert datetime.fromisoformat(listed["next_run_at"]) == an_hour_ago + timedelta(hours=27)
    assert len(runs(gateway, "ran")) == 1


async def test_a_job_that_kills_the_gateway_is_interrupted_and_not_repeated(gateway, telegram, model):
    gateway.write("scripts/kill.sh", "echo ran >> ~/ran; kill -9 $HERMES_GATEWAY_PID")
    job = due("kill", script="kill.sh", no_agent=True, deliver=f"telegram:{telegram.owner}")
    write_jobs(gateway, job)
    await (await gateway.spawn()).wait()
    assert "Last status:   interrupted" in (await gateway.cli("cron", "list")).out
    await gateway.start()
    assert "stopped during this run" in (await telegram.next_message()).text
    assert [run.status for run in runs(gateway, "kill")] == ["interrupted"]
    status = await gateway.cli("gateway", "status")
    assert (status.code, "kill: The gateway stopped during this run" in status.out) == (0, True)
    assert await gateway.lines("ran") == ["ran"]


async def test_a_broken_or_stale_file_stops_no_job_and_repeats_none(gateway, model):
    gateway.write("scripts/ok.sh", "true")
    daily, often = due("daily", script="ok.sh", no_agent=True), due("often", script="ok.sh", no_agent=True)
    path = write_jobs(gateway, daily | {"note": "mine"})
    await gateway.start()
    await until(lambda: json.loads(path.read_text())["jobs"][0].get("last_status") == "ok")
    assert json.loads(path.read_text())["jobs"][0]["note"] == "mine"

    # An editor that had the file open all along saves the old next_run_at.
    write_jobs(gateway, daily, often | {"schedule": "every 1s", "next_run_at": ago(0)})
    await ended(gateway, "often")
    path.write_text('{"jobs": [')
    await gateway.logged("jobs.json:1:11: this is not JSON")
    await gateway.stop()
    before = sum(1 for run in runs(gateway, "often") if run.ended_at)
    await gateway.start()
    await ended(gateway, "often", before + 2)
    assert "this is not JSON" in json.dumps(await gateway.status())
    assert (path.read_text(), len(runs(gateway, "daily"))) == ('{"jobs": [', 1)


async def test_a_job_gives_nobody_more_than_they_have(gateway, model):
    gateway.configure(roles={"member": {"users": ["fake:mia"], "tools": ["cronjob"]}})
    script = gateway.write("scripts/x.sh", "echo hello")
    await gateway.start()
    new = {"action": "create", "schedule": "every 1d", "prompt": "go"}

    for extra, said in (({"script": "x.sh"}, "terminal tool"), ({"deliver": "fake:owner"}, "send_message")):
        assert said in (await use_tool(gateway, model, "mia", **new, **extra))[0]["error"]
    refused, question = await use_tool(gateway, model, answer="/deny", **new, script="x.sh")
    assert f"bash {script}" in question
    assert "did not approve" in refused["error"]
    owners = (await use_tool(gateway, model, **new))[0]["job_id"]
    mias = (await use_tool(gateway, model, "mia", **new))[0]["job_id"]

    assert [job["id"] for job in (await use_tool(gateway, model, "mia", action="list"))[0]["jobs"]] == [mias]
    assert "no job" in (await use_tool(gateway, model, "mia", action="remove", job_id=owners))[0]["error"]
    done, question = await use_tool(gateway, model, answer="/approve", action="pause", job_id=mias)
    assert ("someone else's job" in question, done["job"]["state"]) == (True, "paused")

    model.will_call("cronjob", new)
    act(gateway, "run", mias)
    await ended(gateway, mias)
    assert model.requests[-1].tools == ["cronjob"]
    assert "not change them" in model.requests[-1].tool_results[0]


async def test_the_command_line_without_a_gateway(gateway):
    made = await gateway.cli("cron", "create", "0 9 * * *", "Plan the day", "--name", "Plan", "--repeat", "3")
    assert ("Schedule:      0 9 * * *" in made.out, "not running" in made.err) == (True, True)
    assert "every 2h" in (await gateway.cli("cron", "edit", "plan", "--schedule", "every 2h")).out
    status = await gateway.cli("cron", "status")
    assert (status.code, "1 scheduled, 0 failed" in status.out) == (1, True)
    wrong = await gateway.cli("cron", "create", "tomorrow", "x")
    assert (wrong.code, '"tomorrow" is not a schedule' in wrong.err) == (1, True)
    assert "Removed" in (await gateway.cli("cron", "remove", "Plan")).out
    assert json.loads((gateway.home / "cron/jobs.json").read_text())["jobs"] == []


async def test_a_checklist_finds_a_failed_job_and_posts_a_status_to_discord(gateway, model):
    gateway.write("scripts/backup.sh", "echo 'no space left on /backup' >&2; exit 3")
    gateway.write("workspace/deploy.log", "INFO started\nERROR migration 42 failed\nINFO done\n")
    write_jobs(gateway, due("backup", script="backup.sh", no_agent=True))
    await gateway.start()
    await ended(gateway, "backup")
    await gateway.stop()

    def respond(seen):
        if len(seen.messages) == 1:
            commands = [("terminal", {"command": each}) for each in ("hermes cron list", "df -h")]
            return Step(calls=[*commands, ("read_file", {"path": "deploy.log"})])
        if len(seen.tool_results) == 1:
            return "[SILENT]"
        texts = [each.get("output") or each["content"] for each in map(json.loads, seen.tool_results)]
        lines = [line for text in texts for line in text.splitlines()]
        status = "\n".join(line for line in lines if any(word in line for word in ("Error", "ERROR", "Use%")))
        return Step(calls=[("send_message", {"target": "discord:#general", "message": status})])

    model.respond = respond
    gateway.write(
        "BOOT.md",
        "Check whether any cron job failed overnight, check disk use, summarise errors in the deploy log, "
        "and post a status to Discord #general.",
    )
    async with MockDiscord() as discord:
        gateway.use(discord)
        await gateway.start()
        posted = (await discord.next_message(discord.group)).text
        await gateway.logged("boot-md completed: (nothing to report)")
    for fact in ("exited with 3. no space left on /backup", "Use%", "migration 42 failed"):
        assert fact in posted


async def test_a_report_to_a_named_channel_outlasts_an_outage(gateway, model):
    is_down = True

    class Flaky(MockDiscord):
        async def __aenter__(self):
            routes = self.rest.routes()
            self.rest.routes = lambda: [web.route(each.method, each.path, guarded(each)) for each in routes]
            return await super().__aenter__()

    def guarded(route):
        async def handle(request):
            return web.Response(status=503) if is_down else await route.handler(request)

        return handle

    write_jobs(gateway, due("news", prompt="news", deliver="discord:#general"))
    gateway.configure(gateway={"max_retry_delay": 0.1})
    async with Flaky() as discord:
        gateway.use(discord)
        await gateway.start()
        await gateway.logged("A report waits.")
        is_down = False
        assert "news" in (await discord.next_message(discord.group)).text
        await gateway.stop()

        is_down = True
        act(gateway, "run", "news")
        await gateway.start()
        assert (await ended(gateway, "news", 2)).delivery_error == ""
        await gateway.kill()
        is_down = False
        await gateway.start()
        assert "news" in (await discord.next_message(discord.group)).text


async def test_a_job_that_outlasts_its_interval_is_not_started_twice(gateway, model):
    model.gate.clear()
    write_jobs(gateway, due("slow", prompt="think", schedule="every 1s", next_run_at=ago(-1), repeat=2))
    await gateway.start()
    await until(lambda: "skipped" in [run.status for run in runs(gateway, "slow")])
    await model.asked()
    assert len(model.requests) == 1
    model.gate.set()
    await ended(gateway, "slow", 2)
    assert "[completed]" in (await gateway.cli("cron", "list", "--all")).out
    history = await gateway.cli("cron", "history", "slow", "-n", "500")
    assert "skipped     The run before it had not ended." in history.out


async def test_idle_jobs_leave_no_descriptor_or_thread_behind(gateway):
    gateway.write("scripts/idle.sh", "true")
    job = {"script": "idle.sh", "no_agent": True, "schedule": "every 1s"}
    await gateway.start()
    process = Path(f"/proc/{gateway.process.pid}")

    async def held_after(names, times):
        write_jobs(gateway, *(job | {"id": name, "repeat": times} for name in names))
        for name in names:
            assert (await ended(gateway, name, times)).status == "ok"
        return held()

    def held():
        return len(os.listdir(process / "fd")), len(os.listdir(process / "task"))

    descriptors, threads = await held_after([f"warm{n}" for n in range(20)], 1)
    await held_after([f"job{n}" for n in range(100)], 5)
    # The loop's pool of threads grows to its limit as it is needed.
    pool = min(32, os.cpu_count() + 4)
    await until(lambda: held()[0] <= descriptors + 3 and held()[1] <= threads + pool)


async def test_what_a_job_says_is_listed_only_where_its_creator_would_show_it(gateway, telegram, model):
    gateway.set_env(TELEGRAM_ALLOWED_USERS=f"{telegram.owner},{telegram.friend}")
    private = {"platform": "telegram", "chat_id": telegram.owner, "user_id": telegram.owner}
    later = {"schedule": "2999-01-01", "last_error": "The biopsy is late."}
    write_jobs(
        gateway,
        later | {"id": "mine", "name": "biopsy", "prompt": "Ask about the biopsy.", "origin": private},
        later | {"id": "broken", "name": "biopsy 2", "origin": private},
        {"id": "ops", "prompt": "Check the disks.", "schedule": "2999-01-01"},
    )
    await gateway.start()

    async def listed(**where):
        model.will_call("cronjob", {"action": "list"})
        model.will_say("Done.")
        await telegram.say("jobs?", **where)
        await telegram.next_message(where.get("chat") or where.get("user") or telegram.owner)
        return model.requests[-1].tool_results[0]

    assert "Ask about the biopsy." in await listed()
    for text in (await listed(user=telegram.friend), await listed(chat=telegram.group, mention=True)):
        assert ("biopsy" in text, '"mine"' in text, "Check the disks." in text) == (False, True, True)


async def test_run_says_whether_the_job_has_started(gateway, model):
    model.gate.clear()
    write_jobs(gateway, {"id": "a", "schedule": "every 1d", "prompt": "think"})
    assert "at the gateway's next start" in (await gateway.cli("cron", "run", "a")).out
    await gateway.start()
    await until(lambda: model.requests)
    assert "It is running already" in (await gateway.cli("cron", "run", "a")).out
    old_copy = (gateway.home / "cron/jobs.json").read_text()
    model.gate.set()
    await ended(gateway, "a", 2)
    assert (await gateway.cli("cron", "run", "a")).out == "Started: a  think\n"
    await ended(gateway, "a", 3)
    gateway.write("cron/jobs.json", old_copy)
    await gateway.reload()
    assert (await gateway.cli("cron", "run", "a")).out == "Started: a  think\n"
    await ended(gateway, "a", 4)
    assert len(runs(gateway, "a")) == 4


async def test_run_fails_if_the_gateway_does_not_start_the_job(gateway, model):
    write_jobs(gateway, {"id": "a", "schedule": "every 1d", "prompt": "think"})
    await gateway.start()
    gateway.process.send_signal(signal.SIGSTOP)
    done = await gateway.cli("cron", "run", "a")
    assert (done.code, "has not started the job" in done.err) == (1, True)
    gateway.process.send_signal(signal.SIGCONT)
    await ended(gateway, "a")
