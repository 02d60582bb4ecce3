"""Receiving events that Feishu posts to the gateway. An event is answered once it is stored."""

import hmac
from collections.abc import Awaitable, Callable

import aiohttp
import structlog
from aiohttp import web
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.platforms.feishu.options import Options
from hermes_gateway.platforms.listener import listen_on
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.system.health import Direction

log = structlog.get_logger("hermes.feishu")


class _Encrypted(Struct):
    encrypt: str


class _Header(Struct, frozen=True):
    token: str = ""


class _Request(Struct):
    type: str = ""
    challenge: str = ""
    token: str = ""
    header: _Header = _Header()


class Webhook:
    """Listens on a port, authenticates each request, and passes its event to `on_event`."""

    def __init__(
        self, options: Options, receiving: Direction, on_event: Callable[[bytes], Awaitable[None]]
    ) -> None:
        self._options = options
        self._receiving = receiving
        self._on_event = on_event
        self._refusals = LogThrottle()

    async def listen(self, _http: aiohttp.ClientSession) -> None:
        options = self._options
        route = web.post("/" + options.webhook_path.lstrip("/"), self._handle)
        await listen_on(options.webhook_host, options.webhook_port, route, self._receiving, "FEISHU_WEBHOOK")

    async def _handle(self, request: web.Request) -> web.Response:
        body = await request.read()
        try:
            payload, challenge = self._authenticate(request, body)
        except transport.UNREADABLE:
            if self._refusals.add():
                log.warning(
                    "Refused a webhook request. If Feishu sent it, check FEISHU_ENCRYPT_KEY and "
                    "FEISHU_VERIFICATION_TOKEN",
                    refused_so_far=self._refusals.count,
                )
            # One answer for every cause: telling bad padding from the rest would help to decrypt events.
            return web.Response(status=401)
        self._receiving.succeeded()
        if challenge is not None:
            return web.json_response({"challenge": challenge})
        try:
            await self._on_event(payload)
        except PlatformError as error:
            log.warning("An event is left for Feishu to send again", error=str(error))
            return web.Response(status=503)
        return web.json_response({})

    def _authenticate(self, request: web.Request, body: bytes) -> tuple[bytes, str | None]:
        """Return the plain payload, and its challenge if it is one. Raise `ValueError` if it is forged."""
        key, token = self._options.encrypt_key, self._options.verification_token
        payload, signed = body, True
        if key:
            # Only an app with an Encrypt Key pays for importing cryptography.
            from hermes_gateway.platforms.feishu import crypto

            timestamp, nonce, signature = (
                request.headers.get(f"X-Lark-{name}", "")
                for name in ("Request-Timestamp", "Request-Nonce", "Signature")
            )
            signed = _same(signature, crypto.signature(key, timestamp, nonce, body))
            payload = crypto.decrypt(key, outside_json.decode(body, _Encrypted).encrypt)
        plain = outside_json.decode(payload, _Request)
        if token and not _same(plain.header.token or plain.token, token):
            raise ValueError("wrong token")
        # Feishu does not sign the challenge.
        if plain.type == "url_verification":
            return payload, plain.challenge
        if not signed:
            raise ValueError("wrong signature")
        return payload, None


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
