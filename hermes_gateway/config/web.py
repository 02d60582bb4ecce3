"""The `web` section of config.yaml."""

from msgspec import Struct

from hermes_gateway.config.amounts import Count


class Web(Struct, frozen=True):
    """Which services search and read the web, and which addresses may be reached."""

    #: Private addresses and networks that may be reached all the same.
    allowed_addresses: tuple[str, ...] = ()
    # These are plain text, so that a home which names a service that is not offered here still loads.
    backend: str = ""
    search_backend: str = ""
    extract_backend: str = ""
    #: How much of each page one call of `web_extract` returns.
    extract_char_limit: Count = 15_000
