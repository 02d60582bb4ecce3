"""Puts Discord's events into the inbox in order, after reading from history what a new session missed.

The socket's reader only queues events, so heartbeats are heard and interactions are answered while
history is read. A server's history is read at its GUILD_CREATE, ahead of its new messages.
"""

import asyncio
import contextlib
from collections.abc import Iterator

import structlog

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Inbound
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.content import MALFORMED, Json
from hermes_gateway.platforms.discord import inbound
from hermes_gateway.platforms.discord.commands import acknowledge
from hermes_gateway.platforms.discord.connection import Event
from hermes_gateway.platforms.discord.directory import WITH_MESSAGES, Channel, Directory
from hermes_gateway.platforms.discord.progress import DIRECT_CHATS, Progress, snowflake_at
from hermes_gateway.platforms.discord.rest import Rest
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.system.health import Direction

log = structlog.get_logger("hermes.discord")

_PAGE = 100
_CHATS_AT_ONCE = 8
_MOST_WAITING = 2000
#: The position is saved this much later, so that its commit is never in a message's way.
_SAVE_DELAY = 1.0


@contextlib.contextmanager
def _skipping_malformed(data: object) -> Iterator[None]:
    """Skip an event of an unknown shape. If it raised, each resume would replay it and stop there."""
    try:
        yield
    except MALFORMED as error:
        event_id = data.get("id") if isinstance(data, dict) else None
        log.warning("Skipped an event of an unknown shape", id=event_id, error=repr(error))


