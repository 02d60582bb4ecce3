"""The DingTalk adapter, for hooks that patch `send`."""

from hermes_gateway.platforms.dingtalk.adapter import DingTalkAdapter

__all__ = ["DingTalkAdapter"]
