"""Files that hermes-agent accepts mean the same here, and do not stop the start."""

import functools

import pytest

from hermes_gateway.config.errors import ConfigError

TOKEN = "TELEGRAM_BOT_TOKEN=1:abc\n"


def value_of(settings, name):
    return functools.reduce(
        lambda it, key: it.get(key) if isinstance(it, dict) else getattr(it, key), name.split("."), settings
    )


@pytest.mark.parametrize(
    ("config", "env", "name", "expected"),
    [
        ("gateway: {session_reset: {mode: daily}}", "", "session_reset.mode", "daily"),
        (
            "gateway: {session_reset: {mode: daily}}\nsession_reset: {mode: idle}",
            "",
            "session_reset.mode",
            "idle",
        ),
        ("gateway: {group_sessions_per_user: false}", "", "group_sessions_per_user", False),
        ("gateway: {quick_commands: {up: {type: exec, command: w}}}", "", "quick_commands.up.command", "w"),
        (
            "gateway: {unauthorized_dm_behavior: ignore}",
            TOKEN,
            "platforms.telegram.unauthorized_dm_behavior",
            "ignore",
        ),
        ("require_mention: true", TOKEN, "platforms.telegram.require_mention", True),
        (
            "require_mention: true\ntelegram: {require_mention: no}",
            TOKEN,
            "platforms.telegram.require_mention",
            False,
        ),
        ("TELEGRAM_HOME_CHANNEL: -100123", TOKEN, "platforms.telegram.home_channel.chat_id", "-100123"),
        ("WIKI_PATH: /old", "WIKI_PATH=/new", "environment.WIKI_PATH", "/new"),
        ("WIKI_VERSION: 1.10", "", "environment.WIKI_VERSION", "1.10"),
        ("agent: {verbose: false}\nmax_turns: 20", "", "agent.max_turns", 20),
        ("", "TERMINAL_TIMEOUT=1\nSESSION_RESET_HOUR=24", "terminal.timeout", 180),
        ("model: {provider: groq}\nbase_url: http://127.0.0.1:1/wiki", "", "model.base_url", ""),
        ("plugins: [guard]", "", "plugins.enabled", ("guard",)),
        ("agent: {max_turns: Unlimited}", "", "agent.max_turns", 1_000_000),
        ("agent: {max_turns: -1}", "", "agent.max_turns", 1_000_000),
        ("agent: {max_turns: null}", "", "agent.max_turns", 90),
        ("agent: {gateway_timeout: -1}", "", "agent.gateway_timeout", 0),
        ("approvals: {cron_mode: allow}", "", "approvals.cron_mode", "approve"),
        ("approvals: {cron_mode: 'off'}", "", "approvals.cron_mode", "approve"),
        ("approvals: {cron_mode: off}", "", "approvals.cron_mode", "deny"),
        ("session_reset: {mode: never, idle_minutes: 0, at_hour: -1}", "", "session_reset.mode", "none"),
        ("session_reset: {mode: daily, idle_minutes: 0, at_hour: 0}", "", "session_reset.at_hour", 0),
        ("logging: {level: warn, backup_count: 0, max_size_mb: 0}", "", "logging.level", "WARNING"),
        ("gateway: {streaming: {mode: auto}}", "", "streaming.enabled", True),
        ("streaming: {enabled: true, transport: off}", "", "streaming.enabled", False),
        ("platform_toolsets:\n  telegram:\n  discord: []", "", "platform_toolsets", {"discord": ()}),
    ],
)
def test_a_spelling_means_what_it_means_in_hermes_agent(load, config, env, name, expected):
    settings = load(config, env)
    assert (value_of(settings, name), settings.warnings) == (expected, ())


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ("skills: [github, notes]", "config.yaml:1: skills has no effect"),
        ("skills: github", "config.yaml:1: skills has no effect"),
        ("gateway:\n  platforms: [telegram]", "config.yaml:2: gateway.platforms has no effect"),
        ("""custom_providers: '[{"name": "lab"}]'""", "custom_providers has no effect"),
        ("fallback_model: some/model", "fallback_model has no effect"),
        ("gateway:\n  quick_commands:\n    up: uptime", "config.yaml:3: quick_commands.up must be a section"),
        ("security: {website_blocklist: {enabled: true}}", "those sites can be fetched"),
        ("terminal: {cwd: '${TERMINAL_CWD}'}", "${TERMINAL_CWD} is not set"),
    ],
)
def test_what_hermes_agent_passes_over_is_pointed_out_and_stops_nothing(load, home, config, warning):
    settings = load(config, TOKEN)
    [said] = settings.warnings
    assert warning in said
    assert (list(settings.platforms), settings.workspace) == (["telegram"], home.root / "workspace")


