"""Posting to a model's server: connection errors, refusals and retries, for every API."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import aiohttp
import msgspec
import structlog
from yarl import URL

from hermes_gateway import outside_json
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.failures import Refusal
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.net import proxy_for, read_limited

log = structlog.get_logger("hermes.models")

T = TypeVar("T")
#: A form can be sent only once, so each attempt makes its own.
Body = bytes | Callable[[], aiohttp.FormData]

MAX_ANSWER_BYTES = 64 << 20


class Transport:
    """Posts to one path of an endpoint. `headers` are those that the API needs, named in lower case."""

    def __init__(
        self,
        endpoint: Endpoint,
        http: aiohttp.ClientSession,
        path: str,
        headers: Mapping[str, str] | None = None,
        key_header: str = "authorization",
    ) -> None:
        self._endpoint = endpoint
        self._http = http
        base = URL(endpoint.base_url)
        self._url = (base / path).with_query(base.query)
        self.host = base.host_port_subcomponent
        self._key_header = key_header
        self._headers = {
            **(headers or {}),
            **{name.lower(): it for name, it in endpoint.extra_headers.items()},
        }
        #: The key that was sent last, which a refusal may quote.
        self.key = endpoint.api_key
        self._proxy = proxy_for(endpoint.base_url)
        self._timeout = aiohttp.ClientTimeout(total=None, sock_connect=15, sock_read=endpoint.idle_timeout)

    def encode(self, body: dict[str, Any]) -> bytes:
        """Encode the body with `extra_body` laid over it. A value of None leaves its key out."""
        return outside_json.encode(_overlaid(body, self._endpoint.extra_body))

    async def post(self, body: Body, read: Callable[[aiohttp.ClientResponse], Awaitable[T]]) -> T:
        """Post once, or twice if a command can replace a refused key. Raises `Refusal` or `ModelError`."""
        key = await self._endpoint.current_key()
        try:
            return await self._post(key, body, read)
        except Refusal as refusal:
            if refusal.status != 401 or not (command := self._endpoint.key_command):
                raise
            command.discard(key)
            if (fresh := await command.key()) == key:
                raise
        return await self._post(fresh, body, read)

    async def _post(self, key: str, body: Body, read: Callable[[aiohttp.ClientResponse], Awaitable[T]]) -> T:
        self.key = key
        headers = {self._key_header: f"Bearer {key}" if key and self._key_header == "authorization" else key}
        if isinstance(body, bytes):
            headers["content-type"] = "application/json"
        try:
            async with self._http.post(
                self._url,
                data=body if isinstance(body, bytes) else body(),
                headers={name: value for name, value in (headers | self._headers).items() if value},
                ssl=self._endpoint.tls,
                proxy=self._proxy,
                timeout=self._timeout,
                allow_redirects=False,  # A redirect would take the key along.
            ) as response:
                if response.status != 200:
                    error_body = await read_limited(response, 1 << 20)
                    raise Refusal(error_body or b"", response.status, response.headers)
                return await read(response)
        except aiohttp.SocketTimeoutError:
            problem = f"sent nothing for {self._endpoint.idle_timeout:g} s. If it is only slow, raise "
            raise self.failure(problem + "model.idle_timeout") from None
        except (aiohttp.ClientConnectorError, TimeoutError) as error:
            cause = type(error.__cause__ or error).__name__
            raise self.failure(f"cannot be reached ({cause}). Check base_url, and that it runs") from None
        except aiohttp.ClientError as error:
            # Its text may hold the URL, so only its kind is told.
            failure = self.failure(f"broke the connection ({type(error).__name__})")
            if isinstance(error, aiohttp.ClientConnectionError):
                failure.wait = 0  # Most often a kept connection that the server had closed.
            raise failure from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.failure(f"sent what cannot be read ({error}). Check base_url and api_mode") from None

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], on_failure: Callable[[ModelError, int], None] | None = None
    ) -> T:
        """Run `attempt` until it works, with pauses. Raises `ModelError` once no retry is left or of use."""
        endpoint, retries = self._endpoint, 0
        while True:
            try:
                return await attempt()
            except Refusal as refusal:
                error = refusal.explain(endpoint.name, self.key)
            except ModelError as failure:
                error = failure
            if on_failure:
                on_failure(error, retries)
            again = error.retryable and retries < endpoint.retries
            # A server's own words may quote the conversation, so they stay out of the log.
            cause = error.status or str(error)
            log.warning("The model call failed", model=endpoint.name, cause=cause, will_retry=again)
            if not again:
                raise error
            retries += 1
            asked = error.wait
            await asyncio.sleep(backoff(retries) if asked is None or (not asked and retries > 1) else asked)

    async def fetch(self, body: Body, shape: type[T]) -> T:
        """Post with retries, and decode the one JSON document that is the response."""

        async def read(response: aiohttp.ClientResponse) -> T:
            return outside_json.decode(await self.read_body(response), shape)

        return await self.retrying(lambda: self.post(body, read))

    async def read_body(self, response: aiohttp.ClientResponse, limit: int = MAX_ANSWER_BYTES) -> bytes:
        body = await read_limited(response, limit)
        if body is None:
            raise self.too_large(limit)
        return body

    def too_large(self, limit: int = MAX_ANSWER_BYTES) -> ModelError:
        return self.failure(f"sent more than {limit >> 20} MiB in one answer", retryable=False)

    def failure(self, problem: str, retryable: bool = True) -> ModelError:
        return ModelError(f"The model's server at {self.host} {problem}.", retryable=retryable)


def _overlaid(fields: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    merged = fields | extra
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(fields.get(name), dict):
            merged[name] = fields[name] | value
    return {name: value for name, value in merged.items() if value is not None}
