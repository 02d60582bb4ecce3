"""The spec of the fake platform, which only the terminal and the control socket can reach."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.config.traits import Traits
from hermes_gateway.platforms.spec import PlatformSpec

if TYPE_CHECKING:
    from hermes_gateway.platforms.base import BasePlatformAdapter


def _adapter_class() -> type[BasePlatformAdapter]:
    # Only a process that uses this platform pays for importing it.
    from hermes_gateway.platforms.fake.adapter import FakeAdapter

    return FakeAdapter


SPEC = PlatformSpec(
    name="fake",
    adapter_class=_adapter_class,
    traits=Traits(local=True, always_on=True),
)
