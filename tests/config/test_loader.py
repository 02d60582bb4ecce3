import os

import pytest
from msgspec import Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.loader import apply_environment
from hermes_gateway.config.options import read_options
from hermes_gateway.envelope import Address
from hermes_gateway.platforms.registry import load_settings


def test_a_home_with_no_files_has_the_defaults(home):
    settings = load_settings(home)
    assert (settings.platforms, settings.warnings, settings.approvals.mode) == ({}, (), "smart")
    assert settings.workspace == home.root / "workspace"


def test_a_link_to_nowhere_does_not_become_the_defaults(home):
    home.config.symlink_to("unmounted/config.yaml")
    with pytest.raises(ConfigError, match="cannot be read"):
        load_settings(home)


def test_the_forms_that_hermes_agent_writes_load_without_a_warning(load, home):
    settings = load(
        """
        _config_version: 33
        model: some/model
        custom_providers:
          - {name: local, base_url: "http://localhost:1/v1", key_env: LOCAL}
        approvals: {mode: off, mcp_reload_confirm: true}
        terminal: {backend: local, cwd: .}
        tools: {}
        timezone: ''
        discord: {require_mention: true, allowed_channels: '', channel_prompts: {12: Be brief.}}
        telegram: {allowed_chats: '', extra: {rich_messages: false}}
        platforms:
          slack: {enabled: false}
        my_plugin: {greeting: "${WORD} ${UNSET} ${UNSET:-there}"}
        """,
        "DISCORD_BOT_TOKEN=abc\nWORD=hello",
    )
    assert (settings.model.default, settings.approvals.mode, settings.warnings) == ("some/model", "off", ())
    assert settings.providers["local"].key_env == "LOCAL"
    assert settings.workspace == home.root / "workspace"
    assert list(settings.platforms) == ["discord"]
    assert settings.platforms["discord"].chats["12"].prompt == "Be brief."
    assert settings.raw["my_plugin"] == {"greeting": "hello ${UNSET} there"}


def test_a_platform_is_gathered_from_every_place_and_variables_win(load):
    telegram = load(
        """
        telegram: {require_mention: true, allow_from: [9], reply_to_mode: all}
        gateway:
          platforms:
            telegram: {reply_to_mode: off, home_channel: {platform: telegram, chat_id: -100, thread_id: 4}}
        platforms:
          telegram:
            token: from-yaml
            extra: {base_url: "http://localhost/bot", group_allow_from: 0042}
        """,
        """
        TELEGRAM_BOT_TOKEN=from-env
        TELEGRAM_ALLOWED_USERS="1, 2,"
        GATEWAY_ALLOWED_USERS=3
        TELEGRAM_WEBHOOK_PORT=8443
        """,
    ).platforms["telegram"]
    assert (telegram.token, telegram.require_mention, telegram.reply_to_mode) == ("from-env", True, "off")
    assert (telegram.allowed_users, telegram.group_allowed_users) == ({"1", "2", "3"}, {"0042"})
    assert telegram.home_channel == Address("telegram", "-100", "4")
    assert (telegram.extra["base_url"], telegram.extra["webhook_port"]) == ("http://localhost/bot", "8443")


@pytest.mark.parametrize(
    ("config", "env", "expected"),
    [
        ("", "FEISHU_APP_ID=a\nDINGTALK_CLIENT_ID=b", ["feishu", "dingtalk"]),
        ("", "TELEGRAM_BOT_TOKEN=\nTELEGRAM_ALLOWED_USERS=1", []),
        ("", "TELEGRAM_BOT_TOKEN=   # from BotFather", []),
        ("", "DISCORD_TOKEN=of-another-bot", []),
        ("platforms: {telegram: {enabled: false}}", "TELEGRAM_BOT_TOKEN=a", []),
        ("Platforms: {Telegram: {Enabled: 'no'}}", "TELEGRAM_BOT_TOKEN=a", []),
        ("telegram: off", "TELEGRAM_BOT_TOKEN=a", []),
        ("platforms: {fake: , irc: {enabled: true}}", "", ["fake", "irc"]),
    ],
)
def test_which_platforms_are_on(load, config, env, expected):
    assert list(load(config, env).platforms) == expected


@pytest.mark.parametrize(
    ("env", "allow_all", "strangers"),
    [
        ("", False, "pair"),
        ("GATEWAY_ALLOW_ALL_USERS=true", True, "pair"),
        ("GATEWAY_ALLOW_ALL_USERS=true\nTELEGRAM_ALLOWED_USERS=1", False, "ignore"),
        ("GATEWAY_ALLOW_ALL_USERS=true\nTELEGRAM_ALLOW_ALL_USERS=false", False, "pair"),
        ("TELEGRAM_ALLOW_ALL_USERS=TRUE\nTELEGRAM_ALLOWED_USERS=1", True, "ignore"),
    ],
)
def test_who_is_served(load, env, allow_all, strangers):
    telegram = load("", "TELEGRAM_BOT_TOKEN=a\n" + env).platforms["telegram"]
    assert (telegram.allow_all_users, telegram.unauthorized_dm_behavior) == (allow_all, strangers)


