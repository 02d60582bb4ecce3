"""The console's server: static files for anyone on loopback, data only for whoever has the token.

The token travels in the link's fragment and then in a header. A cookie would go to every port of this host.
"""

import asyncio
import contextlib
import hmac
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from hermes_gateway import outside_json
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.console.pages import Pages
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.control.client import ControlError
from hermes_gateway.system import net

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

STATIC = Path(__file__).with_name("static")
#: The user that the chat box writes as. Its direct chat has the same id.
USER = "owner"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class _ChatMessage(msgspec.Struct):
    text: str


class Dashboard:
    """The web server of `hermes dashboard`, with a token that lasts as long as the process."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._token = secrets.token_urlsafe(24)
        self._pages = Pages(home)

    @contextlib.asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[str]:
        """Serve during the block, and yield the link to open, which includes the token."""
        routes = [
            web.get(
                f"/{path.name.removesuffix('index.html')}",
                self._with_access_checks(partial(_file, path), False),
            )
            for path in STATIC.iterdir()
        ]
        routes += [
            web.get("/api/stream", self._with_access_checks(self._stream)),
            web.post("/api/say", self._with_access_checks(self._say)),
            web.get("/api/{page}", self._with_access_checks(self._page)),
        ]
        async with net.serve("127.0.0.1", port, routes) as bound:
            yield f"http://127.0.0.1:{bound}/#token={self._token}"

    def _with_access_checks(self, handler: Handler, needs_token: bool = True) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            host = request.headers.get("Host", "")
            # Any port is accepted, since the near end of an SSH tunnel may have another.
            if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
                return _json({"error": "This console answers only to 127.0.0.1 and localhost."}, 403)
            if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
                return _json({"error": "Another site may not use this console."}, 403)
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if needs_token and not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                return _json({"error": "Open the whole link that `hermes dashboard` printed."}, 401)
            try:
                return await handler(request)
            except (ValueError, OverflowError, msgspec.DecodeError) as error:
                return _json({"error": str(error)}, 400)
            except (ControlError, ConfigError) as error:
                return _json({"error": str(error)}, 503)

        return guarded

    async def _page(self, request: web.Request) -> web.Response:
        return _json(await asyncio.to_thread(self._pages.read, request.match_info["page"], request.query))

    async def _say(self, request: web.Request) -> web.Response:
        message = outside_json.decode(await request.read(), _ChatMessage)
        await asyncio.to_thread(control_client.call, self._home, "fake.post", text=message.text, user=USER)
        return _json({})

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        """Stream lines of JSON, each a list of items, until the gateway stops. The first list is empty."""
        async with self._control_stream("hooks.tail") as tail, self._control_stream("fake.watch") as replies:
            response = web.StreamResponse(headers=_HEADERS | {"Content-Type": "application/x-ndjson"})
            await response.prepare(request)

            async def relay(reader: asyncio.StreamReader, items: Callable[[Any], list[Any]]) -> None:
                with contextlib.suppress(ConnectionError):
                    async for line in reader:
                        if found := items(msgspec.json.decode(line).get("item") or ()):
                            await response.write(msgspec.json.encode(found) + b"\n")

            await response.write(b"[]\n")
            await asyncio.gather(relay(tail, list), relay(replies, _own_reply))
        return response

    @contextlib.asynccontextmanager
    async def _control_stream(self, method: str) -> AsyncIterator[asyncio.StreamReader]:
        """Call a streaming method of the gateway, and yield its reader once the stream has begun."""
        try:
            with control_client.socket_address(self._home) as address:
                reader, writer = await asyncio.open_unix_connection(address, limit=1 << 26)
        except OSError:
            raise ControlError("No gateway is running.") from None
        with contextlib.closing(writer):
            writer.write(msgspec.json.encode({"method": method}) + b"\n")
            if error := msgspec.json.decode(await reader.readline()).get("error"):
                raise ControlError(error)
            yield reader


def _own_reply(sent: Any) -> list[Any]:
    return [sent | {"type": "reply", "at": time.time()}] if sent and sent["chat"] == USER else []


async def _file(path: Path, _request: web.Request) -> web.Response:
    kind = _TYPES[path.suffix]
    return web.Response(body=path.read_bytes(), content_type=kind, charset="utf-8", headers=_HEADERS)


def _json(value: object, status: int = 200) -> web.Response:
    body = outside_json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json", headers=_HEADERS)
