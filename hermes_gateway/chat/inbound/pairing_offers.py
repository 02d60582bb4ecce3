"""Giving a stranger a pairing code and telling the owner, at a cost that a flood cannot raise."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec
import structlog

from hermes_gateway.chat.inbound import pairing
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.quoting import quoted
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Button, Source
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store import state
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.system.printable import printable

log = structlog.get_logger("hermes.chat")

#: In any 24 hours, the owners are told of at most this many requests on a platform, and from one person.
MOST_NOTICES, MOST_NOTICES_OF_ONE = 10, 3
#: The codes of this many notices are remembered, so that a press of an old button is known as one.
REMEMBERED_NOTICES = 50
MOST_OWNERS_TOLD = 5
_FOR_ANY_CHAT = "Somebody asks to use this bot. An owner can answer by sending `/pairing` in a direct chat."


def named(name: str, user_id: str) -> str:
    """Return a person's name and id as inline code, in which nothing is a link, a mention or a command."""
    shown_id = quoted(printable(user_id))
    return f"{quoted(printable(name))} (id {shown_id})" if name.strip() else f"id {shown_id}"


class PairingOffers:
    """Opens a stranger's request, in one transaction with their code and the notice to the owners."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        access: AccessControl,
        outbox: Outbox,
        adapters: Mapping[str, BasePlatformAdapter],
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._access = access
        self._outbox = outbox
        self._adapters = adapters
        #: Requests that are not yet on disk.
        self._unsynced: dict[str, Any] = {}
        #: By platform, once it has had a request.
        self._announced: dict[str, list[pairing.Announced]] = {}

    def offer(self, source: Source) -> None:
        reader, prefix = self._recorder.database.reader, f"{source.platform}:"
        rows = state.get_all(reader, pairing.REQUESTS, prefix)
        rows |= {key: row for key, row in self._unsynced.items() if key.startswith(prefix)}
        pending, key = pairing.still_valid(rows), prefix + source.user_id
        if earlier := pending.get(key):
            if abs(time.time() - earlier.asked_at) < pairing.REPEAT_AFTER:
                return
        elif len(pending) >= pairing.MOST_PENDING or pairing.holds(state.get(reader, pairing.DENIED, key)):
            return
        failures = pairing.recent_failures(state.get(reader, pairing.FAILURES, source.platform))
        if failures >= pairing.MOST_FAILURES:
            return
        request, uow = pairing.new_request(source, earlier), self._recorder.begin(source)
        uow.stage(*(state.put(pairing.REQUESTS, expired, None) for expired in rows.keys() - pending.keys()))
        uow.stage(state.put(pairing.REQUESTS, key, request))
        notices = [] if earlier else self._notices(request, uow)
        advice = (
            "I have asked whoever runs this bot, and will tell you if they let you in. They can also run"
            if notices
            else "Ask whoever runs this bot to run"
        )
        text = (
            f"I do not know you yet. {advice} this within an hour:\n\n"
            f"`hermes pairing approve {source.platform} {request.code}`"
        )
        self._unsynced[key] = msgspec.to_builtins(request)
        reply = Outgoing(source.address, text, "pairing", user_id=source.user_id)
        stored = self._outbox.store_all([reply, *notices], uow)
        stored.add_done_callback(lambda _: self._unsynced.pop(key, None))
        log.info("Gave a stranger a pairing code. See `hermes pairing list`", user=source.user_id)

    def _notices(self, request: pairing.Request, uow: UnitOfWork) -> list[Outgoing]:
        """Return the messages to the owners and count them, unless they have had enough for a day."""
        source, now = request.source, time.time()
        if source.platform not in self._announced:
            self._announced[source.platform] = pairing.announced(
                self._recorder.database.reader, source.platform
            )
        announced = self._announced[source.platform]
        today = [each.user_id for each in announced if abs(now - each.at) < 86400]
        if len(today) >= MOST_NOTICES or today.count(source.user_id) >= MOST_NOTICES_OF_ONE:
            return []
        notices = self._addressed(request, is_last=len(today) == MOST_NOTICES - 1)
        if notices:
            announced.append(pairing.Announced(source.user_id, request.code, now))
            del announced[:-REMEMBERED_NOTICES]
            uow.stage(state.put(pairing.ANNOUNCED, source.platform, announced))
        return notices

    def _addressed(self, request: pairing.Request, is_last: bool) -> list[Outgoing]:
        source, settings = request.source, self._settings.now
        others = [
            name
            for name in settings.platforms
            if name != source.platform and not settings.traits_of(name).local
        ]
        chats = self._owners_chats(source.platform) or [to for it in others for to in self._owners_chats(it)]
        if not chats:
            # A home channel may be a group, so it is shown neither the name nor the code.
            rules = self._access.rules(source.platform)
            home = rules.home_channel if rules and self._access.owner_ids(source.platform) else None
            return [Outgoing(home, _FOR_ANY_CHAT, "pairing")] if home else []
        approve, deny = (f"/pairing {verb} {source.platform} {request.code}" for verb in ("approve", "deny"))
        text = (
            f"{named(source.user_name, source.user_id)} asks to use this bot on {source.platform}. "
            f"Anyone can choose a name. If in doubt, ask whether their code is {request.code}.\n\n"
            f"Within an hour, let them in as a guest with `{approve}`, or refuse with `{deny}`."
        )
        if is_last:
            text += "\n\nMany have asked, so for up to a day only `/pairing` shows further requests."
        buttons = Button("Approve", approve), Button("Deny", deny)
        return [Outgoing(to, text, "pairing", buttons=buttons) for to in chats[:MOST_OWNERS_TOLD]]

    def _owners_chats(self, platform: str) -> list[Address]:
        """Return the direct chats of a platform's owners, or only the home channel if it is one of them."""
        adapter, rules, chats = self._adapters.get(platform), self._access.rules(platform), []
        if adapter is None or rules is None or self._settings.now.traits_of(platform).unattended:
            return []
        for user_id in self._access.owner_ids(platform):
            person = self._recorder.known_ids.person(platform, user_id)
            if chat_id := person.direct_chat or adapter.direct_chat(user_id):
                if (home := rules.home_channel) and home.chat_id in (chat_id, *person.chat_ids):
                    return [home]
                chats.append(Address(platform, chat_id))
        return list(dict.fromkeys(chats))
