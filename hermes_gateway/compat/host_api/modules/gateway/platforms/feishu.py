"""The Feishu adapter, for hooks that patch `send`."""

from hermes_gateway.platforms.feishu.adapter import FeishuAdapter

__all__ = ["FeishuAdapter"]
