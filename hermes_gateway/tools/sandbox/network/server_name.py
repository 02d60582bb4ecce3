"""Checking that a TLS connection asks for the site that was approved.

A content network serves many sites from one address, and picks one by the name in the client's first
message. Without this check, a yes to a package index would reach every other customer of its network.
"""

import asyncio
import contextlib
import ssl

from hermes_gateway.tools.policy.hosts import canonical_host

_MAX_HELLO_BYTES = 64 << 10


async def read_hello(reader: asyncio.StreamReader, received: bytes) -> tuple[str | None, bytes]:
    """Return the host that the TLS hello names, if any, and `received` with all that was read."""
    names: list[str | None] = []

    def record(_socket: object, name: str | None, _context: object) -> int:
        names.append(name and canonical_host(name))
        return ssl.ALERT_DESCRIPTION_ACCESS_DENIED

    # OpenSSL parses the hello as if to answer it. Its answer is thrown away.
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = record
    tls = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    incoming.write(received)
    with contextlib.suppress(ssl.SSLError):
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
            if len(received) > _MAX_HELLO_BYTES or not (more := await reader.read(_MAX_HELLO_BYTES)):
                break
            incoming.write(more)
            received += more
    return names[0] if names else None, received
