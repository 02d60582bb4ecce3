"""The spec of Feishu, which is called Lark outside China."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.platforms.spec import PlatformSpec

if TYPE_CHECKING:
    from hermes_gateway.platforms.base import BasePlatformAdapter


def _adapter_class() -> type[BasePlatformAdapter]:
    # Only a process that uses this platform pays for importing it.
    from hermes_gateway.platforms.feishu.adapter import FeishuAdapter

    return FeishuAdapter


SPEC = PlatformSpec(
    name="feishu",
    adapter_class=_adapter_class,
    credentials=("app_id", "app_secret"),
    defaults={"require_mention": True},
    setup_hint="Make an app with a bot at https://open.feishu.cn/app.",
    listening_hint="Feishu shows me these messages only if my app has the permission `im:message.group_msg`.",
)
