"""A guest's reminders: their own chat only, within limits, and only while they are let in."""

import json
import random
from datetime import UTC
from itertools import pairwise

import pytest

from hermes_gateway.cron import quota
from hermes_gateway.cron.schedule import parse_schedule
from hermes_gateway.testing.model import Step
from tests.cron.test_in_the_gateway import act, due, ended, use_tool, write_jobs
from tests.web.services import SearchServices

NOW = 1_800_000_000
PAIRED = "platforms/pairing/telegram-approved.json"


@pytest.mark.slow
async def test_a_guest_has_reminders_for_their_own_chat_until_they_lose_access(gateway, telegram, model):
    guest = telegram.stranger
    gateway.write(PAIRED, json.dumps({guest: {}}))
    gateway.write("memories/MEMORY.md", "The safe's code is marmot.")
    gateway.write("scripts/disk.sh", "df")
    write_jobs(gateway, {"id": "theirs", "name": "gift", "schedule": "every 1d", "prompt": "Buy the gift."})
    await gateway.start()

    async def call(*calls):
        model.will(Step(calls=[("cronjob", each) for each in calls]))
        model.will_say("Done.")
        assert await telegram.ask("please", user=guest) == "Done."
        return [json.loads(each) for each in model.requests[-1].tool_results[-len(calls) :]]

    reminder = {"action": "create", "schedule": "every 15m", "prompt": "Remind me to stretch."}
    refused = {
        "at most once every 15 minutes": reminder | {"schedule": "every 14m"},
        "once every 15 minutes": reminder | {"schedule": "0,50 8-9 * * *"},
        "Leave deliver out": reminder | {"deliver": f"telegram:{telegram.owner}"},
        "needs the send_message tool": reminder | {"deliver": "origin,all"},
        "needs the terminal tool": reminder | {"script": "disk.sh"},
        "Leave workdir out": reminder | {"workdir": "."},
        "2,000 characters": reminder | {"prompt": "x" * 2001},
        'no job "theirs"': {"action": "remove", "job_id": "theirs"},
        "jobs.json: the job": {"action": "create", "schedule": "1h"},
    }
    for cause, answer in zip(refused, await call(*refused.values()), strict=True):
        assert cause in answer["error"]
        assert str(gateway.home) not in answer["error"]

    assert "reminder" in json.dumps(model.requests[0].body).lower()

    (made,) = await call(reminder | {"deliver": f"telegram:{guest}", "model": "a-dear-one"})
    job_id = made["job_id"]
    (listed,) = await call({"action": "list"})
    assert [job["id"] for job in listed["jobs"]] == [job_id]

    model.will(
        Step(calls=[("cronjob", {"action": "list"}), ("read_file", {"path": "x"}), ("web_extract", {})])
    )
    model.will_say("Stretch!")
    act(gateway, "run", job_id)
    assert (await telegram.next_message(guest)).text == "Stretch!"
    run = model.requests[-1]
    assert sum("There is no tool called" in each for each in run.tool_results) == 2
    assert not any(private in json.dumps(run.body) for private in ("marmot", "gift", "a-dear-one"))

    # The calls of one round run side by side, and must not all pass the count.
    answers = await call(*[reminder | {"deliver": "Origin"}] * 24)
    assert sum("20 jobs already" in each.get("error", "") for each in answers) == 5
    spare = next(each["job_id"] for each in answers if "job_id" in each)
    assert (await call({"action": "remove", "job_id": spare}))[0]["success"]

    gateway.configure(roles={"guest": {"daily_tokens": 1}})
    await gateway.reload()
    calls = len(model.requests)
    act(gateway, "run", job_id)
    assert "Your daily limit" in (await telegram.next_message(guest)).text

    gateway.write(PAIRED, "{}")
    heard = telegram.texts(guest)
    act(gateway, "run", job_id)
    assert "not allowed to use the gateway" in (await ended(gateway, job_id, 3)).error
    assert len(model.requests) == calls
    assert await telegram.ask("hi") == "echo: hi"
    assert (telegram.texts(guest), telegram.texts()) == (heard, ["echo: hi"])


