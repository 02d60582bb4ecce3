"""Feishu's HTTP API. Success is `code` 0 in the body: the HTTP status says little."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import aiohttp
from msgspec import Struct

from hermes_gateway.platforms import transport
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.errors import Misconfigured, PlatformError, Refused, TextRefused, Throttled

_BAD_CREDENTIALS = {10003, 10014, 10015}
_BAD_TOKEN = {99991661, 99991663, 99991664, 99991665}
_TOO_FAST = {230020, 99991400}
#: The first attempt with this `uuid` has not finished yet.
_STILL_SENDING = 230049
_INTERNAL_ERROR = 2200
_FAILED_REVIEW = {230022, 230028}
#: It comes with HTTP 429, but lasts until the month ends.
_OVER_QUOTA = 99991403


class FeishuRefused(Refused):
    """Feishu refused a request with this error code."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


class _Outcome(Struct):
    code: int
    msg: str = ""


class _Token(Struct):
    tenant_access_token: str
    expire: float


class _Bot(Struct):
    open_id: str


class _BotInfo(Struct):
    bot: _Bot


class _Data(Struct):
    data: dict[str, Any] | None = None


def message_path(message_id: str) -> str:
    return f"im/v1/messages/{quote(message_id, safe='')}"


def check(answer: transport.Answer) -> transport.Answer:
    """Return the answer if it is a success, and otherwise raise the `PlatformError` that it stands for."""
    is_pause = answer.status == 429 and b"%d" % _OVER_QUOTA not in answer.body
    if is_pause or (outcome := answer.json(_Outcome)).code in _TOO_FAST:
        wait = answer.headers.get("x-ogw-ratelimit-reset", "")
        raise Throttled(float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) and float(wait) else 1.0)
    if outcome.code == 0:
        return answer
    text = f"Feishu error {outcome.code}: {transport.without_urls(outcome.msg)}"
    if outcome.code in _BAD_TOKEN:
        raise transport.TokenRejected(text)
    if outcome.code in (_STILL_SENDING, _INTERNAL_ERROR, _OVER_QUOTA):
        raise PlatformError(text)
    if outcome.code in _FAILED_REVIEW:
        raise TextRefused(text)
    raise FeishuRefused(outcome.code, text)


class Api:
    """Calls Feishu's API with the app's access token, and raises every failure as a `PlatformError`."""

    def __init__(self, host: Host, base_url: str, app_id: str, app_secret: str) -> None:
        self._host = host
        self._base_url = base_url
        self._app_id = app_id
        self._app_secret = app_secret
        self._token = transport.AccessToken(self._fetch_token)

    async def call(self, method: str, path: str, json: Any = None, **params: str) -> dict[str, Any]:
        """Make a request, and return the `data` of its answer."""
        return (await self._checked(method, path, json=json, params=params)).json(_Data).data or {}

    async def upload(self, path: str, form: Callable[[], aiohttp.FormData]) -> dict[str, Any]:
        """Post a form, and return the answer's `data`. A form works once, so each attempt calls `form`."""

        async def attempt(token: str) -> transport.Answer:
            return check(
                await self._request(token, "POST", path, data=form(), timeout=transport.FILE_TIMEOUT)
            )

        return (await self._token.use(attempt)).json(_Data).data or {}

    async def download(self, path: str, limit: int) -> bytes:
        async def attempt(token: str) -> bytes:
            answer = await self._request(token, "GET", path, limit=limit, timeout=transport.FILE_TIMEOUT)
            return (answer if answer.status == 200 else check(answer)).body

        return await self._token.use(attempt)

    async def bot_id(self) -> str:
        return (await self._checked("GET", "bot/v3/info")).json(_BotInfo).bot.open_id

    async def socket_endpoint(self) -> transport.Answer:
        credentials = {"AppID": self._app_id, "AppSecret": self._app_secret}
        url = f"{self._base_url}/callback/ws/endpoint"
        return check(await transport.request(self._host.http, "POST", url, json=credentials))

    async def _checked(self, method: str, path: str, **options: Any) -> transport.Answer:
        async def attempt(token: str) -> transport.Answer:
            return check(await self._request(token, method, path, **options))

        return await self._token.use(attempt)

    async def _request(self, token: str, method: str, path: str, **options: Any) -> transport.Answer:
        headers = {"Authorization": f"Bearer {token}"} if token else None
        url = f"{self._base_url}/open-apis/{path}"
        return await transport.request(self._host.http, method, url, headers=headers, **options)

    async def _fetch_token(self) -> tuple[str, float]:
        credentials = {"app_id": self._app_id, "app_secret": self._app_secret}
        answer = await self._request("", "POST", "auth/v3/tenant_access_token/internal", json=credentials)
        try:
            token = check(answer).json(_Token)
        except FeishuRefused as error:
            if error.code not in _BAD_CREDENTIALS:
                raise
            raise Misconfigured(
                f"{error}. Check FEISHU_APP_ID and FEISHU_APP_SECRET; a Lark app needs FEISHU_DOMAIN=lark."
            ) from None
        return token.tenant_access_token, token.expire
