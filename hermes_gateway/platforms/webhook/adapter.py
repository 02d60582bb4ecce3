"""Serves `POST /webhooks/<route>`. A delivery is in the inbox before it gets its 202.

It is a platform that only receives, so the gateway keeps it listening and reports on it like any other.
"""

import os
import time
from collections import deque

import structlog
from aiohttp import web

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.options import read_options
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.config.roles import WEBHOOK
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.listener import listen_on
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.platforms.unattended import TurnStarter, UnattendedAdapter
from hermes_gateway.platforms.webhook import request as reading
from hermes_gateway.platforms.webhook.checks import RouteChecks
from hermes_gateway.platforms.webhook.routes import Route, WebhookSettings, read_route
from hermes_gateway.platforms.webhook.template import as_markdown, fill
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.webhooks")

#: Past this many waiting turns and messages, deliveries are refused, so that chats keep their room.
MAX_BACKLOG = 1000


class _Refusal(Exception):
    """A delivery is turned down with this HTTP status. A `wait` in seconds becomes its Retry-After."""

    def __init__(self, status: int, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.status, self.wait = status, wait


class WebhookAdapter(UnattendedAdapter):
    """Turns each authentic POST into a turn, or into a message that is passed on as it is."""

    name = "webhook"

    def __init__(self, settings: PlatformSettings, host: Host, turns: TurnStarter, faults: Faults) -> None:
        super().__init__(settings, host, turns, faults)
        self._options = read_options(settings, WebhookSettings)
        self._routes: dict[str, Route] = {}
        problems = {}
        for name in self._options.routes:
            try:
                self._routes[name] = read_route(settings, self._options, name)
            except ConfigError as error:
                problems[name] = str(error)
        if not self._routes:
            raise ConfigError("\n".join(problems.values()) or "platforms.webhook has no routes. Add one.")
        self._checks = RouteChecks(self.name, self._routes, turns, faults)
        for name, problem in problems.items():
            self._checks.report(name, problem)
        #: When each route's latest deliveries were taken.
        self._taken = {name: deque[float](maxlen=route.rate_limit) for name, route in self._routes.items()}
        self._refusals = LogThrottle()

    async def listen(self) -> None:
        options, route = self._options, web.post("/webhooks/{route}", self._handle)
        await listen_on(options.host, options.port, route, self.receiving, "WEBHOOK", options.max_body_bytes)

    async def keep_checking(self) -> None:
        await self._checks.run()

    def after_reload(self) -> None:
        self._checks.check_again()

    async def _handle(self, request: web.Request) -> web.Response:
        name = request.match_info["route"]
        try:
            outcome = await self._take(name, request)
        except _Refusal as refusal:
            # What an authentic sender loses is always logged.
            if self._refusals.add() or refusal.status not in (401, 404, 413):
                count = self._refusals.count
                log.warning(f"Refused a delivery: {refusal}", route=name[:80], refused_so_far=count)
            headers = {"Retry-After": str(int(refusal.wait) + 1)} if refusal.wait else None
            return web.json_response({"error": str(refusal)}, status=refusal.status, headers=headers)
        self.receiving.succeeded()
        log.info("A delivery arrived", route=name, outcome=outcome)
        return web.json_response({"status": outcome}, status=202 if outcome == "accepted" else 200)

    async def _take(self, name: str, request: web.Request) -> str:
        """Return `accepted`, `duplicate` or `ignored`, or raise `_Refusal`."""
        if (route := self._routes.get(name)) is None:
            raise _Refusal(404, "there is no such route")
        body = await self._read(request)
        if not reading.is_authentic(request.headers, body, route.secret):
            raise _Refusal(401, "the signature or token does not match the route's secret")
        try:
            payload = reading.payload_of(body, request.content_type)
            event = reading.event_of(request.headers, payload)
            if not route.takes(event):
                return "ignored"
            text, missing = fill(route.prompt, payload, event, as_markdown if route.deliver_only else str)
        except (ValueError, RecursionError):
            raise _Refusal(400, "the body is neither JSON nor a form") from None
        if missing:
            log.warning("The payload lacks fields that the prompt names", route=name, fields=missing)
        if not text.strip():
            return "ignored"

        key = SessionKey.of_chat(Source(self.name, name))
        self._count(name, route, key)
        if (targets := await self._checks.targets(name)) is None:
            raise _Refusal(503, "the route's target cannot be reached; see the gateway's status")
        message = Inbound(
            key=f"{name}:{reading.delivery_id_of(request.headers) or os.urandom(12).hex()}",
            source=Source(self.name, chat_id=name, user_id=f"{self.name}:{name}"),
            text=text,
            # Only the route's own text is the operator's. A payload may repeat what the model wrote.
            typed=route.prompt,
            sent_at=time.time(),
        )
        is_new = await self.turns.start(
            message, deliver_to=targets, role=WEBHOOK.name, tools=route.tools, verbatim=route.deliver_only
        )
        return "accepted" if is_new else "duplicate"

    async def _read(self, request: web.Request) -> bytes:
        limit = self._options.max_body_bytes
        try:
            if (request.content_length or 0) <= limit:
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            pass
        raise _Refusal(413, f"the body is larger than max_body_bytes ({limit})")

    def _count(self, name: str, route: Route, key: SessionKey) -> None:
        """Apply the rate limit. Only authentic deliveries count, so a stranger cannot use it up."""
        taken, now = self._taken[name], time.monotonic()
        if len(taken) == route.rate_limit and (wait := taken[0] + 60 - now) > 0:
            raise _Refusal(429, f"the route's rate_limit is {route.rate_limit} a minute", wait)
        if self.turns.backlog(key) >= MAX_BACKLOG:
            raise _Refusal(503, f"{MAX_BACKLOG} turns or messages are already waiting", wait=59)
        taken.append(now)
