"""What `hermes migrate` and `hermes doctor --offline` find before the gateway is started."""

import contextlib
import json
import os
import sqlite3
import tarfile

import pytest
import yaml

from hermes_gateway.compat.migration.choices import ALLOWLIST, MigratedSettings
from hermes_gateway.compat.migration.conversations import import_conversations
from hermes_gateway.compat.migration.findings import abridged
from hermes_gateway.compat.migration.imports import missing_in_script
from hermes_gateway.compat.migration.tool_names import missing_tools
from hermes_gateway.config.files.edit import set_config
from hermes_gateway.config.missing_platforms import missing_platforms
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.testing.waiting import until
from tests.plugins.test_loading import wheel_of
from tests.upgrade.test_home_of_0_1_0 import FIXTURE

PLUGIN = """
    import threading

    def register(ctx):
        threading.Thread(target=threading.Event().wait, daemon=False).start()
        schema = {"description": "Draws", "parameters": {"type": "object", "properties": {}}}
        ctx.register_tool("image_generate", "image_gen", schema, lambda *_, **__: "{}")
"""


def write_jobs(gateway, **jobs):
    entries = [{"id": name, "name": name, "schedule": "0 9 1 1 *"} | job for name, job in jobs.items()]
    gateway.write("cron/jobs.json", json.dumps({"jobs": entries}))


def allow(home, *commands):
    approvals = [{"event": "pre_tool_call", "command": command} for command in commands]
    (home.root / ALLOWLIST).write_text(json.dumps({"approvals": approvals}))


async def test_both_commands_name_all_that_would_fail(gateway):
    gateway.set_env(TELEGRAM_BOT_TOKEN="no token", SLACK_BOT_TOKEN="xoxb-made-up")
    gateway.configure(model={"provider": "openai-codex", "default": "gpt"}, platforms={"matrix": True})
    gateway.configure(memory={"provider": "honcho"})
    gateway.write("plugins/painter/__init__.py", PLUGIN)
    gateway.add_hook("eager", ["agent:end"], "open('hook-was-loaded', 'w')\ndef handle(*_): pass")
    gateway.write("scripts/feed.py", "open('script-was-run', 'w')\nimport bs5")
    gateway.write("skills/qa/SKILL.md", "Call computer_use, then image_generate.")
    gateway.write("skills/stock/SKILL.md", "Call computer_use.")
    gateway.write("skills/.bundled_manifest", "stock:0123\n")
    gateway.write("BOOT.md", "Greet me with video_generate.")
    write_jobs(
        gateway,
        news={"prompt": "Use x_search", "enabled_toolsets": ["file", "video"], "skills": ["qa", "gone"]},
        feed={"script": "feed.py", "no_agent": True, "deliver": "slack:C1"},
        pinned={"prompt": "Hello", "provider": "nous", "model": "hermes"},
        fine={"prompt": "Use image_generate", "provider": "custom", "model": "hermes"},
        elsewhere={"prompt": "Hello", "base_url": "http://127.0.0.1:1/v1"},
        over={"prompt": "Use x_search", "state": "completed"},
    )
    migrated = await gateway.cli("migrate")
    doctor = await gateway.cli("doctor", "--offline")
    start = await gateway.cli("run")

    assert (migrated.code, doctor.code, start.code) == (0, 1, 78)
    mistakes = ['no provider "openai-codex"', "TELEGRAM_BOT_TOKEN", "no platform called matrix"]
    assert all(words in start.err for words in mistakes)
    for report in (migrated.out, doctor.out):
        for words in [
            'no provider "openai-codex"',
            "no platform called matrix",
            "The memory provider honcho is not here",
            '"elsewhere": "base_url" is not read',
            "SLACK_BOT_TOKEN is set, but slack is not served",
            '"news" names tools that are not here: x_search, video.',
            '"news" follows the skill qa, which names a tool that is not here: computer_use.',
            '"news" follows the skill gone, which is missing',
            "feed.py:2: imports bs5, which is missing. If that is a library, run `hermes plugins add-library",
            '"feed": its report goes to slack',
            '"pinned": there is no provider "nous"',
            "The skill qa names a tool that is not here: computer_use.",
            "of hermes-agent's own name tools that are not here: stock.",
            "BOOT.md names a tool that is not here: video_generate",
        ]:
            assert report.count(words) == 1, words
        assert report.count("The gateway cannot start") == len(mistakes)
        assert '"fine"' not in report and '"over"' not in report
    assert not list(gateway.folder.rglob("script-was-run"))


