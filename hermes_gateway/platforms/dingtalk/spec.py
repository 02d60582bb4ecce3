"""The spec of DingTalk."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.platforms.spec import PlatformSpec

if TYPE_CHECKING:
    from hermes_gateway.platforms.base import BasePlatformAdapter


def _adapter_class() -> type[BasePlatformAdapter]:
    # Only a process that uses this platform pays for importing it.
    from hermes_gateway.platforms.dingtalk.adapter import DingTalkAdapter

    return DingTalkAdapter


SPEC = PlatformSpec(
    name="dingtalk",
    adapter_class=_adapter_class,
    credentials=("client_id", "client_secret"),
    setup_hint="Make an app with a robot in Stream mode at https://open-dev.dingtalk.com.",
    delivers_group_talk=False,
)
