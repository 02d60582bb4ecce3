"""The mock Bot API's queue of updates, read by polling or pushed to a webhook."""

import asyncio
import contextlib
import re
import time

import aiohttp

from hermes_gateway.testing.platform import wire_json
from hermes_gateway.testing.telegram.rules import ApiError, Json, require

_CONFLICT = (
    "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running"
)


class UpdateQueue:
    """The updates that wait for the bot. Each stays until the bot has confirmed it."""

    def __init__(self) -> None:
        #: The updates that the bot has not confirmed.
        self.pending: list[Json] = []
        self.next_id = 1000
        #: The kinds of update that are queued, as the last caller set them. Empty means all kinds.
        self.allowed: list[str] = []
        self.webhook: Json = {}
        self._webhook_error: Json = {}
        #: While set, polls are `stalled` (never answered), in `conflict`, or `down`.
        self.trouble: str | None = None
        self._changed = asyncio.Event()
        self._newest_poll = object()

    def add(self, kind: str, content: Json) -> None:
        if not self.allowed or kind in self.allowed:
            self.next_id += 1
            self.pending.append({"update_id": self.next_id, kind: content})
            self._wake()

    def disturb(self, trouble: str | None) -> None:
        """Make polls fail as `stalled`, `conflict` or `down`, or work again for None."""
        self.trouble = trouble
        self._wake()

    async def poll(self, params: Json) -> list[Json]:
        """Serve `getUpdates`. A newer poll ends this one with a conflict."""
        self._newest_poll = this_poll = object()
        self._wake()
        await self._fail_if_troubled()
        self.allowed = params.get("allowed_updates", self.allowed)
        offset = int(params.get("offset", 0))
        if offset < 0:
            del self.pending[:offset]
        elif offset <= self.next_id + 11:
            self.pending = [update for update in self.pending if update["update_id"] >= offset]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(int(params.get("timeout", 0)), 50)):
                while not (self.pending or self.trouble or self.webhook) and self._newest_poll is this_poll:
                    await self._changed.wait()
        if self._newest_poll is not this_poll:
            raise ApiError(409, _CONFLICT)
        await self._fail_if_troubled()
        return self.pending[: min(int(params.get("limit", 100)), 100)]

    def set_webhook(self, params: Json) -> None:
        require(re.fullmatch(r"[\w-]{1,256}", params.get("secret_token", "-"), re.ASCII), "bad secret token")
        # The real service takes HTTPS only. This one calls nothing but loopback.
        require(params.get("url", "http://127.0.0.1:").startswith("http://127.0.0.1:"), "bad webhook")
        self.webhook = params if "url" in params else {}
        self.allowed = params.get("allowed_updates", self.allowed)
        if params.get("drop_pending_updates"):
            self.pending.clear()
        self._wake()

    def webhook_info(self) -> Json:
        return {
            "url": self.webhook.get("url", ""),
            "has_custom_certificate": False,
            "pending_update_count": len(self.pending),
            **self._webhook_error,
        }

    async def push_forever(self) -> None:
        """Post each update to the webhook whenever one is set, and retry until it is accepted."""
        while True:
            while not (self.webhook and self.pending):
                await self._changed.wait()
            update = self.pending[0]
            headers = {"X-Telegram-Bot-Api-Secret-Token": self.webhook.get("secret_token", "")}
            body = aiohttp.BytesPayload(wire_json(update), content_type="application/json")
            try:
                async with aiohttp.request("POST", self.webhook["url"], data=body, headers=headers) as answer:
                    answer.raise_for_status()
                self.pending = [other for other in self.pending if other is not update]
            except aiohttp.ClientError as error:
                self._webhook_error = {
                    "last_error_date": int(time.time()),
                    "last_error_message": type(error).__name__,
                }
                await asyncio.sleep(0.05)

    async def _fail_if_troubled(self) -> None:
        if self.webhook:
            raise ApiError(409, "Conflict: can't use getUpdates method while webhook is active")
        match self.trouble:
            case "stalled":
                await asyncio.Event().wait()
            case "conflict":
                raise ApiError(409, _CONFLICT)
            case "down":
                raise ApiError(502, "Bad Gateway")

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