async def test_a_migrated_home_keeps_its_choices_and_shows_what_it_lacks(gateway, model):
    hooks = [{"command": f"touch {name}"} for name in ("allowed", "revoked")]
    gateway.configure(_config_version=33, approvals={"mode": "manual"}, hooks={"pre_tool_call": hooks})
    gateway.set_env(SLACK_BOT_TOKEN="xoxb-made-up")
    gateway.write("state.db", "")
    allow(home := Home(gateway.home), "touch allowed")

    migrated = await gateway.cli("migrate")
    assert migrated.code == 0
    assert "`touch revoked` on pre_tool_call has no consent" in migrated.out
    assert "It is switched off" in migrated.out and "now run unasked" in migrated.out
    await gateway.start()
    model.will_call("terminal", {"command": "ls"})
    assert "/approve" not in await gateway.say("look")
    assert (gateway.folder / "allowed").exists() and not (gateway.folder / "revoked").exists()
    model.will_call("terminal", {"command": "rm -r build", "outside_sandbox": True})
    assert "/approve" in await gateway.say("tidy")

    status = await gateway.cli("gateway", "status")
    assert status.code == 0 and "slack is not served here" in status.out
    set_config(home, ("platforms", "slack", "enabled"), False, load_settings)
    await gateway.reload()
    assert (await gateway.status())["missing_platforms"] == {}


@pytest.mark.slow
@pytest.mark.parametrize("script", ["feed.py", "feed.sh"])
async def test_an_added_library_cures_a_jobs_script(gateway, tmp_path, script):
    gateway.write("scripts/feed.py", "import tiny\nopen('ran', 'w').write(tiny.WORD)")
    gateway.write("scripts/feed.sh", "python feed.py")
    write_jobs(gateway, feed={"script": script, "no_agent": True})
    await gateway.start()
    await gateway.cli("cron", "run", "feed")
    [failed] = await until(lambda: failed_jobs(gateway))
    assert "`hermes plugins add-library tiny`" in failed["error"]

    await gateway.cli("plugins", "add-library", wheel_of(tmp_path, "tiny", 1, {"tiny.py": "WORD = 'yes\\n'"}))
    assert "imports tiny" not in (await gateway.cli("doctor", "--offline")).out
    await gateway.cli("cron", "run", "feed")
    assert await gateway.lines(".hermes/scripts/ran") == ["yes"]


async def failed_jobs(gateway):
    return (await gateway.status())["failed_jobs"]


async def test_a_job_pinned_to_the_custom_provider_asks_for_its_bare_model(gateway, model):
    pinned = {"prompt": "Hello", "provider": "custom", "model": "small"}
    write_jobs(gateway, pinned=pinned | {"run_requested_at": "2020-01-01T00:00:00Z"})
    await gateway.start()
    assert (await model.asked(1)).body["model"] == "small"


def take_over(home):
    return [each.keys for each in MigratedSettings(load_settings(home)).apply()]


HOOKS = """\
# My guards.
hooks:
  pre_tool_call:
    - command: guard ${SERVICE_TOKEN}  # Allowed.
    - command: refused
    - {command: wanted, enabled: true}
  "agent:end":
    - command: ours
  outbound:
    - url: https://example.org/
"""


def test_only_hooks_that_lacked_consent_are_switched_off_and_only_once(tmp_path):
    home = Home(tmp_path)
    home.env.write_text("SERVICE_TOKEN=made-up-value\n")
    home.config.write_text(HOOKS)
    assert take_over(home) == []

    allow(home, "guard made-up-value")
    assert take_over(home) == [("hooks", "pre_tool_call", 1, "enabled")]
    edited = HOOKS.replace("refused\n", "refused\n      enabled: false\n")
    assert home.config.read_text() == edited
    assert b"made-up-value" not in home.database.read_bytes()

    home.config.write_text(edited.replace('  "agent', '    - command: added here\n  "agent'))
    assert take_over(home) == []
    allow(home)
    assert take_over(home) == [("hooks", "pre_tool_call", 0, "enabled")]


