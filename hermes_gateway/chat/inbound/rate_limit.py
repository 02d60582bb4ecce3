"""A role's `messages_per_minute`, counted for each person."""

from collections import OrderedDict

import structlog

from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound

log = structlog.get_logger("hermes.chat")

#: The number of senders whose rate is remembered. Past it, the one who has been quiet longest is forgotten.
REMEMBERED_SENDERS = 10_000


class MessageRateLimiter:
    """Gives each sender an allowance of one minute's messages, which refills evenly."""

    def __init__(self) -> None:
        #: By sender: when they last wrote, when their allowance is full again, and when they were warned.
        self._senders: OrderedDict[tuple[str, str], tuple[float, float, float]] = OrderedDict()

    def over_limit(self, message: Inbound, role: Role, arrived_at: float) -> str | None:
        """Count the message. Returns None if it is within the role's rate, or else a notice for the sender.

        The notice is empty if the sender was warned within the last minute.
        """
        sender = message.source.platform, message.source.user_id
        # The time of writing counts, so that what piled up during an outage is not taken for a burst.
        now = message.sent_at if message.sent_at and not message.edited else arrived_at
        wrote_at, full_at, warned_at = self._senders.pop(sender, (0, 0, 0))
        if now < wrote_at - 5:  # A backlog can come chat by chat, each from its own beginning.
            full_at = warned_at = 0
        next_full_at, notice = max(full_at, now) + 60 / role.messages_per_minute, None
        if next_full_at - now <= 60.001:
            full_at = next_full_at
        elif now - warned_at < 60:
            notice = ""
        else:
            warned_at = now
            notice = (
                f"That is more than {role.messages_per_minute} messages a minute, so this one is not "
                "answered, nor are others that come as fast. Wait a little, then send it again."
            )
        self._senders[sender] = now, full_at, warned_at
        if len(self._senders) > REMEMBERED_SENDERS:
            self._senders.popitem(last=False)
        if notice is not None:
            log.info("Dropped a message over its sender's rate limit", user=message.source.user_id)
        return notice
