import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.cron import editing
from hermes_gateway.cron.jobs_file import change_entries, job_from, read_entries
from hermes_gateway.cron.overview import describe
from hermes_gateway.platforms.registry import load_settings

#: With the fields that hermes-agent writes.
EXISTING = {
    "id": "a1b2c3d4e5f6",
    "name": "Báo cáo",
    "prompt": "Report.",
    "skills": [],
    "model": None,
    "schedule": {"kind": "cron", "expr": "0 9 * * *", "display": "0 9 * * *"},
    "schedule_display": "0 9 * * *",
    "repeat": {"times": None, "completed": 41},
    "enabled": True,
    "state": "scheduled",
    "next_run_at": "2026-03-02T09:00:00+07:00",
    "last_run_at": "2026-03-01T09:00:03.120000+07:00",
    "last_status": "error",
    "last_error": "RuntimeError: 429",
    "deliver": "origin",
    "origin": {"platform": "telegram", "chat_id": 12, "chat_name": None, "thread_id": None},
    "theirs": {"kept": [1]},
}
CLEAN = json.dumps({"jobs": [EXISTING], "version": 3}, indent=2, ensure_ascii=False)


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "cron").mkdir()
    return load_settings(Home(tmp_path), config_text="timezone: Asia/Bangkok")


def shown(settings):
    return describe(settings, read_entries(settings.home.jobs))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        json.dumps([EXISTING]),
        CLEAN.replace('"jobs"', '"Jobs"').replace('"last_status"', '"lastStatus"').replace("true", '"Yes"'),
        json.dumps([EXISTING | {"schedule": "0 9 * * *"}]),
    ],
    ids=["clean", "windows", "list", "spelling", "text"],
)
def test_an_existing_file_is_understood_however_it_is_saved(settings, text):
    settings.home.jobs.write_text(text)
    (job,) = shown(settings)
    assert (job["name"], job["schedule"], job["state"]) == ("Báo cáo", "0 9 * * *", "scheduled")
    assert (job["last_status"], job["next_run_at"]) == ("error", "2026-03-02T09:00:00+07:00")
    editing.apply_action(settings, "pause", "ba\u0301o cáo")
    assert shown(settings)[0]["state"] == "paused"
    assert not settings.home.database.exists()


@pytest.mark.parametrize(
    ("written", "skills"),
    [
        ({"skill": None, "skills": []}, ()),
        ({"skill": "a", "skills": ["a", "b"]}, ("a", "b")),
        ({"skill": "a", "skills": None}, ("a",)),
        ({"skill": ["a", "b"], "skills": None}, ("a", "b")),
        ({"skill": "a", "skills": []}, ()),
    ],
)
def test_a_lone_skill_counts_unless_there_is_a_list(settings, written, skills):
    warnings = []
    assert job_from(EXISTING | written, settings.home.jobs, warnings).skills == skills
    assert not warnings


