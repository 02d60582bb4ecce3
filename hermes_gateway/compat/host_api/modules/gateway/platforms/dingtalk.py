from hermes_gateway.platforms.dingtalk.adapter import DingTalkAdapter

__all__ = ["DingTalkAdapter"]