@pytest.mark.slow
async def test_a_guest_searches_in_a_chat_and_in_a_job_and_gets_no_more(gateway, model):
    gateway.configure(roles={"guest": {"users": ["fake:guest"]}}, approvals={"mode": "off"})
    gateway.write("skills/brief/SKILL.md", "---\nname: brief\ndescription: Brief.\n---\nWrite in rhyme.\n")
    calls = [("web_search", {"query": "rain"}), ("web_extract", {}), ("skill_manage", {}), ("terminal", {})]
    model.respond = lambda seen: "Done." if seen.tool_results else Step(calls=calls)
    origin = {"platform": "fake", "chat_id": "guest", "user_id": "guest"}
    async with SearchServices().running() as search:
        search.hits = [("Forecast", "https://weather.example/today", "Drizzle until noon.")]
        gateway.set_env(**search.env("searxng"))
        write_jobs(gateway, due("rain", prompt="Go.", origin=origin, role="guest", skills=["brief"]))
        await gateway.start()
        await ended(gateway, "rain")
        await gateway.say("will it rain?", user="guest")
    assert "Write in rhyme." in model.requests[0].user_text
    for request in model.requests[1], model.requests[3]:
        assert sum("Drizzle until noon." in each for each in request.tool_results) == 1
        assert sum("There is no tool called" in each for each in request.tool_results) == 3


@pytest.mark.slow
async def test_jobs_follow_their_creator_into_a_lesser_role(gateway, telegram, model):
    guest = telegram.stranger
    gateway.configure(roles={"guest": {"users": [f"telegram:{guest}", "fake:guest"], "max_jobs": 1}})
    made = {"origin": {"platform": "telegram", "chat_id": guest, "user_id": guest}, "role": "owner"}
    other_chat = {"prompt": "Go.", "deliver": f"telegram:{telegram.friend}"}
    over = {
        "state": "completed",
        "schedule": {"kind": "once", "run_at": "2020-01-01T09:00"},
        "enabled": False,
    }
    theirs = {"origin": {"platform": "fake", "chat_id": "guest", "user_id": "guest"}, "role": "guest"}
    write_jobs(
        gateway,
        due("far", **made, **other_chat),
        due("redirected by the operator", **made, **other_chat, tool_limit=["cronjob"]),
        due("folder", **made, prompt="Go.", workdir="."),
        {"id": "over", "prompt": "Go.", **theirs, **over},
        {"id": "held", "prompt": "Go.", "schedule": "every 1d", **theirs},
    )
    await gateway.start()
    assert "may no longer use files" in (await ended(gateway, "folder")).error
    assert "redirected by the operator" in (await telegram.next_message(telegram.friend)).text
    assert any("job far" in text for text in [(await telegram.next_message(guest)).text for _ in range(2)])
    assert len(telegram.texts(telegram.friend)) == 1

    await use_tool(gateway, model, "guest", action="pause", job_id="over")
    revived, _ = await use_tool(gateway, model, "guest", action="update", job_id="over", schedule="every 1h")
    assert "which is the limit" in revived["error"]

    gateway.configure(roles={"guest": {"tools": ["memory"]}})
    await gateway.reload()
    act(gateway, "run", "far")
    assert "may no longer have scheduled jobs" in (await ended(gateway, "far", 2)).error


def test_the_shortest_gap_is_that_of_a_walk_through_the_times():
    chance = random.Random(6)
    for _ in range(15):
        minutes, hours = (",".join(map(str, chance.sample(range(n), chance.randint(1, 4)))) for n in (60, 24))
        text = f"{minutes} {hours} * * {chance.choice(['*', '1', '1-5', '0,6'])}"
        schedule, times = parse_schedule(text, UTC, NOW), [NOW + chance.randrange(86400)]
        while times[-1] < NOW + 16 * 86400:
            times.append(schedule.after(times[-1], UTC))
        assert quota.shortest_gap(schedule, times[0]) == min(b - a for a, b in pairwise(times[1:])) / 60, text
    assert quota.shortest_gap(parse_schedule("TZ=Europe/Berlin 0 9 * * *", UTC, NOW), NOW) == 1440
    assert quota.shortest_gap(parse_schedule("0 9 29 2 *", UTC, NOW), NOW) > 365 * 1440
    assert quota.shortest_gap(parse_schedule("1m", UTC, NOW), NOW) == float("inf")


@pytest.mark.parametrize(("count", "prompt"), [(250, "short"), (87, "密" * 2000)], ids=["many", "long"])
def test_guests_together_leave_room_for_the_owner(count, prompt):
    job = {"role": "guest", "prompt": prompt}
    quota.check_share(job, [job] * (count - 5) + [job | {"role": "owner"}, {"prompt": prompt}] * 20)
    with pytest.raises(ValueError, match="no room"):
        quota.check_share(job, [job] * count)