def test_a_change_keeps_unknown_fields_and_jobs_that_are_not_valid(settings):
    bad = {"id": "bad", "prompt": "x", "schedule": "30m"}
    settings.home.jobs.write_text(json.dumps({"jobs": [EXISTING, bad], "version": 3}))
    editing.apply_action(settings, "update", "a1b2c3d4e5f6", {"prompt": "New."})
    saved = json.loads(settings.home.jobs.read_text())
    assert (saved["jobs"], saved["version"]) == ([EXISTING | {"prompt": "New."}, bad], 3)
    assert "could mean once or repeatedly" in shown(settings)[1]["last_error"]
    editing.apply_action(settings, "update", "bad", {"schedule": "every 30m"})
    assert shown(settings)[1]["state"] == "scheduled"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace('"Report.",', '"Report."'), r"jobs.json:7:7: this is not JSON"),
        (CLEAN.replace('"version": 3', '"version": 3,'), "a comma before a closing bracket.*Remove it"),
        ('[{"id": "a"},\n]', r"jobs.json:1:13: .*a comma before"),
        ("// mine\n" + CLEAN, r"jobs.json:1:1: .*a comment.*Remove it"),
        (CLEAN.replace('"Report.",', '"Report.", # daily'), r"jobs.json:6:28: .*a comment"),
        (CLEAN.replace("Report.", 'Post to "#general".'), "a quote inside a text"),
        (CLEAN.replace("Report.", 'Say "None".'), "a quote inside a text"),
        (CLEAN.replace("Report.", 'Tell "@bob".'), "a quote inside a text"),
        ('{"id": "a, "prompt": "b"}', "or a missing one"),
        *((f'{{"id": "a"{note}\n}}', "a comment") for note in ("// note", "# note", "/* note */")),
        (f"```json\n{CLEAN}\n```", "a Markdown fence"),
        (CLEAN.replace('"id"', "'id'"), "straight double quotes"),
        (CLEAN.replace('"Report."', "“Report.”"), "straight double quotes"),
        (CLEAN.replace("true", "True"), "true, false and null"),
        ("", "it is empty"),
        ('{"job": []}', "must look like"),
        ('{"jobs": [{"id": "a"}], "jobs": []}', "written twice"),
        ("[" * 100_000, "too deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_explained_and_never_overwritten(settings, text, said):
    settings.home.jobs.write_text(text)
    with pytest.raises(ConfigError, match=said):
        editing.create(settings, {"schedule": "1h", "prompt": "x"})
    assert settings.home.jobs.read_text() == text


def test_writers_at_the_same_time_lose_nothing(settings):
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(lambda n: editing.create(settings, {"schedule": "1h", "prompt": str(n)}), range(40))
        assert {entry["id"] for entry in made} == {job["id"] for job in shown(settings)}


def test_what_an_editor_saves_during_a_change_is_kept(settings):
    path, saves = settings.home.jobs, [json.dumps([{"id": "by-hand"}])]

    def change(entries):
        if saves:
            path.write_text(saves.pop())
        entries.append({"id": "ours"})

    change_entries(path, change)
    assert read_entries(path) == [{"id": "by-hand"}, {"id": "ours"}]


def test_old_reminders_make_room_but_not_one_that_was_set_anew(settings):
    def reminder(name, year):
        return {"id": name, "state": "completed", "schedule": {"kind": "once", "run_at": f"{year}-01-01"}}

    settings.home.jobs.write_text(
        json.dumps([reminder("anew", 2999), *(reminder(n, 2020) for n in range(1, 61))])
    )
    editing.create(settings, {"schedule": "1h", "prompt": "x"})
    assert [entry["id"] for entry in read_entries(settings.home.jobs)][:-1] == [
        "anew",
        *map(str, range(11, 61)),
    ]


def test_a_copy_of_a_spent_reminder_runs_at_its_new_time(settings):
    spent = {"prompt": "x", "state": "completed", "repeat": {"times": 1, "completed": 1}}
    settings.home.jobs.write_text(
        json.dumps([spent | {"schedule": f"{year}-01-01"} for year in (2020, 2999)])
    )
    assert [job["next_run_at"] for job in shown(settings)] == [None, "2999-01-01T00:00:00+07:00"]


def test_a_script_must_lie_inside_its_folder(settings):
    (settings.home.root / "scripts").mkdir()
    (outside := settings.home.root / "outside.sh").touch()
    (settings.home.root / "scripts/link.sh").symlink_to(outside)
    for script in ("../outside.sh", str(outside), "link.sh", "missing.sh", "~no-such-user/x.sh"):
        with pytest.raises(ValueError, match="must be a file inside"):
            editing.create(settings, {"schedule": "1h", "script": script})


def test_saving_an_old_copy_keeps_the_jobs_made_since_and_removing_one_by_hand_works(settings):
    path = settings.home.jobs
    old = {"jobs": [EXISTING, EXISTING | {"id": "unwanted"}], "updated_at": "2020-01-01T00:00:00+07:00"}
    path.write_text(json.dumps(old))
    made = editing.create(settings, {"schedule": "1h", "prompt": "x"})
    path.write_text(json.dumps(old | {"jobs": [EXISTING]}))
    warnings = []
    assert read_entries(path, warnings) == [EXISTING, made]
    assert made["id"] in warnings[0]

    change_entries(path, len)
    saved = json.loads(path.read_text())
    assert saved["jobs"] == [EXISTING, made]
    path.write_text(json.dumps(saved | {"jobs": [EXISTING]}))
    assert read_entries(path) == [EXISTING]
