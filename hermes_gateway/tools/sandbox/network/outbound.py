"""Connecting to an approved destination, directly or through the proxy that the gateway itself is given."""

import asyncio
import base64
import contextlib
import functools
import ipaddress
import os
import socket
import ssl
from urllib.parse import unquote, urlsplit

import aiohappyeyeballs
from msgspec import Struct

from hermes_gateway.system.net import proxy_for
from hermes_gateway.tools.policy.hosts import Networks, is_own_address, may_connect
from hermes_gateway.tools.sandbox.network.destination import Destination
from hermes_gateway.tools.sandbox.network.refusal import Refusal

CONNECT_SECONDS = 15


class Outbound(Struct, frozen=True):
    """An open connection towards a destination."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    #: The headers that each request needs if the other end is a proxy. None if it is the destination.
    proxy_headers: list[tuple[bytes, bytes]] | None = None


def check_without_lookup(host: str, allowed: Networks) -> None:
    """Raise `Refusal` if the host is an address that may not be reached, or a name for loopback."""
    if f".{host}".endswith(".localhost"):
        host = "::1" if may_connect("::1", allowed) else "127.0.0.1"
    with contextlib.suppress(ValueError):
        _check_address(host, allowed)


def _check_address(address: str, allowed: Networks) -> None:
    if not may_connect(address, allowed):
        kind = "a private address"
    elif is_own_address(address) and not any(ipaddress.ip_address(address) in each for each in allowed):
        kind = "this machine's own address"
    else:
        return
    raise Refusal(
        403, f"{address} is {kind}. The operator can allow it under web.allowed_addresses in config.yaml."
    )


async def connect(to: Destination, allowed: Networks, tunnel: bool) -> Outbound:
    """Open a connection, or raise `Refusal`. A `tunnel` leads to the destination even through a proxy."""
    proxy = proxy_for(f"{'https' if tunnel else 'http'}://{to}")
    place = f"The gateway's own proxy, on the way to {to}," if proxy else str(to)
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await (_through_proxy(proxy, to, tunnel) if proxy else _directly(to, allowed))
    except TimeoutError:
        raise Refusal(504, f"{place} did not answer within {CONNECT_SECONDS} s.") from None
    except (socket.gaierror, ssl.SSLError) as error:
        raise Refusal(502, f"{place} could not be reached: {error.strerror}.") from None
    except (OSError, EOFError, asyncio.LimitOverrunError) as error:
        # The error's own text may name the gateway's proxy.
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "no valid answer"
        if to.host in ("127.0.0.1", "::1"):
            cause += ". That address is the machine's. A server that a command started is at `localhost`"
        raise Refusal(502, f"{place} could not be reached: {cause}.") from None


async def _directly(to: Destination, allowed: Networks) -> Outbound:
    # The addresses that are checked are the ones connected to, so a second look-up cannot change them.
    found = await asyncio.get_running_loop().getaddrinfo(to.host, to.port, type=socket.SOCK_STREAM)
    usable, refusals = [], []
    for each in found:
        try:
            _check_address(str(each[4][0]), allowed)
            usable.append(each)
        except Refusal as refusal:
            refusals.append(refusal)
    if not usable:
        raise Refusal(403, f"{to.host} was not reached, because {refusals[0]}")
    connected = await aiohappyeyeballs.start_connection(usable, happy_eyeballs_delay=0.25)
    return Outbound(*await asyncio.open_connection(sock=connected))


async def _through_proxy(url: str, to: Destination, tunnel: bool) -> Outbound:
    """That proxy looks the name up, so the addresses behind a name cannot be checked here."""
    try:
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        port = {"http": 80, "https": 443}[proxy.scheme]
        port = proxy.port or port
    except (KeyError, ValueError):
        raise Refusal(
            502, "The gateway's HTTPS_PROXY and HTTP_PROXY must be http:// or https:// URLs for commands."
        ) from None
    headers = []
    if proxy.username is not None:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode())))
    tls = await asyncio.to_thread(_tls_context) if proxy.scheme == "https" else None
    reader, writer = await asyncio.open_connection(proxy.hostname, port, ssl=tls)
    if not tunnel:
        return Outbound(reader, writer, headers)
    try:
        lines = [f"CONNECT {to} HTTP/1.1".encode(), f"Host: {to}".encode(), *map(b": ".join, headers)]
        writer.write(b"\r\n".join(lines) + b"\r\n\r\n")
        status = (await reader.readuntil(b"\r\n\r\n"))[9:12]
        if not status.startswith(b"2"):
            raise proxy_refused(to, int(status) if status.isdigit() else 502)
    except BaseException:
        writer.transport.abort()
        raise
    return Outbound(reader, writer)


def proxy_refused(to: Destination, status: int) -> Refusal:
    """Return what to say in place of an error page of the gateway's proxy, which may quote its password."""
    cure = " The operator must check the password in HTTPS_PROXY and HTTP_PROXY." if status == 407 else ""
    return Refusal(502, f"The gateway's own proxy answered {status} for {to}.{cure}")


_tls_context = functools.cache(ssl.create_default_context)