def test_of_a_key_that_is_written_twice_the_last_counts_unless_rules_would_be_lost(load):
    settings = load("mcp_servers: {a: {command: a}}\ntimezone: UTC\nmcp_servers: {b: {command: b}}")
    assert list(settings.mcp_servers) == ["b"]
    assert ':3: "mcp_servers" is already on line 1' in settings.warnings[0]
    settings = load("agent: {max_turns: 5, disabled_toolsets: [web]}\nagent: {disabled_toolsets: [web]}")
    assert (settings.agent.max_turns, settings.agent.disabled_toolsets) == (90, ("web",))


@pytest.mark.parametrize(
    "config",
    [
        "approvals: {deny: [git push]}\napprovals: {timeout: 60}",
        "agent: {disabled_toolsets: [terminal]}\nagent: {max_turns: 5}",
        "terminal: {backend: docker}\nterminal: {timeout: 5}",
        "telegram: {allowed_chats: [1]}\ntelegram:",
        "platforms: {telegram: {allowed_chats: [1]}}\nplatforms: {discord: {allowed_chats: [2]}}",
        "plugins: {enabled: [guard]}\nplugins: {enabled: [other]}",
        "platform_toolsets: {telegram: []}\nplatform_toolsets: {discord: []}",
        "mcp_servers: {a: {command: a, tools: {exclude: [x]}}}\nmcp_servers: {a: {command: a}}",
        "my_guard: {block: [x]}\nmy_guard: {log: true}",
    ],
)
def test_a_key_that_is_written_twice_is_refused_if_a_rule_may_be_lost(load, config):
    with pytest.raises(ConfigError, match=r":2: .* is already on line 1"):
        load(config)


def test_a_wrong_value_is_refused_where_it_is_written(load):
    with pytest.raises(ConfigError, match=r"config\.yaml:4: session_reset\.at_hour"):
        load("timezone: UTC\ngateway:\n  session_reset:\n    at_hour: 24")
    with pytest.raises(ConfigError, match="platforms must be a section"):
        load("""platforms: '{"telegram": {"allowed_chats": [1]}}'""")


def test_extensions_read_the_file_as_it_is_written(load):
    settings = load("agent: {max_turns: 0}\ngateway: {platforms: [a]}", "HERMES_AGENT_TIMEOUT=5")
    assert settings.raw == {"agent": {"max_turns": 0}, "gateway": {"platforms": ["a"]}}


def test_the_home_folder_can_be_named_though_no_variable_is_set(load, home):
    settings = load("mcp_servers: {own: {command: '${HERMES_HOME}/server'}}")
    assert (settings.mcp_servers["own"].command, settings.warnings) == (f"{home.root}/server", ())


def test_streaming_can_be_chosen_for_each_platform(load):
    settings = load("streaming: true\ndisplay: {platforms: {discord: {streaming: false}, feishu: {skin: x}}}")
    assert [settings.streams_on(name) for name in ("telegram", "discord", "feishu")] == [True, False, True]


def test_the_older_settings_file_is_not_passed_over_in_silence(load, home):
    (home.root / "gateway.json").write_text('{"platforms": {"telegram": {"enabled": true}}}')
    [said] = load().warnings
    assert "gateway.json is not read" in said