@pytest.mark.parametrize(
    ("config", "env", "changes"),
    [
        ({"hooks_auto_accept": True}, "", 0),
        ({}, "HERMES_ACCEPT_HOOKS=1", 0),
        ({"hooks_auto_accept": False}, "", 1),
        ({"hooks": {}, "approvals": {"mode": "Manual"}}, "", 1),
        ({"hooks": {}, "approvals": {"mode": "manual", "trust_read_only": False}}, "", 0),
    ],
)
def test_what_was_chosen_counts(tmp_path, config, env, changes):
    home = Home(tmp_path)
    home.env.write_text(env)
    base = {"_config_version": 33, "hooks": {"pre_llm_call": [{"command": "never asked"}]}}
    home.config.write_text(yaml.safe_dump(base | config))
    assert len(take_over(home)) == changes


async def test_what_may_have_been_chosen_here_is_left_alone(gateway):
    home = Home(gateway.home)
    gateway.configure(approvals={"mode": "manual"})
    assert take_over(home) == []

    await gateway.start()
    await gateway.say("hi")
    gateway.configure(_config_version=33, hooks={"pre_tool_call": [{"command": "guard"}]})
    assert take_over(home) == []
    hook, mode = MigratedSettings(load_settings(home)).findings()
    assert "may have been added here, so it stays on" in hook.text
    assert "`hermes config set approvals.trust_read_only true`" in mode.text

    os.utime(home.config, (0, 0))
    assert take_over(home) == [("hooks", "pre_tool_call", 0, "enabled")]


@pytest.mark.parametrize(
    ("config", "env", "expected"),
    [
        ("slack: {require_mention: true}\nwhatsapp: {}", "WHATSAPP_ENABLED=false\nSLACK_BOT_TOKEN=", []),
        (
            "",
            "WHATSAPP_ENABLED=true\nMATRIX_PASSWORD=x\nEMAIL_ADDRESS=me@example.org",
            ["matrix", "whatsapp"],
        ),
        ("signal: {enabled: true}", "", ["signal"]),
        ("platforms: {Slack: false}", "SLACK_BOT_TOKEN=x", []),
        ("gateway: {platforms: {slack: {enabled: 'no'}}}", "SLACK_BOT_TOKEN=x", []),
    ],
)
def test_a_missing_platform_is_one_that_hermes_agent_would_start(tmp_path, config, env, expected):
    assert (
        list(missing_platforms(load_settings(Home(tmp_path), config_text=config, env_text=env))) == expected
    )


@pytest.mark.parametrize("statement", ["", "PRAGMA journal_mode = WAL", "CREATE TABLE schema_version (n)"])
def test_a_state_db_without_conversations_is_no_error(tmp_path, statement):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.execute(statement)
    assert not import_conversations(Home(tmp_path), dry_run=True)


