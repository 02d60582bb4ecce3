"""Receive by webhook. A reverse proxy in front provides the HTTPS that Telegram demands."""

import asyncio
import hmac
from urllib.parse import urlsplit

import structlog
from aiohttp import web

from hermes_gateway import outside_json
from hermes_gateway.platforms.errors import Conflict, Misconfigured, PlatformError, Refused
from hermes_gateway.platforms.listener import listening
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.platforms.telegram.api import BotApi
from hermes_gateway.platforms.telegram.options import Options
from hermes_gateway.platforms.telegram.receiver import Receiver, read_update
from hermes_gateway.platforms.telegram.wire import UPDATE_KINDS, WebhookInfo
from hermes_gateway.system.health import Direction

log = structlog.get_logger("hermes.telegram")


async def listen(api: BotApi, receiver: Receiver, options: Options, token: str, health: Direction) -> None:
    # The webhook stays set while the gateway is down, so a secret that it makes up must outlast a restart.
    secret = options.webhook_secret or hmac.new(token.encode(), b"webhook", "sha256").hexdigest()
    refusals = LogThrottle()

    async def take(request: web.Request) -> web.Response:
        given = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not hmac.compare_digest(given.encode(errors="replace"), secret.encode()):
            if refusals.add():
                log.warning(
                    "Refused a webhook call without the secret",
                    peer=request.remote,
                    refused_so_far=refusals.count,
                )
            return web.Response(status=403)
        if (update := read_update(await request.read())) is None:
            return web.Response(status=400)
        try:
            await receiver.take([update])
        except PlatformError as error:
            log.warning("An update is left for Telegram to send again", error=str(error))
            return web.Response(status=503)
        health.succeeded()
        return web.Response()

    route = web.post(urlsplit(options.webhook_url).path or "/", take)
    async with listening(options.webhook_host, options.webhook_port, route, "TELEGRAM_WEBHOOK"):
        params = {"url": options.webhook_url, "secret_token": secret, "allowed_updates": UPDATE_KINDS}
        try:
            await api.call("setWebhook", params)
        except Refused as error:
            raise PlatformError(f"Check TELEGRAM_WEBHOOK_URL: {error}") from None
        receiver.connected()
        await _watch(api, options, health)


async def _watch(api: BotApi, options: Options, health: Direction) -> None:
    """Keep asking Telegram about the webhook, since one that cannot be reached looks like a quiet one."""
    while True:
        await asyncio.sleep(options.poll_timeout)
        try:
            info = outside_json.decode(await api.call("getWebhookInfo", {}), WebhookInfo)
        except Misconfigured:
            raise
        except PlatformError as error:
            health.failed(str(error))
            continue
        if info.url != options.webhook_url:
            raise Conflict("Another program has changed this bot's webhook. Stop it, or use another bot.")
        # The last error stays on record long after it is over.
        if info.pending_update_count and info.last_error_date >= int(health.last_success or 0):
            log.warning("Telegram cannot deliver to the webhook", error=info.last_error_message)
            health.failed(f"Telegram cannot deliver to TELEGRAM_WEBHOOK_URL: {info.last_error_message}")
        else:
            health.succeeded()
