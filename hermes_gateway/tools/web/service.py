"""What the search services have in common: a key, an address, and the ways in which a request fails."""

import asyncio
import random
import re
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import aiohttp
import msgspec
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.system.net import open_session, proxy_for, read_limited
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.documents.text import Text

Answer = TypeVar("Answer")

MAX_SECONDS = 60
MAX_ANSWER_BYTES = 10 << 20
#: A model makes up to eight calls at once, and a free plan may allow one request a second.
MAX_ATTEMPTS = 8
#: A service that asks for a longer pause is not waited for.
MAX_PAUSE_SECONDS = 5


class Hit(Struct):
    """One result of a search. Services write null for what they lack."""

    url: str | None = None
    title: str | None = None
    description: str | None = None


class BackendError(ToolError):
    """A failure of the backend or its settings, which the operator should hear of too."""


class Service:
    """A web service that searches. An instance holds its settings as they are during one call."""

    label: ClassVar[str]
    key_variable: ClassVar[str] = ""
    url_variable: ClassVar[str]
    default_url: ClassVar[str] = ""
    cure_for_bad_request: ClassVar[str] = "Change the request."

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.key = environment.get(self.key_variable, "").strip()
        self.url = environment.get(self.url_variable, "").strip().rstrip("/") or self.default_url

    @property
    def is_set_up(self) -> bool:
        return bool(self.key)

    async def search(self, query: str, limit: int) -> list[Hit]:
        raise NotImplementedError

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def cure_for(self, status: int, body: str) -> str:
        """Return what to do about an answer that is not a success."""
        if status in (401, 403):
            return f"Check {self.key_variable or self.url_variable} in .env."
        if status in (402, 432, 433):
            return "The plan's credit is used up. Add credit, or set another web.backend in config.yaml."
        if status == 429:
            return "The plan's limit on requests is reached. Try again later."
        if status < 400 or status in (404, 405):
            return f"Check {self.url_variable} in .env."
        return "Try again later." if status >= 500 or status == 408 else self.cure_for_bad_request

    def pause_after(self, headers: Mapping[str, str]) -> float | None:
        """Return the seconds that a 429 asks to wait, or None if it does not say."""
        seconds = headers.get("Retry-After", "")
        return int(seconds) if seconds.isdecimal() else None

    async def request(self, method: str, path: str, fields: dict[str, Any], shape: type[Answer]) -> Answer:
        """Send the fields, as a GET's parameters or a POST's JSON. Raises `ToolError`."""
        if not re.match(r"https?://", self.url, re.IGNORECASE):
            raise BackendError(f"{self.url_variable} in .env must start with http:// or https://.")
        try:
            async with asyncio.timeout(MAX_SECONDS):
                status, body = await self._send(method, self.url + path, fields)
        except TimeoutError:
            raise BackendError(f"{self.label} did not answer in {MAX_SECONDS} s. Try again later.") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise BackendError(
                f"{self.label} could not be reached: {str(error) or type(error).__name__}. "
                f"Check the network, and {self.url_variable} if .env sets it."
            ) from None
        if status != 200:
            cure = self.cure_for(status, body.decode(errors="replace"))
            # The model can mend a bad request by itself.
            kind = ToolError if cure == self.cure_for_bad_request else BackendError
            raise kind(f"{self.label} answered with status {status}{_reason(body)}. {cure}")
        try:
            return outside_json.decode(body, shape)
        except msgspec.DecodeError as error:
            raise BackendError(
                f"{self.label}'s answer could not be read: {error}. Check {self.url_variable} in .env."
            ) from None

    async def _send(self, method: str, url: str, fields: dict[str, Any]) -> tuple[int, bytes]:
        attempts = 0
        async with open_session() as session:
            while True:
                attempts += 1
                async with session.request(
                    method,
                    url,
                    params=fields if method == "GET" else None,
                    json=None if method == "GET" else fields,
                    headers={"Accept": "application/json", **self.headers()},
                    proxy=proxy_for(url),
                    # A redirect would take the key, or the query, to some other host.
                    allow_redirects=False,
                ) as response:
                    if (body := await read_limited(response, MAX_ANSWER_BYTES)) is None:
                        raise BackendError(f"{self.label}'s answer is larger than 10 MiB. Ask for less.")
                pause = self.pause_after(response.headers) if response.status == 429 else None
                if pause is None or pause > MAX_PAUSE_SECONDS or attempts == MAX_ATTEMPTS:
                    return response.status, body
                await asyncio.sleep(pause * random.uniform(1, 1.2))


class ReadingService(Service):
    """A service that can also fetch a page and return its text."""

    async def read(self, url: str, full: bool) -> Text:
        """Return the page. With `full`, menus and the like are kept, where the service offers that."""
        raise NotImplementedError

    def unreadable(self, reason: object) -> ToolError:
        return ToolError(f"{self.label} could not read the page: {reason}. Try another source.")


def _reason(body: bytes) -> str:
    """Return the message in an error's JSON, in brackets. An HTML error page gives an empty string."""
    try:
        found = outside_json.decode(body)
    except msgspec.DecodeError:
        return ""
    while isinstance(found, dict):
        found = found.get("detail") or found.get("error") or found.get("message")
    return f" ({str(found)[:300].rstrip('.')})" if found else ""
