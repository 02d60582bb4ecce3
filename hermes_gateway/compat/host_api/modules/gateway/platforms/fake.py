"""The fake adapter, for hooks that patch `send`."""

from hermes_gateway.platforms.fake.adapter import FakeAdapter

__all__ = ["FakeAdapter"]
