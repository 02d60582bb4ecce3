"""Single calls to the Bot API. Its URLs hold the token, so no error of aiohttp's gets out of here."""

import os
from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from hermes_gateway import outside_json
from hermes_gateway.envelope import Upload
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.errors import (
    Conflict,
    Misconfigured,
    OutcomeUnknown,
    PlatformError,
    Refused,
    Throttled,
)
from hermes_gateway.platforms.telegram.options import Options
from hermes_gateway.system import net

_CALL_TIMEOUT = aiohttp.ClientTimeout(total=45, sock_connect=15)
_UPLOAD_TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=15, sock_read=120)
_JSON = {"Content-Type": "application/json"}


class ChatMigrated(Refused):
    """The group has become a supergroup, which has a new id."""

    def __init__(self, chat_id: int) -> None:
        super().__init__(f"the group is now the supergroup {chat_id}")
        self.chat_id = str(chat_id)


class WebhookActive(Conflict):
    """Telegram does not let a bot that has a webhook poll."""


class _Advice(msgspec.Struct, frozen=True):
    retry_after: float = 1.0
    migrate_to_chat_id: int = 0


class _Answer(msgspec.Struct):
    ok: bool
    result: msgspec.Raw = msgspec.Raw(b"null")
    description: str = ""
    parameters: _Advice = _Advice()


_decode_answer = outside_json.decoder(_Answer)


class BotApi:
    """Calls the Bot API's methods, and raises every failure as a `PlatformError`."""

    def __init__(self, token: str, options: Options, http: aiohttp.ClientSession) -> None:
        self._token = token
        self._http = http
        self._base = options.base_url + token
        self._files = (options.base_file_url or options.base_url.removesuffix("bot") + "file/bot") + token
        self._proxy = options.proxy or net.proxy_for(options.base_url)
        self._urls: dict[str, URL] = {}
        self._never_sent: tuple[type[Exception], ...] = transport.NEVER_SENT
        self._owns_session = False
        if self._proxy and self._proxy.startswith("socks"):
            # Only a bot behind a SOCKS proxy pays for importing aiohttp_socks.
            from hermes_gateway.platforms.telegram import socks

            self._http, self._owns_session, self._proxy = socks.open_session(self._proxy), True, None
            self._never_sent += socks.ERRORS

    async def close(self) -> None:
        if self._owns_session:
            await self._http.close()

    async def call(
        self, method: str, params: Mapping[str, Any], timeout: aiohttp.ClientTimeout = _CALL_TIMEOUT
    ) -> msgspec.Raw:
        """Call a method, and return its result undecoded, since most callers need little of it."""
        return await self._post(method, msgspec.json.encode(params), _JSON, timeout)

    async def call_with_file(
        self, method: str, params: Mapping[str, Any], field: str, upload: Upload, limit: int
    ) -> msgspec.Raw:
        path, name, form = upload.path, upload.name, aiohttp.FormData(quote_fields=False)
        for key, value in params.items():
            form.add_field(key, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        try:
            with open(path, "rb") as file:
                if os.path.getsize(path) > limit:
                    raise Refused(f"{name} is larger than the {limit >> 20} MB that Telegram takes")
                form.add_field(field, file, filename=" ".join(name.split()))
                return await self._post(method, form, None, _UPLOAD_TIMEOUT)
        except OSError as error:
            raise Refused(f"{name} cannot be read: {error.strerror}") from None

    async def download(self, file_path: str, limit: int) -> bytes:
        try:
            content = await transport.download(
                self._http, f"{self._files}/{file_path}", limit, self._proxy or ""
            )
        except self._never_sent as error:  # Those of a SOCKS proxy are not aiohttp's.
            raise PlatformError(f"Telegram cannot be reached: {_cause(error)}") from None
        if content is None:
            raise PlatformError("Telegram's link to the file has expired")
        return content

    async def _post(
        self, method: str, body: Any, headers: Mapping[str, str] | None, timeout: aiohttp.ClientTimeout
    ) -> msgspec.Raw:
        url = self._urls.get(method) or self._urls.setdefault(method, URL(f"{self._base}/{method}"))
        try:
            async with self._http.post(
                url, data=body, headers=headers, proxy=self._proxy, timeout=timeout, allow_redirects=False
            ) as response:
                answer = _decode_answer(await response.read())
        except self._never_sent as error:
            raise PlatformError(f"Telegram cannot be reached: {_cause(error)}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise OutcomeUnknown(f"Telegram did not answer {method}: {_cause(error)}") from None
        except msgspec.DecodeError:
            # A page from a proxy on the way, which says nothing of the token or the chat.
            failure = Refused if response.status == 413 else PlatformError
            raise failure(f"{method} got HTTP {response.status}, and not from the Bot API") from None
        if not answer.ok:
            raise self._failure(response.status, answer)
        return answer.result

    def _failure(self, status: int, answer: _Answer) -> PlatformError:
        description = answer.description.replace(self._token, "<token>")
        if answer.parameters.migrate_to_chat_id:
            return ChatMigrated(answer.parameters.migrate_to_chat_id)
        match status:
            case 429:
                return Throttled(answer.parameters.retry_after)
            case 401:
                return Misconfigured(
                    "Telegram refuses TELEGRAM_BOT_TOKEN. Get the current one from @BotFather."
                )
            case 409 if "webhook" in description.lower():
                return WebhookActive(description)
            case 409:
                return Conflict(
                    "Another program is polling with this bot token. Stop it, or use another bot."
                )
            case 400 | 403 | 413:
                return Refused(description)
        return PlatformError(f"Telegram answered HTTP {status}: {description}")


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error)  # host, port and reason only
    return type(error).__name__
