"""Keeping what is said in a group that has opted in, and showing it to the turns of that group.

An overheard message never enters the inbox, so no chatter can fill the backlog or hold up a request. It is
stored before it is acknowledged, and passes the inbound hooks afterwards. It is in neither the event log nor
any transcript, so deleting its row deletes it.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from functools import partial

import structlog

from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.inbound import group_talk
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.inbound_hooks import through_hooks
from hermes_gateway.chat.inbound.inbox import repeat_key
from hermes_gateway.chat.sessions.queues import KeyedQueues
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.events import MessageInbound, PreGatewayDispatch
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.content import MALFORMED
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.store import inbox, overheard, state
from hermes_gateway.store.overheard import Heard
from hermes_gateway.store.schema import Write

log = structlog.get_logger("hermes.chat")

#: A longer message is cut to this many characters.
MAX_TEXT = 4000
#: A turn waits this long for the hooks to pass earlier messages, and for the names of their senders.
HOOK_SECONDS, NAME_SECONDS = 10, 3
NAMES_KEPT_SECONDS = 600
_HOOKED = (PreGatewayDispatch, MessageInbound)
#: The key of a queue that is no group's.
_TIDYING = "tidying"


class Overhearing:
    """Stores, screens, shows and deletes the messages of the groups in which the bot listens."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        access: AccessControl,
        adapters: Mapping[str, BasePlatformAdapter],
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._database = recorder.database
        self._access = access
        self._adapters = adapters
        self._queues = KeyedQueues[str](paused=True)
        #: By group, its members' names and until when they are not asked for again.
        self._known_names: dict[str, tuple[float, Mapping[str, str]]] = {}
        self._last_stored: asyncio.Future[None] | None = None
        access.listening_choices.update(state.get_all(self._database.reader, overheard.CHOICES))

    def open(self) -> None:
        self._queues.resume()

    async def stop(self) -> None:
        await self._queues.stop(0)

    def hears(self, message: Inbound) -> bool:
        return self._access.overhears(message.source)

    def keep(self, messages: Sequence[Inbound], were_in_inbox: bool = False) -> asyncio.Future[None]:
        """Begin to store messages that ask for no answer, and return their commit."""
        reader, now = self._database.reader, time.time()
        # Until the gateway is open, extensions may still be loading.
        pending = self._queues.is_paused or any(it.name in self._recorder.hooks.table for it in _HOOKED)
        writes: list[Write] = []
        groups = set()
        for message in messages:
            key = repeat_key(message)
            if not parsing.parse(message.text) and (were_in_inbox or not inbox.was_seen(reader, key)):
                groups.add(group := overheard.owner(message.source))
                heard = Heard(self._database.new_id(), self._reduced(message), pending)
                writes += inbox.mark_seen(key, now), overheard.add(group, heard)
        self._last_stored = self._database.commit(*writes, *map(overheard.prune, groups))
        for group in groups if pending else ():
            if self._queues.depth(group) < 2:
                self._queues.put(group, partial(self._screen, group))
        return self._last_stored

    def keep_request(self, message: Inbound, key: SessionKey) -> None:
        """Store a screened message to the bot too, since the group's other conversations do not have it."""
        if self.hears(message):
            group = overheard.owner(message.source)
            heard = Heard(self._database.new_id(), self._reduced(message), session_key=key.text)
            self._database.commit(overheard.add(group, heard), overheard.prune(group))

    async def show_to(self, turn: Turn) -> None:
        """Give a turn in a listening group what was said there lately, for this turn only."""
        source = turn.source
        if not (turn.in_chat and self._access.listens_in(source)):
            return
        heard = await self.kept(source)
        if any(each.pending for each in heard):
            await self._wait_for_hooks(overheard.owner(source))
            heard = await self.kept(source)
        messages = group_talk.relevant(heard, source, turn.session.row.key)
        if messages and (rules := self._access.rules(source.platform)):
            names = await self._names(source) if not all(it.source.user_name for it in messages) else {}
            zone = zone_of(self._settings.now)
            turn.passing_notes += (group_talk.note(messages, source, names, zone, rules.observed_chars),)

    async def kept(self, source: Source) -> list[Heard]:
        """Return the messages of the sender's group that have not expired, oldest first."""
        group, oldest = overheard.owner(source), self._oldest_id(source)
        await self._synced()
        return await self._database.scan(lambda reader: overheard.since(reader, group, oldest))

    async def choose(self, source: Source, listens: bool) -> None:
        """Opt the sender's group in or out. That holds over the settings, until they say the same."""
        names = [f"{source.platform}:{chat_id}" for chat_id in source.chat_ids]
        for name in names:
            self._access.listening_choices.pop(name, None)
        writes = [state.put(overheard.CHOICES, name, None) for name in names]
        if self._access.listens_in(source) != listens:
            self._access.listening_choices[names[0]] = listens
            writes.append(state.put(overheard.CHOICES, names[0], listens))
        await self._database.commit(
            *writes, *([] if listens else [overheard.forget(overheard.owner(source))])
        )

    def follow_settings(self) -> None:
        """Have `delete_expired` run soon. A reload must not wait for it, as the database may be failing."""
        if self._queues.depth(_TIDYING) < 2:
            self._queues.put(_TIDYING, self.delete_expired)

    async def delete_expired(self) -> None:
        """Delete old messages, all those of groups that have opted out, and choices that are settings now."""
        with_moves, choices = self._recorder.known_ids.after_moves, self._access.listening_choices
        writes = []
        self._known_names.clear()
        for group in await self._database.scan(overheard.groups):
            before = self._oldest_id(group) if self._access.listens_in(with_moves(group)) else None
            writes.append(overheard.forget(overheard.owner(group), before))
        for name, listens in list(choices.items()):
            group = with_moves(overheard.group_called(name))
            # A platform that is switched off has no settings to agree with.
            if self._access.rules(group.platform) and self._access.is_set_to_listen(group) == listens:
                del choices[name]
                writes.append(state.put(overheard.CHOICES, name, None))
        if writes:
            await self._database.commit(*writes)

    def _oldest_id(self, source: Source) -> int:
        rules = self._access.rules(source.platform)
        return int((time.time() - (rules.observed_hours if rules else 0) * 3600) * 1e6)

    def _reduced(self, message: Inbound) -> Inbound:
        """Return what is kept of a message. Its files are named and never fetched."""
        files = (f"[{it.kind} {it.name}".strip() + "]" for it in message.attachments if not it.quoted)
        # It is masked first, so that the cut cannot leave half of a secret.
        text = self._settings.shown(" ".join(filter(None, (message.text, *files))))
        return Inbound(
            "",
            message.source,
            text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…",
            message.message_id,
            message.sent_at or time.time(),
            edited=message.edited,
            quoted_author=message.quoted_author,
        )

    async def _synced(self) -> None:
        """Wait until all that was overheard before now is on disk."""
        if self._last_stored:
            await asyncio.wait([self._last_stored])

    async def _screen(self, group: str) -> None:
        """Pass the group's pending messages through the hooks in order, also those that a crash left."""
        stored = None
        await self._synced()
        for heard in await self._database.scan(lambda reader: overheard.pending(reader, group)):
            passed = await self._through_hooks(heard.message)
            screened = Heard(heard.id, self._reduced(passed)) if passed else None
            stored = self._database.commit(overheard.settle(group, heard.id, screened))
        if stored:
            await stored

    async def _through_hooks(self, message: Inbound) -> Inbound | None:
        # A hook takes the calls of one key in order, so without a key one group would hold up the others.
        scope = Scope(message.source, SessionKey.of_chat(message.source))
        emit = partial(self._recorder.hooks.emit, scope=scope)
        passed: Inbound | None = message
        for kind in _HOOKED:
            # The group may have opted out while this message waited.
            if passed is None or not self.hears(message):
                return None
            passed = await through_hooks(kind, passed, emit, overheard=True)
        return passed

    async def _wait_for_hooks(self, group: str) -> None:
        done = asyncio.Event()

        async def screen() -> None:
            try:
                await self._screen(group)
            finally:
                done.set()

        self._queues.put(group, screen)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), HOOK_SECONDS)
        if not done.is_set():
            log.warning("A turn goes on without the group's messages that the inbound hooks have yet to pass")

    async def _names(self, source: Source) -> Mapping[str, str]:
        group, adapter = overheard.owner(source), self._adapters.get(source.platform)
        good_until, names = self._known_names.get(group, (0, {}))
        if adapter and time.monotonic() > good_until:
            try:
                names = await asyncio.wait_for(adapter.member_names(source.chat_id), NAME_SECONDS)
            except (PlatformError, TimeoutError, *MALFORMED) as error:
                log.warning("Went on without the members' names", reason=str(error) or "it took too long")
            self._known_names[group] = time.monotonic() + NAMES_KEPT_SECONDS, names
        return names
