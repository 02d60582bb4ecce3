"""Lines of .env that hermes-agent runs with."""

import pytest

from hermes_gateway.config.errors import ConfigError


def test_a_shells_alias_is_pointed_out_and_stops_nothing(load):
    settings = load("", "A=1\nalias ll='ls -l'\nB=2\n")
    [said] = settings.warnings
    assert (".env:2:" in said, settings.environment["B"]) == (True, "2")


@pytest.mark.parametrize(
    "text",
    [
        'TELEGRAM_ALLOWED_CHATS="1',
        'NOTE="a\nTELEGRAM_ALLOWED_CHATS=1\nB="x"',
        'HERMES_SAFE_MODE="1',
        "HERMES_SAFE_MODE=“1”",
        "DENIED=“git push”",
        "GITHUB_HOOK_SECRET='it's me'",
        'IRC_IGNORED_CHATS="#a',
    ],
)
def test_a_bad_line_that_would_lose_a_rule_is_refused(load, text):
    with pytest.raises(ConfigError, match=r"\.env:1: .*(cannot be read|curly quotes)"):
        load("approvals: {deny: ['${DENIED}']}", text)


def test_invisible_characters_in_a_pasted_key_are_dropped(load):
    assert load("", "GROQ_API_KEY=\u200babc\u2060def").environment["GROQ_API_KEY"] == "abcdef"


def test_a_variable_may_be_named_as_other_mcp_clients_name_it(load):
    settings = load("mcp_servers: {a: {command: a, env: {KEY: '${env:MINE}'}}}", "MINE=x")
    assert settings.mcp_servers["a"].env == {"KEY": "x"}