def test_a_scripts_imports_are_followed_and_optional_ones_passed_over(tmp_path):
    files = {
        "libraries/added.py": "",
        "libraries/space/one/__init__.py": "",
        "scripts/helper.py": "import job\ndef late():\n    import indirect",
        "scripts/kit/part.py": "import by_name",
        "scripts/job.py": "\ufeff"
        "import os.path, yaml, added, helper, space.one, space.two, hermes_constants\r\n"
        "from kit import part\r\n"
        "if TYPE_CHECKING:\r\n    import typed\r\n"
        "try:\r\n    import spare\r\nexcept ImportError:\r\n    spare = None\r\n"
        "try:\r\n    import vital\r\nexcept ImportError:\r\n    sys.exit('Install it')\r\n"
        "try:\r\n    import whole\r\n    whole.run()\r\nexcept Exception as error:\r\n    print(error)\r\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = missing_in_script(tmp_path / "scripts/job.py", load_settings(Home(tmp_path)))
    names = {text.partition("imports ")[2].partition(",")[0] for text in found}
    assert names == {"space.two", "hermes_constants", "vital", "whole", "indirect", "by_name"}


def test_a_tool_is_told_from_a_word_or_a_file_of_its_name():
    prose = "Clarify the todo list, see web_search.py, my_web_search and docs/execute_code, then clarify."
    assert missing_tools(prose, ()) == []
    calls = "用web_search查. Use the `clarify` tool, todo(merge=True), x_search and browser_click."
    assert missing_tools(calls, ["x_search"]) == ["web_search", "clarify", "todo", "browser_click"]


def test_a_section_with_many_ignored_keys_is_counted():
    assert abridged(["tts", *(f"display.{key}" for key in "abcd"), "agent.a"]) == [
        "tts",
        "display (4 keys)",
        "agent.a",
    ]


async def test_what_migrate_cannot_do_fails_it_only_after_its_report(gateway):
    gateway.write("state.db", "no database" * 100)
    gateway.set_env(SLACK_BOT_TOKEN="xoxb-made-up")
    migrated = await gateway.cli("migrate")
    assert migrated.code == 78 and "state.db cannot be read" in migrated.err
    assert "slack is not served" in migrated.out


@pytest.mark.parametrize(
    ("hooks", "expected"),
    [
        ("hooks:\n  pre_tool_call: &both\n    - command: a\n  post_tool_call: *both\n", [None, False]),
        ("hooks:\n  post_tool_call: &both\n    - command: a\n  pre_tool_call: *both\n", [None, False]),
        ("hooks: {post_tool_call: [&a {command: a}], pre_tool_call: [{<<: *a}]}\n", [None, False]),
        ("hooks:\nhooks: {pre_tool_call: [{command: b}], post_tool_call: [{command: b}]}\n", [False, False]),
    ],
)
def test_a_hook_is_switched_off_despite_anchors_and_repeated_keys(tmp_path, hooks, expected):
    home, repeated = Home(tmp_path), "'timezone': UTC # First.\ntimezone: Asia/Tokyo\n"
    home.config.write_text(repeated + hooks)
    allow(home, "a")
    take_over(home)
    now = load_settings(home).hooks
    assert [now[event][0].get("enabled") for event in ("pre_tool_call", "post_tool_call")] == expected
    assert home.config.read_text().startswith(repeated)


def test_variables_and_attempts_are_carried_over_once(tmp_path):
    home = Home(tmp_path)
    home.env.write_text("HERMES_MAX_ITERATIONS=60\nTERMINAL_TIMEOUT=30\nSESSION_RESET_HOUR=24\n")
    home.config.write_text("_config_version: 33\nagent: {Max-Turns: 5, api_max_retries: 2}\n")
    assert [len(take_over(home)), len(take_over(home))] == [2, 0]
    now = load_settings(home)
    assert (now.agent.max_turns, now.agent.api_max_retries, now.terminal.timeout) == (5, 1, 30)


def test_a_platform_that_only_the_older_settings_file_switches_on_is_named(tmp_path):
    platforms = {"telegram": {"enabled": True}, "slack": {"enabled": True}, "signal": {"enabled": False}}
    (tmp_path / "gateway.json").write_text(json.dumps({"platforms": platforms}))
    assert list(missing_platforms(load_settings(Home(tmp_path)))) == ["telegram", "slack"]


@pytest.mark.slow
async def test_a_dry_run_changes_no_file(gateway):
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(gateway.home, filter="data")
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        database.execute("PRAGMA wal_checkpoint")
    gateway.write("plugins/eager/__init__.py", "def register(ctx): open('plugin-was-loaded', 'w')")
    gateway.configure(_config_version=33, plugins={"enabled": ["eager"]})

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in gateway.folder.rglob("*")}

    before = contents()
    migrated = await gateway.cli("migrate", "--dry-run")
    assert migrated.code == 0 and "what eager may provide" in migrated.out
    assert contents() == before


@pytest.mark.slow
async def test_doctor_names_a_missing_memory_provider_once_and_fails_on_no_stray_variable(gateway):
    gateway.configure(memory={"provider": "honcho"})
    gateway.set_env(HASS_TOKEN="made-up-token")
    await gateway.start()
    await gateway.say("hi")
    await gateway.logged("honcho")
    findings = json.loads((await gateway.cli("doctor", "--offline", "--json")).out)
    assert [each["area"] for each in findings if each["level"] == "problem"] == ["memory"]
    assert any("HASS_TOKEN is set" in each["text"] for each in findings)
