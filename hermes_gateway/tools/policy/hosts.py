"""Which hosts may be reached. Commands, through the proxy, and tools that take a URL share these rules."""

import ipaddress
from collections.abc import Iterable, Sequence

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.tools.base import Concern

#: IPv6 ranges whose last 32 bits are the IPv4 address that is really reached.
_CARRY_IPV4 = [ipaddress.ip_network(text) for text in ("::ffff:0:0/96", "64:ff9b::/96")]

Networks = Sequence[ipaddress.IPv4Network | ipaddress.IPv6Network]


def allowed_networks(addresses: Iterable[str]) -> Networks:
    """Parse `web.allowed_addresses`, the private addresses that may be reached. Raises `ConfigError`."""
    try:
        return [ipaddress.ip_network(text, strict=False) for text in addresses]
    except ValueError as error:
        raise ConfigError(
            f"config.yaml: web.allowed_addresses: {error}. Write it like 192.168.1.20 or 10.0.0.0/8."
        ) from None


def may_connect(host: str, allowed: Networks) -> bool:
    """Whether an IP address is public, or lies in one of the allowed networks."""
    address = ipaddress.ip_address(host)
    if any(address in network for network in _CARRY_IPV4):
        address = ipaddress.IPv4Address(address.packed[-4:])
    if any(address in network for network in allowed):
        return True
    if isinstance(address, ipaddress.IPv6Address) and (address.sixtofour or address.is_site_local):
        return False
    return address.is_global and not address.is_multicast and not address.is_reserved


def host_grant(host: str, port: int) -> str:
    """Return the grant for a host. One without a port stands for the web's two ports."""
    name = f"[{host}]" if ":" in host else host.lower().removesuffix(".")
    return f"host:{name}" if port in (80, 443) else f"host:{name}:{port}"


def host_concern(host: str, port: int, action: str, reason: str) -> Concern:
    """Return the question about a host. A yes holds for the rest of the session."""
    return Concern(action, reason, (host_grant(host, port),), lasting=True)
