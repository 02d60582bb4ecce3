"""The base class of adapters, and the types that adapters exchange with the gateway."""

import hermes_gateway.compat.host_api.adapters  # noqa: F401
from hermes_gateway.compat.host_api.shapes import (
    MessageEvent,
    MessageType,
    Platform,
    PlatformConfig,
    SessionSource,
)
from hermes_gateway.platforms.base import BasePlatformAdapter, SendResult

__all__ = [
    "BasePlatformAdapter",
    "MessageEvent",
    "MessageType",
    "Platform",
    "PlatformConfig",
    "SendResult",
    "SessionSource",
]
