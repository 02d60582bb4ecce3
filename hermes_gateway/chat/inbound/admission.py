"""Letting a message in or turning it away, at a cost that a flood cannot raise."""

import structlog

from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.inbox import answer
from hermes_gateway.chat.inbound.pairing_offers import PairingOffers
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.store.inbox import Accepted

log = structlog.get_logger("hermes.chat")


class Admission:
    """Applies the access rules to a message, logs refusals, and offers strangers a pairing code."""

    def __init__(
        self, recorder: EventRecorder, access: AccessControl, outbox: Outbox, pairing: PairingOffers
    ) -> None:
        self._recorder = recorder
        self._access = access
        self._outbox = outbox
        self._pairing = pairing
        self._refusals = LogThrottle()

    def role(self, message: Inbound) -> Role | None:
        """Return the sender's role, or None if the message is not to be answered."""
        if not self._access.is_for_us(message):
            return None
        if (role := self._access.role_of(source := message.source)) is None:
            self._log_refusal(source)
            rules = self._access.rules(source.platform)
            is_person = source.chat_type == "dm" and source.user_id and not source.is_bot
            if is_person and rules and rules.unauthorized_dm_behavior == "pair":
                self._pairing.offer(source)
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
                "Refused a sender. To let them ask to be a guest, send the bot /pairing on. To make them "
                f"an owner, with every tool, add their id to {source.platform.upper()}_ALLOWED_USERS",
                user=source.user_id,
                chat=str(source.address),
                refused_so_far=self._refusals.count,
            )
