"""Which hosts may be reached. Commands, through the proxy, and tools that take a URL share these rules."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Iterable, Sequence

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.tools.base import Concern

#: IPv6 ranges whose last 32 bits are the IPv4 address that is really reached.
_CARRY_IPV4 = [ipaddress.ip_network(text) for text in ("::ffff:0:0/96", "64:ff9b::/96")]
_HOST_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")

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


def is_own_address(host: str) -> bool:
    """Whether an IP address is one of this machine's. It sends nothing."""
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
            # Where `ip_nonlocal_bind` lets any address be bound, this fails for a foreign IPv4 one.
            probe.connect(probe.getsockname())
    except OSError:
        return False
    return True


def canonical_host(text: str) -> str | None:
    """Return the one spelling of a host that is shown, granted and connected to, or None if it is invalid.

    An international name must be in its `xn--` form, and stays so, where it cannot pass for another.
    """
    if not text.isascii() or "%" in text:
        return None
    if ":" in text:
        with contextlib.suppress(ValueError):
            address = ipaddress.IPv6Address(text)
            return str(address.ipv4_mapped or address)
    name = text.lower().removesuffix(".")
    if len(name) > 253 or not _HOST_NAME.fullmatch(name):
        return None
    # Resolvers read `0x7f.1` and `2130706433` as addresses too.
    with contextlib.suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(name))
    return name


def host_grant(host: str, port: int) -> str:
    """Return the grant for a host. One without a port stands for the web's two ports."""
    name = f"[{host}]" if ":" in host else host.lower().removesuffix(".")
    return f"host:{name}" if port in (80, 443) else f"host:{name}:{port}"


def host_concern(host: str, port: int, action: str, reason: str) -> Concern:
    """Return the question about a host. A yes holds for the rest of the session."""
    return Concern(action, reason, (host_grant(host, port),), lasting=True)
