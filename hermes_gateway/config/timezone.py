"""The time zone in which the gateway tells the time and runs its jobs."""

import os
from zoneinfo import ZoneInfo

from hermes_gateway.config.settings import Settings


def zone_of(settings: Settings) -> ZoneInfo:
    """Return the configured time zone, or else the machine's, or else UTC."""
    environment = settings.environment
    machine = environment.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    for name in filter(None, (settings.timezone, environment.get("HERMES_TIMEZONE", ""), machine)):
        try:
            return ZoneInfo(name.rpartition("zoneinfo/")[2])
        except (LookupError, ValueError, OSError):
            continue
    try:
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file, key="localtime")
    except (ValueError, OSError):
        return ZoneInfo("UTC")
