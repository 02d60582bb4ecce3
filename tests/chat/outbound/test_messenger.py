from types import SimpleNamespace

import pytest

from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.platforms.registry import load_settings


@pytest.mark.parametrize("error", [PlatformError, RuntimeError])
async def test_a_platform_that_cannot_list_its_channels_hides_no_others(tmp_path, error):
    async def broken():
        raise error("no list")

    async def working():
        return {"7": "general"}

    settings = LiveSettings(load_settings(Home(tmp_path), config_text="", env_text=""))
    adapters = {"one": SimpleNamespace(channels=broken), "two": SimpleNamespace(channels=working)}
    *_, first, second = await Messenger(settings, adapters, outbox=None, attach_files=None).targets()
    assert (first, second) == ("The channels of one cannot be listed now: no list", "two:7 (#general)")
