import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings


@pytest.mark.parametrize(
    ("config", "env", "is_off"),
    [
        ("terminal: {backend: docker}", "", True),
        ("", "TERMINAL_ENV=ssh", True),
        ("terminal: {backend: local}", "TERMINAL_ENV=ssh", False),
    ],
)
def test_commands_meant_for_a_container_never_run_on_the_host(tmp_path, config, env, is_off):
    settings = load_settings(Home(tmp_path), config_text=config, env_text=env)
    assert settings.agent.disabled_toolsets == (("terminal", "file", "code_execution") if is_off else ())
    assert ("tools are off" in " ".join(settings.warnings)) == is_off
