"""A job means what it means in hermes-agent, and what is not read is named."""

import json
from datetime import UTC

import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.cron import editing
from hermes_gateway.cron.job import model_name
from hermes_gateway.cron.jobs_file import job_from, read_entries
from hermes_gateway.cron.overview import describe
from hermes_gateway.cron.schedule import format_time, parse_time
from hermes_gateway.platforms.registry import load_settings
from tests.cron.test_in_the_gateway import due, ended, use_tool, write_jobs

PLAIN = {"id": "a", "prompt": "Report.", "schedule": {"kind": "cron", "expr": "0 9 * * *"}}
ORIGIN = {"platform": "telegram", "chat_id": "-100", "user_id": "7"}
FROM_HERMES_AGENT = {"paused_at": None}
OPTIONAL = """name model provider base_url script workdir no_agent skill skills context_from enabled_toolsets
    deliver origin repeat state next_run_at last_run_at last_status last_error run_requested_at timezone"""
CONFIG = """
timezone: Asia/Bangkok
model: {default: small}
mcp_servers: {mail: {command: mail}, maps: {command: maps}}
platform_toolsets: {cron: [web, no_mcp]}
"""


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "cron").mkdir()
    return load_settings(Home(tmp_path), config_text=CONFIG)


@pytest.fixture
def job(settings):
    return lambda **fields: job_from(PLAIN | fields, settings.home.jobs)


def listed(settings, **fields):
    return describe(settings, [PLAIN | fields])[0]


@pytest.mark.parametrize("word", [None, "null", "None", " NULL ", "undefined", "nil", "N/A", ""])
def test_words_for_no_value_mean_none_in_every_optional_field(settings, job, word):
    fields = dict.fromkeys(OPTIONAL.split(), word)
    assert job(**fields) == job()
    assert "note" not in listed(settings, **fields, monitor_url=word)
    assert job(skills=[word], repeat={"times": word}, schedule=PLAIN["schedule"] | {"tz": word}) == job()
    assert job(origin=ORIGIN | {"thread_id": word}) == job(origin=ORIGIN)


def test_a_prompt_that_is_all_a_job_has_is_kept_whatever_it_says(job):
    assert (job(prompt="None").prompt, job(prompt="None", script="x.sh").prompt) == ("None", "")


@pytest.mark.parametrize(
    "fields",
    [
        {"schedule": PLAIN["schedule"] | {"tz": "Asia/Tokyo"}},
        {"schedule": PLAIN["schedule"] | {"Timezone": " Asia/Tokyo "}},
        {"schedule": "0 9 * * *", "timezone": "Asia/Tokyo"},
        {"schedule": "CRON_TZ=Asia/Tokyo 0 9 * * *"},
        {"schedule": {"kind": "once", "run_at": "2999-01-01T09:00", "tz": "Asia/Tokyo"}},
    ],
)
def test_a_zone_counts_wherever_it_is_written_and_outlasts_a_new_time(settings, fields):
    shown = listed(settings, **fields)
    assert shown["next_run_at"].endswith("T09:00:00+09:00")
    assert (shown["schedule"].endswith(" (Asia/Tokyo)"), shown.get("note")) == (True, None)
    edited = editing.revised(settings, PLAIN | fields, {"schedule": "0 10 * * *"})
    assert listed(settings, **edited)["next_run_at"].endswith("T10:00:00+09:00")


@pytest.mark.parametrize("zone", ["Tokyo", "Asia", "../etc/passwd", "+09:00", 9])
def test_a_zone_that_does_not_exist_is_an_error(job, zone):
    with pytest.raises(ConfigError, match=r'the job "a": schedule .* no time zone .* like Europe/Berlin'):
        job(schedule=PLAIN["schedule"] | {"tz": zone})


@pytest.mark.parametrize(
    ("expr", "runs"),
    [
        # As croniter 6.0.0 gives them after noon on Thursday, 10 January.
        ("0 22-4/2 * * *", "01-10T22 01-11T00 01-11T02 01-11T04 01-11T22"),
        ("0 9 * * fri-mon", "01-11T09 01-12T09 01-13T09 01-14T09 01-18T09"),
        ("0 9 * * 6-0", "01-12T09 01-13T09 01-19T09"),
        ("0 9 1 11-2 *", "02-01T09 11-01T09 12-01T09"),
        ("0 9 ? * 1", "01-14T09 01-21T09"),
        ("0 9 */2 * 1", "01-11T09 01-13T09 01-14T09 01-15T09"),
        ("0 9 */2 * *", "01-11T09 01-13T09 01-15T09"),
        ("0 9 * * L5", "01-25T09 02-22T09"),
        ("0 9 * * * 30", "01-11T09 01-12T09"),
        ("@midnight", "01-11T00 01-12T00"),
    ],
)
def test_cron_expressions(job, expr, runs):
    schedule = job(schedule={"kind": "cron", "expr": expr}, **FROM_HERMES_AGENT).schedule
    at = parse_time("2030-01-10T12:00", UTC)
    assert [format_time(at := schedule.after(at, UTC), UTC)[5:13] for _ in runs.split()] == runs.split()


