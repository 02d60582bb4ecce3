"""Letting a message in or turning it away, at a cost that a flood cannot raise."""

import time
from typing import Any

import msgspec
import structlog

from hermes_gateway.chat.inbound import pairing
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.inbox import answer
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.store import state
from hermes_gateway.store.inbox import Accepted
from hermes_gateway.store.outbox import Outgoing

log = structlog.get_logger("hermes.chat")


class Admission:
    """Applies the access rules to a message, logs refusals, and offers strangers a pairing code."""

    def __init__(self, recorder: EventRecorder, access: AccessControl, outbox: Outbox) -> None:
        self._recorder = recorder
        self._access = access
        self._outbox = outbox
        self._refusals = LogThrottle()
        #: Pairing requests that are not yet on disk.
        self._unsynced: dict[str, Any] = {}

    def role(self, message: Inbound) -> Role | None:
        """Return the sender's role, or None if the message is not to be answered."""
        if not self._access.is_for_us(message):
            return None
        if (role := self._access.role_of(source := message.source)) is None:
            self._log_refusal(source)
            rules = self._access.rules(source.platform)
            is_person = source.chat_type == "dm" and source.user_id and not source.is_bot
            if is_person and rules and rules.unauthorized_dm_behavior == "pair":
                self._offer_pairing(source)
        return role

    def serves(self, source: Source) -> bool:
        """Whether the sender is let in here, whatever they write."""
        return self._access.role_of(source) is not None

    def may_notify(self, body: Accepted) -> bool:
        """Whether the sender is to be told when the message is parked. Strangers and webhooks are not."""
        return not body.assignment and self.role(body.message) is not None

    def turn_away(self, message: Inbound, notice: str) -> None:
        """Reply with a notice to a message that is not stored."""
        uow = self._recorder.begin(message.source)
        self._outbox.store_all(answer(message, uow, notice, "notice"), uow)

    def _log_refusal(self, source: Source) -> None:
        if self._refusals.add():
            log.warning(
                f"Refused a sender. To allow them, add their id to {source.platform.upper()}_ALLOWED_USERS",
                user=source.user_id,
                chat=str(source.address),
                refused_so_far=self._refusals.count,
            )

    def _offer_pairing(self, source: Source) -> None:
        reader, prefix = self._recorder.database.reader, f"{source.platform}:"
        rows = state.get_all(reader, pairing.REQUESTS, prefix)
        rows |= {key: row for key, row in self._unsynced.items() if key.startswith(prefix)}
        pending, key = pairing.still_valid(rows), prefix + source.user_id
        if earlier := pending.get(key):
            if abs(time.time() - earlier.asked_at) < pairing.REPEAT_AFTER:
                return
        elif len(pending) >= pairing.MOST_PENDING:
            return
        if (
            pairing.recent_failures(state.get(reader, pairing.FAILURES, source.platform))
            >= pairing.MOST_FAILURES
        ):
            return
        request, uow = pairing.new_request(source, earlier), self._recorder.begin(source)
        uow.stage(*(state.put(pairing.REQUESTS, expired, None) for expired in rows.keys() - pending.keys()))
        uow.stage(state.put(pairing.REQUESTS, key, request))
        text = (
            "I do not know you yet. Ask whoever runs this bot to run this within an hour:\n\n"
            f"`hermes pairing approve {source.platform} {request.code}`"
        )
        self._unsynced[key] = msgspec.to_builtins(request)
        stored = self._outbox.store_all(
            [Outgoing(source.address, text, "pairing", user_id=source.user_id)], uow
        )
        stored.add_done_callback(lambda _: self._unsynced.pop(key, None))
        log.info("Gave a stranger a pairing code. See `hermes pairing list`", user=source.user_id)