class Intake:
    """Handles the events of one socket, and lives as long as that socket."""

    def __init__(
        self,
        settings: PlatformSettings,
        host: Host,
        rest: Rest,
        directory: Directory,
        progress: Progress,
        catch_up_hours: float,
    ) -> None:
        self._settings, self._host, self._rest, self._directory = settings, host, rest, directory
        self._progress, self._position = progress, progress.position
        self._catch_up_hours = catch_up_hours
        self._tasks = asyncio.TaskGroup()
        self._events: asyncio.Queue[Event] = asyncio.Queue(_MOST_WAITING)
        self._moved = asyncio.Event()
        #: Set once the session is open.
        self.established = asyncio.Event()

    async def take(self, event: Event) -> None:
        if event.name == "INTERACTION_CREATE" and self._position.behind:
            # It cannot wait its turn: Discord gives up on it after 3 s.
            await self._interact(event.data)
            event = event._replace(name="")
        await self._events.put(event)

    async def run(self, receiving: Direction) -> None:
        async with self._tasks:
            self._tasks.create_task(self._keep_saved())
            while True:
                events = [await self._events.get()]
                while not self._events.empty() and len(events) < _PAGE:
                    events.append(self._events.get_nowait())
                await self._handle(events)
                if self.established.is_set():
                    receiving.succeeded()

    async def _keep_saved(self) -> None:
        while await self._moved.wait():
            await asyncio.sleep(_SAVE_DELAY)
            self._moved.clear()
            await self._progress.save()

    async def _handle(self, events: list[Event]) -> None:
        """Handle events in order. Messages that arrived together are stored together."""
        messages: list[Event] = []
        for event in events:
            if self._position.session_id and DIRECT_CHATS in self._position.behind:
                await self._catch_up_direct_chats()
            if event.name in ("", "MESSAGE_CREATE", "MESSAGE_UPDATE"):
                messages.append(event)
                continue
            await self._store_live(messages)
            messages = []
            await self._handle_other(event.name, event.data)
            self._reached(event)
        await self._store_live(messages)

    def _reached(self, event: Event) -> None:
        if event.sequence:
            self._position.sequence = event.sequence
            self._moved.set()

    async def _handle_other(self, name: str, data: Json) -> None:
        position = self._position
        match name:
            case "READY":
                position.session_id, position.resume_url = data["session_id"], data["resume_gateway_url"]
                position.bot_id, position.application_id = data["user"]["id"], data["application"]["id"]
                position.behind = {DIRECT_CHATS, *(guild["id"] for guild in data["guilds"])}
                position.sequence = 1
                await self._progress.save()
                await self._catch_up_direct_chats()
                self.established.set()
            case "RESUMED":
                self.established.set()
            case "GUILD_CREATE" | "GUILD_DELETE" if data.get("unavailable"):
                position.behind.add(data["id"])
            case "GUILD_CREATE":
                position.behind.add(data["id"])
                await self._catch_up_guild(data)
                position.behind.discard(data["id"])
            case "GUILD_DELETE":
                position.behind.discard(data["id"])
            case "INTERACTION_CREATE":
                await self._interact(data)
            case _:
                with _skipping_malformed(data):
                    self._directory.learn(data)

    async def _interact(self, interaction: Json) -> None:
        with _skipping_malformed(interaction):
            if interaction["type"] not in (inbound.COMMAND, inbound.BUTTON):
                return
            channel = self._directory.learn(interaction["channel"], interaction.get("guild_id", ""))
            message = inbound.from_interaction(interaction, channel)
            await self._host.accept([message])
            self._tasks.create_task(acknowledge(self._rest, interaction, message.text))

    async def _store_live(self, events: list[Event]) -> None:
        accepted = []
        for name, data, _ in events:
            edited = name == "MESSAGE_UPDATE"
            with _skipping_malformed(data):
                # Link previews and pins are updates too, with no edit time or with an old one.
                if name and (
                    not edited or snowflake_at(data.get("edited_timestamp") or 0) > self._position.floor
                ):
                    accepted += await self._translate(data, bool(data.get("guild_id")), edited=edited)
        if accepted:
            await self._host.accept(accepted)
        for event in events:
            with _skipping_malformed(event.data):
                # One that overtook its server's GUILD_CREATE must not move a cursor past unread history.
                if event.name == "MESSAGE_CREATE" and event.data.get("guild_id") not in self._position.behind:
                    self._progress.stored(event.data["channel_id"], event.data["id"], live=True)
            self._reached(event)

    async def _translate(self, message: Json, in_guild: bool, *, edited: bool = False) -> list[Inbound]:
        bot_id, channel, roles = self._position.bot_id, Channel(message["channel_id"]), set[str]()
        if not inbound.is_written_by_another(message, bot_id):
            return []
        if not in_guild:
            self._progress.note_direct_chat(message["author"]["id"], channel.id)
        else:
            try:
                channel = await self._directory.channel(channel.id)
                if message.get("mention_roles"):
                    roles = await self._directory.own_roles(channel.guild, bot_id)
            except Refused as error:
                log.warning(
                    "Skipped a message whose channel is out of reach", chat=channel.id, error=str(error)
                )
                return []
        if translated := inbound.from_message(message, channel, bot_id, roles, edited=edited):
            return [translated]
        log.debug("Skipped a message with nothing that the bot can read", chat=channel.id)
        return []

    async def _catch_up_direct_chats(self) -> None:
        # Someone on the allow-list may have written for the first time while we were away.
        users = sorted(filter(str.isdecimal, {*self._progress.direct_chats, *self._settings.allowed_users}))
        for first in range(0, len(users), _CHATS_AT_ONCE):
            async with asyncio.TaskGroup() as tasks:
                for user in users[first : first + _CHATS_AT_ONCE]:
                    tasks.create_task(self._catch_up_direct_chat(user))
        self._position.behind.discard(DIRECT_CHATS)

    async def _catch_up_direct_chat(self, user: str) -> None:
        try:
            if chat := self._progress.direct_chats.get(user):
                await self._catch_up(Channel(chat), self._start(chat))
            else:
                opened = await self._rest.call_when_allowed(
                    "POST", "/users/@me/channels", {"recipient_id": user}
                )
                self._progress.note_direct_chat(user, opened["id"])
                await self._catch_up_if_newer(opened, Channel(opened["id"]))
        except Refused as error:
            log.info("Cannot catch up on a direct chat", user=user, error=str(error))
            self._progress.note_direct_chat(user, None)

    async def _catch_up_guild(self, guild: Json) -> None:
        joined = snowflake_at(guild.get("joined_at") or 0)
        for raw in (*guild["channels"], *guild["threads"]):
            try:
                with _skipping_malformed(raw):
                    if raw["type"] in WITH_MESSAGES:
                        await self._catch_up_if_newer(raw, self._directory.learn(raw, guild["id"]), joined)
            except Refused as error:
                log.info("Cannot catch up on a channel", chat=raw["id"], error=str(error))

    async def _catch_up_if_newer(self, raw: Json, channel: Channel, earliest: int = 0) -> None:
        start = max(self._start(channel.id), earliest)
        if int(raw.get("last_message_id") or 0) > start:
            await self._catch_up(channel, start)

    def _start(self, channel: str) -> int:
        return max(self._position.floor, self._position.cursors.get(channel, 0))

    async def _catch_up(self, channel: Channel, after: int) -> None:
        horizon = snowflake_at(self._rest.now() - self._catch_up_hours * 3600)
        if after < horizon:
            log.info("Catch-up leaves out older messages", chat=channel.id, hours=self._catch_up_hours)
        after, members = max(after, horizon), dict[str, Json]()
        while page := await self._page(channel, after):
            accepted = []
            for message in page:
                with _skipping_malformed(message):
                    author = message["author"]["id"]
                    # History leaves out the sender's roles.
                    if channel.guild and self._settings.allowed_roles and author not in members:
                        members[author] = await self._directory.member(channel.guild, author)
                    message["member"] = members.get(author)
                    accepted += await self._translate(message, bool(channel.guild))
            if accepted:
                await self._host.accept(accepted)
                log.info("Caught up on missed messages", chat=channel.id, count=len(accepted))
            after = int(page[-1]["id"])
            self._progress.stored(channel.id, page[-1]["id"], live=False)
            self._moved.set()
            if len(page) < _PAGE:
                return

    async def _page(self, channel: Channel, after: int) -> list[Json]:
        path, query = "/channels/{channel_id}/messages", {"after": after, "limit": _PAGE}
        page = await self._rest.call_when_allowed("GET", path, query=query, channel_id=channel.id)
        return sorted(page, key=lambda message: int(message["id"]))
