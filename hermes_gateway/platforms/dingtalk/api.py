"""DingTalk's open API, which fails by HTTP status, and its webhooks, which fail by `errcode`."""

from typing import Any, TypeVar

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from hermes_gateway.platforms import transport
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.errors import Misconfigured, OutcomeUnknown, PlatformError, Refused, TextRefused

T = TypeVar("T")

MESSAGE_TOPIC = "/v1.0/im/bot/messages/get"

_BAD_CREDENTIALS = {"authFailed", "invalidClientIdOrSecret"}
#: Busy, or sent too fast. DingTalk names no wait, so these are tried again like any passing failure.
_WEBHOOK_LATER = {-1, 130101, 410100, 660026}
_WEBHOOK_FAILED_REVIEW = range(430101, 430105)
#: The older API's codes for an access token that is wrong or has expired.
_BAD_TOKEN = {40001, 40014, 42001}
_API_LATER = {"send.too.fast", "send.byToken.tooFast", "too.many.group", "too.many.people"}


class _Failure(Struct):
    code: str = ""
    message: str = ""


class _Token(Struct, rename="camel"):
    access_token: str
    expire_in: float


class _Ticket(Struct):
    endpoint: str
    ticket: str


class _Sent(Struct, rename="camel"):
    process_query_key: str | None = None
    invalid_staff_id_list: list[str] | None = None
    filtered_staff_id_list: list[str] | None = None
    flow_controlled_staff_id_list: list[str] | None = None


class _Download(Struct, rename="camel"):
    download_url: str


class _WebhookAnswer(Struct):
    errcode: int
    errmsg: str = ""


class _Uploaded(_WebhookAnswer):
    media_id: str = ""


class Api:
    """Calls DingTalk as the app's robot, and raises every failure as a `PlatformError`."""

    def __init__(self, host: Host, base_url: str, client_id: str, client_secret: str) -> None:
        self._host = host
        self._base_url = base_url
        self._client_id = client_id
        self._client_secret = client_secret
        self._token = transport.AccessToken(self._fetch_token)

    async def socket_url(self) -> str:
        """Return the URL of a new socket. The ticket in it works only once."""
        body = {
            "clientId": self._client_id,
            "clientSecret": self._client_secret,
            "subscriptions": [{"type": "CALLBACK", "topic": MESSAGE_TOPIC}],
        }
        ticket = await self._post("gateway/connections/open", body, _Ticket)
        return str(URL(ticket.endpoint).update_query(ticket=ticket.ticket))

    async def send_by_webhook(self, url: str, markdown: dict[str, str]) -> None:
        body = {"msgtype": "markdown", "markdown": markdown}
        answer = await transport.request(self._host.http, "POST", url, json=body)
        if answer.status != 200:
            raise (PlatformError if answer.status == 429 else Refused)(f"HTTP {answer.status}")
        outcome = answer.json(_WebhookAnswer)
        if outcome.errcode:
            final = TextRefused if outcome.errcode in _WEBHOOK_FAILED_REVIEW else Refused
            failure = PlatformError if outcome.errcode in _WEBHOOK_LATER else final
            raise failure(f"DingTalk error {outcome.errcode}: {transport.without_urls(outcome.errmsg)}")

    async def send_to_person(self, staff_id: str, kind: str, fields: dict[str, str]) -> None:
        await self._send("robot/oToMessages/batchSend", kind, fields, userIds=[staff_id])

    async def send_to_group(self, conversation_id: str, kind: str, fields: dict[str, str]) -> None:
        await self._send("robot/groupMessages/send", kind, fields, openConversationId=conversation_id)

    async def upload_voice(self, audio: bytes) -> str:
        """Return the media id of a recording in Ogg. Only DingTalk's older API takes uploads."""
        url = f"{self._base_url.replace('://api.', '://oapi.')}/media/upload"

        async def attempt(token: str) -> str:
            form = aiohttp.FormData({"type": "voice"})
            form.add_field("media", audio, filename="voice.ogg", content_type="audio/ogg")
            query, timeout = {"access_token": token}, transport.FILE_TIMEOUT
            try:
                answer = await transport.request(
                    self._host.http, "POST", url, params=query, data=form, timeout=timeout
                )
            except OutcomeUnknown as error:
                # An upload shows nothing in the chat, so repeating it is harmless.
                raise PlatformError(str(error)) from None
            outcome = answer.json(_Uploaded)
            if outcome.media_id:
                return outcome.media_id
            text = f"DingTalk error {outcome.errcode}: {transport.without_urls(outcome.errmsg)}"
            if outcome.errcode in _BAD_TOKEN:
                raise transport.TokenRejected(text)
            raise (PlatformError if outcome.errcode in _WEBHOOK_LATER else Refused)(text)

        return await self._token.use(attempt)

    async def download(self, code: str, limit: int) -> bytes:
        url = (await self._as_robot("robot/messageFiles/download", _Download, downloadCode=code)).download_url
        if (content := await transport.download(self._host.http, url, limit)) is None:
            raise Refused("the file is no longer on DingTalk")
        return content

    async def _send(self, path: str, kind: str, fields: dict[str, str], **recipient: Any) -> None:
        parameters = msgspec.json.encode(fields).decode()
        sent = await self._as_robot(path, _Sent, msgKey=kind, msgParam=parameters, **recipient)
        # Each of these comes with HTTP 200.
        if sent.flow_controlled_staff_id_list:
            raise PlatformError("DingTalk is holding back messages to this person")
        if sent.invalid_staff_id_list or sent.filtered_staff_id_list or not sent.process_query_key:
            raise Refused("DingTalk does not know this recipient, or the app is not visible to them")

    async def _as_robot(self, path: str, shape: type[T], **fields: Any) -> T:
        body = {"robotCode": self._client_id, **fields}
        return await self._token.use(lambda token: self._post(path, body, shape, token))

    async def _fetch_token(self) -> tuple[str, float]:
        credentials = {"appKey": self._client_id, "appSecret": self._client_secret}
        token = await self._post("oauth2/accessToken", credentials, _Token)
        return token.access_token, token.expire_in

    async def _post(self, path: str, body: Any, shape: type[T], token: str = "") -> T:
        # Without `Accept`, DingTalk may answer in XML.
        headers = {"Accept": "application/json"} | ({"x-acs-dingtalk-access-token": token} if token else {})
        url = f"{self._base_url}/v1.0/{path}"
        answer = await transport.request(self._host.http, "POST", url, json=body, headers=headers)
        if answer.status == 200:
            return answer.json(shape)
        failure = answer.json(_Failure)
        text = f"DingTalk error {failure.code}: {transport.without_urls(failure.message)}"
        if answer.status == 429 or "QpsLimit" in failure.code or failure.code in _API_LATER:
            raise PlatformError(text)
        if not token and failure.code in _BAD_CREDENTIALS:
            raise Misconfigured(f"{text}. Check DINGTALK_CLIENT_ID and DINGTALK_CLIENT_SECRET.")
        if answer.status == 401 or failure.code == "InvalidAuthentication":
            raise transport.TokenRejected(text)
        raise (TextRefused if failure.code.startswith("contain.") else Refused)(text)
