"""hermes-agent's rules on who may talk, and where, hold here too."""

import pytest

from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.platforms.registry import load_settings

ENV = "TELEGRAM_BOT_TOKEN=1:abc\nTELEGRAM_ALLOWED_USERS=ada,bob\nTELEGRAM_ALLOW_ALL_USERS=true\n"
PEOPLE = ["ada", "bob", "eve"]


def access_with(folder, rules):
    settings = load_settings(Home(folder), config_text=f"telegram: {{{rules}}}", env_text=ENV)
    return AccessControl(LiveSettings(settings))


def source_of(user, chat="", topic=""):
    return Source("telegram", chat or user, user, "forum" if chat else "dm", topic)


@pytest.mark.parametrize(
    ("rules", "place", "served"),
    [
        ("dm_policy: open", (), PEOPLE),
        ("dm_policy: Disabled", (), []),
        ("dm_policy: disabled", ("g",), PEOPLE),
        ("dm_policy: allowlist", (), ["ada", "bob"]),
        ("extra: {dm_policy: pairing}", (), ["ada", "bob"]),
        ("allowed_topics: [7]", ("g", "7"), PEOPLE),
        ("allowed_topics: [7]", ("g", "8"), []),
        ("allowed_topics: [7]", ("g",), []),
        ("allowed_topics: [7]", (), PEOPLE),
        ("allowed_topics: 1, ignored_threads: []", ("g",), PEOPLE),
        ("ignored_threads: '7,8'", ("g", "8"), []),
        ("group_policy: admin_only, admins: [bob]", ("g",), ["bob"]),
        ("default_group_policy: disabled, group_rules: {g: {policy: open}}", ("g",), PEOPLE),
        ("default_group_policy: disabled, group_rules: {g: {policy: open}}", ("h",), []),
        ("group_rules: {g: {policy: allowlist, allowlist: [ada]}}", ("g",), ["ada"]),
        ("group_rules: {g: {policy: blacklist, blacklist: [ada]}}", ("g",), ["bob", "eve"]),
    ],
)
def test_who_is_served(tmp_path, rules, place, served):
    access = access_with(tmp_path, rules)
    assert [user for user in PEOPLE if access.role_of(source_of(user, *place))] == served


def test_a_groups_rule_can_require_a_mention(tmp_path):
    access = access_with(tmp_path, "group_rules: {g: {require_mention: true}}")
    assert [access.is_for_us(Inbound("1", source_of("ada", chat), "hi")) for chat in "gh"] == [False, True]


def test_where_admins_are_named_others_keep_only_the_listed_commands(tmp_path):
    rules = "allow_admin_from: [ada], user_allowed_commands: [/model], require_admin_for_exec_approval: true"
    access = access_with(tmp_path, rules)
    roles = [access.role_of(source_of(user)) for user in PEOPLE]
    assert [role.may_use_command("yolo") for role in roles] == [True, False, False]
    assert [role.may_use_command("model") for role in roles] == [True, True, False]
    assert [role.approves or role.may_use_command("approve") for role in roles] == [True, False, False]


def test_a_restriction_in_the_older_settings_file_counts(tmp_path):
    (tmp_path / "gateway.json").write_text('{"platforms": {"telegram": {"extra": {"allowed_chats": ["g"]}}}}')
    access = access_with(tmp_path, "")
    assert [bool(access.role_of(source_of("ada", chat))) for chat in "gh"] == [True, False]
