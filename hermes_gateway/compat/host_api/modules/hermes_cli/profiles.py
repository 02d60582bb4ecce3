"""The name of the profile in use."""

from hermes_gateway.config.paths import Home


def get_active_profile_name() -> str:
    return Home.current().profile
