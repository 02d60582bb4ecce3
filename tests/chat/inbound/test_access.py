import contextlib
import sqlite3

import pytest

from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Source
from hermes_gateway.platforms.registry import load_settings


@pytest.mark.parametrize(("platform", "is_served"), [("fake", True), ("cli", False), ("relay", False)])
def test_only_the_fake_platform_needs_no_allow_list(tmp_path, platform, is_served):
    """A plugin's platform may have any name, even that of the command line."""
    settings = load_settings(Home(tmp_path), config_text=f"platforms: {{{platform}: true}}", env_text="")
    assert platform in settings.platforms
    role = AccessControl(LiveSettings(settings)).role_of(Source(platform, "7", "7"))
    assert (role is not None) == is_served


async def test_only_those_on_a_list_are_served_and_lists_apply_on_save(gateway, telegram, model):
    gateway.set_env(TELEGRAM_REQUIRE_MENTION="true", TELEGRAM_MENTION_PATTERNS="^hey bot")
    await gateway.start()
    stranger, group = telegram.stranger, telegram.group
    await telegram.say("from-a-stranger", user=stranger)
    await telegram.say("from-a-stranger", user=stranger, chat=group, mention=True)
    await telegram.say("among ourselves", chat=group)
    assert await telegram.ask("for you", chat=group, mention=True) == "echo: for you"
    assert await telegram.ask("Hey bot, hi", chat=group, user=telegram.friend) == "echo: Hey bot, hi"
    assert [len(request.messages) for request in model.requests] == [1, 1]
    assert f"user={stranger}" in gateway.log
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        assert database.execute("SELECT count(*) FROM seen").fetchone() == (2,)

    gateway.set_env(TELEGRAM_ALLOW_ALL_USERS="true")
    await gateway.reload()
    assert await telegram.ask("now?", user=stranger) == "echo: now?"
    assert not {"terminal", "read_file", "send_message"} & set(model.requests[-1].tools)
    assert "not available" in await telegram.ask("/sethome", user=stranger)


async def test_a_real_platform_needs_a_model(gateway):
    gateway.set_env(TELEGRAM_BOT_TOKEN="1:made-up-token")
    gateway.configure(platforms={"telegram": {"extra": {"base_url": "http://127.0.0.1:9/bot"}}})
    refused = await gateway.cli("run")
    assert refused.code == 78
    assert "telegram is switched on, and needs a model" in refused.err
