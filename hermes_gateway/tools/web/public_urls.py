"""Which URLs a service that reads pages may be shown. All others are fetched from this machine."""

import asyncio
import ipaddress
import re
import socket

from yarl import URL

from hermes_gateway.tools.policy.hosts import Networks, canonical_host, may_connect

#: A parameter with such a name opens a private page to whoever has the link.
_GRANTS_ACCESS = re.compile(
    r"token|secret|passw|credential|signature|session|jwt|key$|^(auth|sig|pwd)$", re.I
)


async def is_public(url: URL, allowed: Networks) -> bool:
    """Whether the URL holds no login or key, and none of its addresses is private or the operator's own."""
    if url.raw_user or url.raw_password or any(map(_GRANTS_ACCESS.search, url.query)):
        return False
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    except OSError:
        return False
    return all(_is_public_address(str(address[0]), allowed) for *_, address in found)


def _is_public_address(host: str, allowed: Networks) -> bool:
    # A home or an office may have public addresses, as it does with IPv6.
    address = ipaddress.ip_address(canonical_host(host) or host)
    return may_connect(host, ()) and not any(address in network for network in allowed)
