"""Platforms as hermes-agent lets them be written."""

import pytest

from hermes_gateway.config.platforms import ChatSettings

FEISHU = "FEISHU_APP_ID=a\nFEISHU_APP_SECRET=b\n"


def test_channel_overrides_set_a_chats_model_and_prompt(load):
    overrides = "{a: {provider: groq, model: m, system_prompt: Be brief.}, b: {provider: groq}}"
    chats = load(f"feishu: {{channel_overrides: {overrides}}}", FEISHU).platforms["feishu"].chats
    assert chats == {"a": ChatSettings("groq:m", "Be brief."), "b": ChatSettings()}


@pytest.mark.parametrize(
    ("config", "env", "warning"),
    [
        ("", "FEISHU_GROUP_POLICY=blacklist", ".env:3: FEISHU_GROUP_POLICY cannot be blacklist"),
        ("feishu: {allow_bots: true}", "", "config.yaml:1: allow_bots cannot be True, so it is none"),
    ],
)
def test_a_rule_that_we_lack_is_pointed_out_and_stops_nothing(load, config, env, warning):
    settings = load(config, FEISHU + env)
    [said] = settings.warnings
    assert warning in said
    feishu = settings.platforms["feishu"]
    assert (feishu.group_policy, feishu.allow_bots) == ("allowlist", "none")
