from hermes_gateway.platforms.feishu.adapter import FeishuAdapter

__all__ = ["FeishuAdapter"]
