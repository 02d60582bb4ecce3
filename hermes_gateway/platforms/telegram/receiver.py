"""Take updates in, by polling or from the webhook. Telegram hears of success only once they are stored."""

import asyncio
import re
from collections.abc import Sequence

import aiohttp
import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.envelope import Inbound
from hermes_gateway.platforms import command_menu
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.content import MALFORMED, Json
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.platforms.telegram import inbound
from hermes_gateway.platforms.telegram.api import BotApi, WebhookActive
from hermes_gateway.platforms.telegram.edits import Edits
from hermes_gateway.platforms.telegram.options import Options
from hermes_gateway.platforms.telegram.wire import UPDATE_KINDS, Message, Update, UpdateId, User
from hermes_gateway.system.health import Direction
from hermes_gateway.system.tasks import TaskSet

log = structlog.get_logger("hermes.telegram")

_decode_batch = outside_json.decoder(list[msgspec.Raw])
_decode_update = outside_json.decoder(Update)


class Receiver:
    """Turns Telegram's updates into accepted messages, and keeps the bot's command menu current."""

    def __init__(self, api: BotApi, bot_id: int, options: Options, host: Host, health: Direction) -> None:
        self._api = api
        self._options = options
        self._host = host
        self._health = health
        #: The username is fetched when a message first needs it, so that no request precedes the first poll.
        self._bot = User(bot_id)
        self._offset = 0
        self._edits = Edits(host)
        self._tasks = TaskSet()
        self._menu_may_differ = asyncio.Event()
        self._menu_is_due = options.command_menu

    async def poll(self) -> None:
        seconds = self._options.poll_timeout
        stalled = aiohttp.ClientTimeout(total=seconds + min(seconds, 10), sock_connect=15)
        # A poll that returns at once shows early that all is well. Against a rival it would show
        # nothing, since the newer of two polls always wins.
        wait = seconds if self._health.state == "conflict" else 0
        while True:
            params = {"offset": self._offset, "timeout": wait, "allowed_updates": UPDATE_KINDS}
            try:
                batch = _decode_batch(await self._api.call("getUpdates", params, stalled))
            except WebhookActive:
                log.warning("Removing the bot's webhook in order to poll")
                await self._api.call("deleteWebhook", {})
                batch = _decode_batch(await self._api.call("getUpdates", params, stalled))
            updates = list(filter(None, map(read_update, batch)))
            await self.take(updates)
            # Ids start again at random after a quiet week, so an offset is only good for the next poll.
            self._offset = updates[-1].update_id + 1 if updates else 0
            self.connected()
            wait = seconds

    def connected(self) -> None:
        self._health.succeeded()
        if self._menu_is_due:
            self._menu_is_due = False
            self._tasks.start(command_menu.keep_published(self._publish_menu, self._menu_may_differ))

    def check_menu(self) -> None:
        self._menu_may_differ.set()

    async def take(self, updates: Sequence[Update]) -> None:
        """Handle updates in order, and return once their messages are stored."""
        messages: list[Inbound] = []
        presses: list[str] = []
        for update in updates:
            taken, raw = None, update.message or update.edited_message
            update_key = f"{self._bot.id}:{update.update_id}"
            if raw and await self._host.has_accepted(update_key):
                continue  # Version 0.1.0 stored messages under this key, and may not have confirmed the last.
            if press := update.callback_query:
                presses.append(press.id)
                taken = inbound.from_press(update_key, press)
            elif raw and (message := _read_header(raw)):
                if message.migrate_to_chat_id or message.migrate_from_chat_id:
                    await self._flush(messages)
                    await self._follow_migration(message)
                    continue
                taken = await self._translate(message, raw, edited=not update.message)
                if taken and taken.edited:
                    await self._flush(messages)
                    await self._edits.accept(taken, update.update_id, message.date)
                    continue
                if update.message:
                    self._edits.note_original(message.date)
            if taken:
                messages.append(taken)
            else:
                log.info("Skipped an update that holds nothing for this bot", update=update.update_id)
        await self._flush(messages)
        if presses:
            self._tasks.start(self._stop_spinners(presses))

    async def _flush(self, messages: list[Inbound]) -> None:
        if messages:
            await self._host.accept(tuple(messages))
            messages.clear()

    async def _translate(self, message: Message, raw: Json, *, edited: bool) -> Inbound | None:
        if not self._bot.username and inbound.may_name_someone(raw):
            self._bot = outside_json.decode(await self._api.call("getMe", {}), User)
        try:
            return inbound.from_message(message, raw, self._bot, edited=edited)
        except MALFORMED as error:
            log.warning("A message could not be read", chat=message.chat.id, error=repr(error)[:200])
            return None

    async def close(self) -> None:
        await self._tasks.close()

    async def _follow_migration(self, message: Message) -> None:
        """Follow a group that became a supergroup. The old chat and the new one each announce the move."""
        old, new = message.migrate_from_chat_id, message.migrate_to_chat_id
        await self._host.chat_moved(str(old or message.chat.id), str(new or message.chat.id))

    async def _stop_spinners(self, presses: list[str]) -> None:
        for press in presses:
            try:
                await self._api.call("answerCallbackQuery", {"callback_query_id": press})
            except PlatformError as error:
                log.info("A button press counts but could not be acknowledged", error=str(error))

    async def _publish_menu(self) -> bool:
        """Give Telegram the commands if they differ from what it has. Return False if that fails."""
        key = f"menu:{self._bot.id}"
        menu = [
            {"command": name, "description": description[:256] or name}
            for name, description in self._host.commands().items()
            if re.fullmatch("[a-z0-9_]{1,32}", name)
        ][:100]
        if menu != self._host.recall(key):
            try:
                await self._api.call("setMyCommands", {"commands": menu})
                self._host.remember(key, menu)
            except PlatformError as error:
                log.warning("The command menu could not be set", error=str(error))
                return False
        return True


def _read_header(raw: Json) -> Message | None:
    try:
        return msgspec.convert(raw, Message)
    except msgspec.ValidationError as error:
        log.warning("A message could not be read", error=str(error))
        return None


def read_update(raw: msgspec.Raw | bytes) -> Update | None:
    """An update of an unforeseen shape comes back empty: left unconfirmed, it would block all after it.

    Returns None for what does not even have an update's number.
    """
    try:
        return _decode_update(raw)
    except msgspec.DecodeError as error:
        log.warning("An update could not be read", error=str(error))
    try:
        return Update(outside_json.decode(raw, UpdateId).update_id)
    except msgspec.DecodeError:
        return None
