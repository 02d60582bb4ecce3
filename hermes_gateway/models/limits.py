"""The time limits of model clients that config.yaml does not set."""

from msgspec import Struct


class ModelLimits(Struct, frozen=True):
    """All values are in seconds."""

    #: How long a `key_command` may run.
    key_command_timeout: float = 30.0
    #: How long a model that is down is tried last in its chain, so that calls do not wait out its retries.
    fallback_cooldown: float = 60.0
    #: How long tools that a server refused stay left out. They are then offered again, since servers change.
    refused_tools_expiry: float = 6 * 3600.0


DEFAULT_LIMITS = ModelLimits()