def test_files_saved_on_windows_read_like_clean_ones(load):
    config, env = "approvals:\n  deny:\n    - rm *\n", 'TELEGRAM_BOT_TOKEN=a\nexport B="x y" # note\n'
    saved = [("\ufeff" + text.replace("\n", "\r\n")).encode() for text in (config, env)]
    assert load(*saved) == load(config, env)


@pytest.mark.parametrize(
    ("config", "env", "warning"),
    [
        ("x: 1\naprovals: {}", "", 'config.yaml:2: aprovals is not a setting. Did you mean "approvals"?'),
        (
            "approvals:\n  dney: [a]",
            "",
            'config.yaml:2: approvals.dney is not a setting. Did you mean "deny"?',
        ),
        ("approvals:\ndeny: [a]", "", "config.yaml:2: deny has no effect here. Indent it under approvals"),
        ("telegram: {require_mentions: on}", "", 'Did you mean "require_mention"?'),
        (
            "",
            "\n\nTELEGRAM_BOT_TOKN=a",
            ".env:3: TELEGRAM_BOT_TOKN is not a setting. Did you mean TELEGRAM_BOT",
        ),
        ("", "A=1\nB: 2", ".env:2: this line is ignored"),
        ("", "A=1\nA=2", ".env:2: A replaces the one at"),
        ("model:\n  api_key: ${NOPE}", "", "config.yaml:2: ${NOPE} is not set"),
        ("terminal: {backend: docker}", "", "the terminal and file tools are off"),
    ],
)
def test_what_would_silently_do_nothing_is_pointed_out(load, config, env, warning):
    (only,) = load(config, env).warnings
    assert warning in only


@pytest.mark.parametrize(
    ("config", "env", "message"),
    [
        ("session_reset:\n  at_hour: 24", "", "config.yaml:2: session_reset.at_hour must be a whole number"),
        ("Model:\n  max_tokens: many", "", "config.yaml:2: model.max_tokens must be"),
        ("x: 1\ntimezone: Mars/Base", "", 'config.yaml:2: there is no time zone "Mars/Base"'),
        (
            "telegram:\n  mention_patterns: ['(']",
            "TELEGRAM_BOT_TOKEN=a",
            "config.yaml:2: mention_patterns holds",
        ),
        (
            "",
            "DISCORD_BOT_TOKEN=a\nDISCORD_ALLOW_BOTS=some",
            ".env:2: DISCORD_ALLOW_BOTS must be one of none,",
        ),
        ("", 'A=1\n\nMY_API_KEY="hunter2hunter2', ".env:3: this line cannot be read"),
        (
            "",
            "A=1\nTELEGRAM_BOT_TOKEN=“hunter2”",
            ".env:2: the value of TELEGRAM_BOT_TOKEN is in curly quotes",
        ),
        pytest.param("", "A=x\n" + "A=${A}${A}\n" * 60, ".env:19: variables add over 128 KiB", id="doubling"),
        ("providers: hunter2", "", "config.yaml:1: providers must be a section"),
    ],
)
def test_a_bad_value_is_refused_with_its_place_and_no_secret(load, config, env, message):
    with pytest.raises(ConfigError) as refusal:
        load(config, env)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_adapter_options_are_typed_and_errors_name_the_variable(load):
    class Options(Struct):
        app_id: str
        webhook_port: int = 1

    feishu = load("feishu: {app_id: 123}", "FEISHU_WEBHOOK_PORT=80").platforms["feishu"]
    assert read_options(feishu, Options) == Options("123", 80)
    with pytest.raises(ConfigError, match=r"\.env:2: FEISHU_WEBHOOK_PORT .* must be a whole number"):
        read_options(load("", "FEISHU_APP_ID=a\nFEISHU_WEBHOOK_PORT=x").platforms["feishu"], Options)
    with pytest.raises(ConfigError, match=r"FEISHU_APP_ID .* is missing"):
        read_options(load("", "FEISHU_APP_SECRET=a").platforms["feishu"], Options)


def test_a_variable_that_leaves_the_file_leaves_the_process(load):
    before = dict(os.environ)
    env = "PATH=/opt:${PATH}\nTELEGRAM_BOT_TOKEN=a"
    apply_environment(load("", env))
    apply_environment(load("", env))
    assert (os.environ["PATH"], os.environ["TELEGRAM_BOT_TOKEN"]) == ("/opt:/usr/bin", "a")

    settings = load("", "")
    apply_environment(settings)
    assert (settings.platforms, os.environ) == ({}, before)
