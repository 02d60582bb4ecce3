"""A role's `messages_per_minute`, counted for each person."""

from collections import OrderedDict

import structlog

from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound

log = structlog.get_logger("hermes.chat")

#: People whose pace is remembered. Past that, the one who has been quiet longest is forgotten.
PACED = 10_000


class MessageRateLimiter:
    def __init__(self) -> None:
        #: By person: when they last wrote, when their allowance is whole again, and when they were warned.
        self._people: OrderedDict[tuple[str, str], tuple[float, float, float]] = OrderedDict()

    def over_limit(self, message: Inbound, role: Role, arrived_at: float) -> str | None:
        """None within the role's rate. Past it, what to tell the sender: nothing, but for once a minute."""
        who = message.source.platform, message.source.user_id
        # By when it was written, so that what piled up during an outage is not taken for a burst.
        now = message.sent_at if message.sent_at and not message.edited else arrived_at
        wrote_at, whole_at, told_at = self._people.pop(who, (0, 0, 0))
        if now < wrote_at - 5:  # A backlog can come chat by chat, each from its own beginning.
            whole_at = told_at = 0
        after, notice = max(whole_at, now) + 60 / role.messages_per_minute, None
        if after - now <= 60.001:
            whole_at = after
        elif now - told_at < 60:
            notice = ""
        else:
            told_at = now
            notice = (
                f"That is more than {role.messages_per_minute} messages a minute, so this one is not "
                "answered, nor are others that come as fast. Wait a little, then send it again."
            )
        self._people[who] = now, whole_at, told_at
        if len(self._people) > PACED:
            self._people.popitem(last=False)
        if notice is not None:
            log.info("Dropped a message over its sender's rate limit", platform=who[0], user=who[1])
        return notice
