"""The spec of inbound webhooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.config.traits import Traits
from hermes_gateway.platforms.spec import PlatformSpec

if TYPE_CHECKING:
    from hermes_gateway.platforms.base import BasePlatformAdapter


def _adapter_class() -> type[BasePlatformAdapter]:
    # Only a process that uses this platform pays for importing it.
    from hermes_gateway.platforms.webhook.adapter import WebhookAdapter

    return WebhookAdapter


SPEC = PlatformSpec(
    name="webhook",
    adapter_class=_adapter_class,
    traits=Traits(unattended=True),
)
