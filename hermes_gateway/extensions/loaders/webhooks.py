"""Outbound webhooks: events posted to a URL, signed, and delivered like those of a durable hook."""

import hashlib
import hmac
import time
import uuid
from typing import Annotated

import aiohttp
import msgspec
from msgspec import Meta
from yarl import URL

from hermes_gateway.extensions.durable.feed import Outage, PermanentFailure
from hermes_gateway.extensions.loaders.config_entry import ConfigEntry, DeclaredHook, hook_input
from hermes_gateway.hooks.call import Call, Unavailable, on_gateway_loop
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.options import Options
from hermes_gateway.system import net

DEFAULT_TIMEOUT = 10.0
#: These statuses say that the server is in trouble, and nothing about the event that was posted.
_OUTAGE_STATUSES = (408, 429, 502, 503, 504)


class WebhookOptions(Options, frozen=True, kw_only=True):
    url: str
    events: tuple[str, ...]
    name: str = ""
    description: str = ""
    secret: str = ""
    secret_env: str = ""
    matcher: str = ""
    timeout: Annotated[float, Meta(gt=0)] | None = DEFAULT_TIMEOUT


def read_webhook(entry: ConfigEntry, http: aiohttp.ClientSession) -> DeclaredHook:
    """Make an extension of one entry under `hooks.outbound`."""
    try:
        url = URL(entry.text("url"))
    except ValueError:
        url = URL()
    # The rest of a URL is often a credential, so only its host is ever shown.
    name = entry.text("name")
    identity = name or hashlib.sha256(entry.text("url").encode()).hexdigest()[:12]
    hook = Extension(kind="webhook", id=identity, name=name or url.host or "webhook")
    entry.written = entry.written | {"durable": True}
    if (options := entry.read(WebhookOptions, hook)) is None:
        return hook, None
    hook.description = options.description
    secret = entry.settings.environment.get(options.secret_env, "") if options.secret_env else options.secret
    if url.scheme not in ("http", "https") or not url.host:
        hook.error = f"{entry.location}: url must start with http:// or https:// and name a host."
    elif not options.events:
        hook.error = f"{entry.location}: no events are listed. Add `events: [agent:end]`."
    elif (options.secret_env and not secret) or secret.startswith("${"):
        hook.error = (
            f"{entry.location}: the variable that holds its secret is not set, and nothing is sent unsigned. "
            "Add it to .env."
        )
    if hook.error:
        return hook, None
    return hook, on_gateway_loop(_Endpoint(http, url, secret, entry.settings.home.profile).post)


class _Endpoint:
    """Posts events to one URL, and turns each failure into the error that says whether to retry."""

    def __init__(self, http: aiohttp.ClientSession, url: URL, secret: str, profile: str) -> None:
        self._http = http
        self._url = url
        self._proxy = net.proxy_for(str(url))
        self._secret = secret.encode(errors="surrogateescape")
        self._profile = profile

    async def post(self, call: Call) -> None:
        payload = call.begin()
        at = payload["event_time"]
        # The id is the same for every attempt. The time keeps it apart from the ids of other gateways.
        delivery = uuid.uuid5(uuid.NAMESPACE_URL, f"{call.extension.id} {payload['event_id']} {at}").hex
        body = msgspec.json.encode(
            hook_input(call.name, payload, call.scope.session_id, self._profile)
            | {"delivery_id": delivery, "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))}
        )
        headers = {
            "Content-Type": "application/json",
            "X-Hermes-Event": call.name,
            "X-Hermes-Delivery": delivery,
        }
        if self._secret:
            headers["X-Hermes-Signature-256"] = "sha256=" + hmac.digest(self._secret, body, "sha256").hex()
        try:
            async with self._http.post(
                self._url, data=body, headers=headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                # A small body is read so that the connection can be used again.
                await net.read_limited(response, 1 << 16)
        except aiohttp.ClientConnectorError as error:
            raise Outage(f"{self._url.host} cannot be reached: {error.os_error}") from None
        except (aiohttp.ClientError, OSError) as error:
            # The text of these errors can hold the whole URL.
            raise Outage(f"the request to {self._url.host} failed with {type(error).__name__}") from None
        answer = f"{self._url.host} answered {response.status}"
        if response.status in _OUTAGE_STATUSES:
            raise Outage(answer)
        if response.status >= 500:
            raise Unavailable(answer)
        if response.status >= 300:
            raise PermanentFailure(
                answer if response.status >= 400 else f"{answer}, and redirects are not followed"
            )
