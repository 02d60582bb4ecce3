import pytest

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\ntimezone: UTC\n```\n", ":1: this is a Markdown fence"),
        ("timezone:\xa0UTC\nagent:\n  max_turns: 3\n", ":1: a no-break space follows the colon"),
        ("model:\n  default:\xa0qwen3\n  provider: custom\n", ":2: a no-break space follows the colon"),
        ("model:\n  default:\xa0qwen3\n", ":2: a no-break space follows the colon"),
    ],
)
def test_what_a_paste_brings_along_is_named(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load_settings(Home(tmp_path), config_text=text)


def test_our_variables_count_in_lower_case(tmp_path):
    text = "telegram_bot_token=1:abc\ngateway_allowed_users=7\nopenrouter_api_key=made-up\nother_name=x\n"
    settings = load_settings(Home(tmp_path), env_text=text)
    assert settings.platforms["telegram"].allowed_users == {"7"}
    assert settings.environment["OPENROUTER_API_KEY"] == "made-up"
    assert "OTHER_NAME" not in settings.environment


def test_a_number_that_is_not_finite_is_quoted_as_it_was_written(tmp_path):
    with pytest.raises(ConfigError, match='not "NaN"'):
        load_settings(Home(tmp_path), config_text='terminal: {timeout: "NaN"}')
