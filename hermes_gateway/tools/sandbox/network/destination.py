"""Reading where a request to the proxy wants to go."""

import re

import h11
from msgspec import Struct

from hermes_gateway.tools.policy.hosts import canonical_host
from hermes_gateway.tools.sandbox.network.refusal import Refusal

_AUTHORITY = re.compile(r"(?:\[([^\]]*:[^\]]*)\]|([^:\[\]]+))(?::([0-9]{1,5}))?")
_HTTP_URL = re.compile(r"http://([^/?#]*)([^#]*)", re.IGNORECASE)


class Destination(Struct, frozen=True):
    """A host, in the spelling of `canonical_host`, and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_address(self) -> bool:
        return ":" in self.host or self.host.replace(".", "").isdigit()

    @property
    def host_header(self) -> str:
        return str(self).removesuffix(":80")


def destination_of(request: h11.Request, within: Destination | None = None) -> tuple[Destination, str]:
    """Return the request's destination, and its path unless it is a CONNECT. Raises `Refusal`.

    `within` is where the tunnel leads, if the request was sent through one.
    """
    target = request.target.decode("ascii")
    if within:
        if request.method == b"CONNECT" or not target.startswith("/"):
            raise Refusal(400, f"A request through a tunnel to {within} must name only a path.")
        return within, target
    if request.method == b"CONNECT":
        return _parse_authority(target, default_port=0), ""
    if not (url := _HTTP_URL.fullmatch(target)):
        raise Refusal(400, "The proxy takes CONNECT, or a request for a whole http:// URL.")
    authority, path = url.groups()
    return _parse_authority(authority, default_port=80), path if path.startswith("/") else f"/{path}"


def _parse_authority(text: str, default_port: int) -> Destination:
    if parts := _AUTHORITY.fullmatch(text):
        host, port = canonical_host(parts[1] or parts[2]), int(parts[3] or default_port)
        if host and 0 < port < 65536:
            return Destination(host, port)
    raise Refusal(400, "The proxy was given an invalid host or port.")
