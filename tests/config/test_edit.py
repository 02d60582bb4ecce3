from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.edit import set_config, set_env
from hermes_gateway.platforms.registry import load_settings

CONFIG = """\
# My settings
agent:
    max_turns: 5  # enough
    disabled_toolsets:
        - 'files'

someone_elses: {id: 007, switch: on, when: 12:30, nothing: null}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_setting_a_key_changes_that_value_alone(home, newline):
    target = home.root / "dotfiles.yaml"
    target.write_bytes(CONFIG.replace("\n", newline).encode())
    home.config.symlink_to(target)
    set_config(home, ["agent", "max_turns"], 7, load_settings)
    assert target.read_bytes().decode() == CONFIG.replace(": 5", ": 7").replace("\n", newline)
    assert home.config.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("before", ["", "# only a note", "---\n# note\n", "{}\n", "model: m\napprovals:\n"])
def test_sections_are_made_as_needed(home, before):
    home.config.write_text(before)
    set_config(home, ["model", "base_url"], "http://localhost/v1", load_settings)
    set_config(home, ["approvals", "mode"], "off", load_settings)
    saved = yaml.safe_load(home.config.read_text())
    assert (saved["model"]["base_url"], saved["approvals"]) == ("http://localhost/v1", {"mode": "off"})
    assert saved["model"].get("default") == ("m" if "model" in before else None)
    assert ("note" in home.config.read_text()) == ("note" in before)


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("agent: {max_turns: 5}", "must be a whole number"),
        ("agent: [", "not valid YAML"),
    ],
)
def test_an_edit_that_would_do_harm_leaves_the_file_alone(home, before, message):
    home.config.write_text(before)
    with pytest.raises(ConfigError, match=message):
        set_config(home, ["agent", "max_turns"], 1.5, load_settings)
    assert home.config.read_text() == before
    assert [path.name for path in home.root.iterdir()] == ["config.yaml"]


def test_a_value_that_an_anchor_shares_changes_in_one_place_only(home):
    home.config.write_text("base: &shared {max_turns: 5}\nagent: *shared")
    set_config(home, ["agent", "max_turns"], 7, load_settings)
    assert yaml.safe_load(home.config.read_text()) == {"base": {"max_turns": 5}, "agent": {"max_turns": 7}}


def test_setting_a_variable_keeps_the_rest_of_the_file(home):
    home.env.write_text("# keys\n\nexport A=1 # first\nB='two\nA=lines'\nA=again\nC=3")
    set_env(home, "A", "x y", load_settings)
    set_env(home, "D", "-100", load_settings)
    set_env(home, "C", None, load_settings)
    assert home.env.read_text() == "# keys\n\nexport A='x y' # first\nB='two\nA=lines'\nD=-100\n"
    assert home.env.stat().st_mode & 0o777 == 0o600


def test_edits_made_at_the_same_time_all_count(home):
    names = [f"NAME_{number}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: set_env(home, name, "1", load_settings), names))
    assert set(names) <= load_settings(home).environment.keys()
