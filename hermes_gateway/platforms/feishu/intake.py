"""From Feishu's events to the inbox, with what an event leaves out fetched first.

An event holds neither the message that it answers, nor what it forwards, nor the whole of a card.
"""

import asyncio
from weakref import WeakValueDictionary

import msgspec
import structlog

from hermes_gateway.envelope import Inbound
from hermes_gateway.platforms import transport
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.content import MALFORMED, Content, with_quote
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.platforms.feishu import content, events
from hermes_gateway.platforms.feishu.api import Api, FeishuRefused, message_path
from hermes_gateway.platforms.feishu.options import Options

log = structlog.get_logger("hermes.feishu")

UNPUBLISHED = (
    "The app is not published yet, or lacks the Bot feature. While `hermes setup` or the gateway is "
    "connected, save its events under Events & Callbacks in the console. Then publish a version."
)
#: Feishu wants an answer within 3 s. After that it hangs up on a webhook, but on a socket it only sends
#: the event again, which does no harm.
_FETCH_SECONDS = {"webhook": 2.0, "websocket": 10.0}


class Intake:
    """Takes the events of one app, by whichever way they arrive."""

    def __init__(self, host: Host, api: Api, options: Options) -> None:
        self._host, self._api = host, api
        self._app_id, self._fetch_seconds = options.app_id, _FETCH_SECONDS[options.connection_mode]
        #: It is empty until `learn_bot_id` has succeeded.
        self.bot_id = ""
        self._chat_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def learn_bot_id(self) -> None:
        """Try to fetch the bot's id. Only a published app gets it, and publishing needs a connection."""
        try:
            self.bot_id = self.bot_id or await self._api.bot_id()
        except FeishuRefused as error:
            log.warning(UNPUBLISHED, reason=str(error))

    async def take(self, payload: bytes) -> None:
        """Handle an event, and return once it is stored. After a `PlatformError`, Feishu must resend it."""
        try:
            event = events.read_event(payload)
            if event.header.event_type == "card.action.trigger":
                press = events.read_press(event, self._is_group)
            elif event.header.event_type == "im.message.receive_v1":
                press, received = None, events.read_received(event)
            else:
                log.debug("Skipped an event of another type", type=event.header.event_type)
                return
        except transport.UNREADABLE as error:
            log.warning("Skipped an event that cannot be read", reason=str(error)[:200])
            return
        if not press and received.message.message_type == "system":
            log.debug("Skipped a notice, which nobody wrote")
            return
        source = press.source if press else received.source
        if source.chat_type == "group" and not self._is_group(source.chat_id):
            # A press does not say what kind of chat it happened in.
            self._host.remember(f"group:{source.chat_id}", True)
        # The lock keeps a message from overtaking one for which something is being fetched.
        async with self._chat_locks.setdefault(source.chat_id, asyncio.Lock()):
            message = press or await self._whole(received)
        await self._host.accept([message])

    def _is_group(self, chat: str) -> bool:
        return bool(self._host.recall(f"group:{chat}"))

    async def _whole(self, received: events.Received) -> Inbound:
        if received.message.mentions and not self.bot_id:
            # The app has been published since the connection was opened.
            await self.learn_bot_id()
            if not self.bot_id and received.source.chat_type == "group":
                raise PlatformError("without the bot's id it is not known whom a message mentions")
        seen, kind = received.read_content(self.bot_id), received.message.message_type
        deadline = asyncio.get_running_loop().time() + self._fetch_seconds
        # A fetch uses the app's quota, which strangers must not be able to spend.
        is_served = await self._host.serves(received.source)
        if kind in content.FETCHED_TYPES and is_served:
            if fetched := await self.fetch_content(received.message.message_id, deadline):
                seen = fetched
            elif not seen.unread:
                seen.cannot_read("whole of the card")
        if kind == "interactive":
            seen = seen.as_card()
        seen.is_forward |= kind in content.FETCHED_TYPES
        message = received.inbound(seen, self.bot_id)
        if not (message.quoted_id and is_served):
            return message
        quote = await self.fetch_content(message.quoted_id, deadline)
        if quote.author == "this_bot":
            message = msgspec.structs.replace(message, addressed=True)
        # A file cannot mention the bot, so in a group it is handed over by quoting it.
        return with_quote(message, quote)

    async def fetch_content(self, message_id: str, deadline: float | None = None) -> Content:
        """Fetch a message's content, which is empty if Feishu does not hand it over."""
        try:
            async with asyncio.timeout_at(deadline):
                path = message_path(message_id)
                data = await self._api.call("GET", path, card_msg_content_type="user_card_content")
            fetched, sender = content.read_fetched(data["items"], message_id), data["items"][0]["sender"]
            if sender.get("id") == self._app_id:
                fetched.sent_by("this_bot")
            elif sender.get("sender_type") == "user" and data["items"][0].get("msg_type") != "interactive":
                fetched.sent_by("person")
            return fetched
        except (PlatformError, TimeoutError, *MALFORMED) as error:
            log.warning(
                "Went on without a message that Feishu holds", reason=str(error) or "it took too long"
            )
            return Content()