@pytest.mark.parametrize(
    ("fields", "targets"),
    [
        ({"origin": ORIGIN} | FROM_HERMES_AGENT, ["local"]),
        ({"origin": ORIGIN}, ["origin"]),
        ({"origin": ORIGIN, "deliver": "", "role": "owner"}, ["origin"]),
        ({"origin": ORIGIN, "deliver": "none"}, ["local"]),
        ({"origin": ORIGIN, "deliver": "telegram, discord"}, ["origin", "discord"]),
        ({"origin": ORIGIN, "deliver": "telegram", "role": "owner"}, ["telegram"]),
        ({"origin": ORIGIN | {"chat_type": "channel"}, "deliver": ["origin"]}, ["origin"]),
        ({"origin": "moved by hand", "deliver": "telegram"}, ["telegram"]),
    ],
)
def test_where_reports_go(job, fields, targets):
    assert job(**fields).targets == targets


@pytest.mark.parametrize(
    ("fields", "toolsets"),
    [
        ({"enabled_toolsets": []}, ("web", "no_mcp")),
        ({"enabled_toolsets": ["file"]}, ("file", "mcp-mail", "mcp-maps")),
        ({"enabled_toolsets": ["file", "maps"]}, ("file", "maps", "mcp-maps")),
        ({"enabled_toolsets": ["hermes-cli"]}, None),
        ({"enabled_toolsets": ["read_file"], "role": "guest"}, ("read_file",)),
        ({"enabled_toolsets": [], "role": "guest"}, ()),
    ],
)
def test_which_tools_it_gets(settings, job, fields, toolsets):
    assert job(**fields, **FROM_HERMES_AGENT).toolsets(settings) == toolsets


def test_a_job_that_hermes_agent_did_not_make_keeps_its_tools_and_its_days(settings, job):
    assert [job(enabled_toolsets=names).toolsets(settings) for names in ([], ["file"])] == [(), ("file",)]
    assert (job().toolset_platform, job(origin=ORIGIN).toolset_platform) == ("cron", "telegram")
    first_sunday = job(schedule="0 9 1-7 * */7").schedule
    assert format_time(first_sunday.after(parse_time("2030-01-10", UTC), UTC), UTC).startswith(
        "2030-02-03T09"
    )


def test_loose_fields(settings, job):
    assert job(next_run_at="soon", last_run_at=1767225600, last_error={"code": 1}, repeat="forever") == job()
    assert (job(enabled=None).is_paused, job(enabled="null").is_paused) == (True, False)
    assert job(id="report v1.2", context_from="self").context_from == ("report v1.2",)
    assert model_name(job(provider="openrouter"), settings) == "openrouter:small"
    for job_id in ("..", "a/b", "a\nb"):
        with pytest.raises(ConfigError, match="an id is"):
            job(id=job_id)


def test_loose_files(settings):
    path, warnings = settings.home.jobs, []
    path.write_text("{}")
    assert read_entries(path) == []
    path.write_text('[{"job_id": "old", "prompt": "two\nlines", "enabled": true, "enabled": false}]')
    (entry,) = read_entries(path, warnings)
    assert (entry["id"], entry["prompt"], entry["enabled"]) == ("old", "two\nlines", False)
    assert '"enabled" is written twice' in warnings[0]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"monitor_script": "x.sh", "profile": "work"}, "not there: monitor_script, profile."),
        ({"attach_to_session": False}, "not there: attach_to_session."),
        ({"schedule": PLAIN["schedule"] | {"staggerMs": 5}}, "not there: schedule.staggerMs."),
        ({"repeat": {"until": "2031"}}, "not there: repeat.until."),
        ({"model_snapshot": "large"}, "made for the model large, and runs with small"),
        ({"schedule": "0 0 9 * * *"}, "it runs by 0 0 9 * *."),
        ({"enabled_toolsets": []}, "It has no tools"),
    ],
)
def test_what_a_job_does_not_get_is_named(settings, fields, said):
    assert said in listed(settings, **fields)["note"]


def test_the_record_of_a_jobs_past_gets_no_note(settings):
    past = {"fire_claim": {"by": "host"}, "last_dispatch": {"kind": "on_time"}, "failure_streak": 0}
    same = {"model_snapshot": "Small", "provider_snapshot": "custom", "attach_to_session": True}
    assert "note" not in listed(settings, **past, **same, created_at="2030-01-01", paused_reason="away")


@pytest.mark.slow
async def test_in_a_gateway(gateway, model):
    gateway.write("scripts/quiet.sh", "true")
    gateway.write("scripts/slow.sh", "sleep 600")
    gateway.configure(cron={"script_timeout_seconds": 2})
    unset = due("unset", prompt="hi", model="null", provider="None", monitor_url="https://example.com")
    quiet = due("quiet", prompt="hi", script="quiet.sh", **FROM_HERMES_AGENT)
    write_jobs(
        gateway, unset, quiet, due("ours", prompt="hi", script="quiet.sh"), due("slow", script="slow.sh")
    )
    await gateway.start()
    assert [(await ended(gateway, name)).status for name in ("unset", "quiet", "ours")] == ["ok"] * 3
    assert [seen.body["model"] for seen in model.requests] == [model.config()["model"]["default"]] * 2
    await gateway.logged("as if these fields were not there: monitor_url")
    assert "monitor_url" in (await gateway.cli("cron", "list")).out

    nothing = dict.fromkeys(("script", "workdir", "repeat", "no_agent", "deliver"), "null")
    made, _ = await use_tool(gateway, model, action="create", schedule="1h", prompt="Tea.", **nothing)
    assert made["job"]["deliver"] == "origin"
    assert "null" not in json.loads((gateway.home / "cron/jobs.json").read_text())["jobs"][-1].values()
    assert "cron.script_timeout_seconds" in (await ended(gateway, "slow")).error
