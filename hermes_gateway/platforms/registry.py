"""The built-in adapters, each imported only when it is asked for."""

import importlib

from hermes_gateway.platforms.base import BasePlatformAdapter

ADAPTERS = {
    "fake": "fake.adapter:FakeAdapter",
    "telegram": "telegram.adapter:TelegramAdapter",
    "discord": "discord.adapter:DiscordAdapter",
    "feishu": "feishu.adapter:FeishuAdapter",
    "dingtalk": "dingtalk.adapter:DingTalkAdapter",
}


def adapter_class(name: str) -> type[BasePlatformAdapter]:
    module, _, attribute = ADAPTERS[name].partition(":")
    found: type[BasePlatformAdapter] = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)
    return found
