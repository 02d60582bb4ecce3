"""What happens to new messages when even the backlog on disk has no room for them.

A session whose queue on disk is full has its further messages *refused*, so that no one chat can fill the
backlog. When the whole backlog is full, messages are *held back*: `Ingress.accept` does not return, so they
are not acknowledged and wait at the platform. Urgent commands pass in both cases.
"""

import asyncio

import structlog

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.backlog import Backlog
from hermes_gateway.chat.inbound.inbox import DiskQueue, Inbox
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.platforms.log_throttle import LogThrottle
from hermes_gateway.store.inbox import Accepted

log = structlog.get_logger("hermes.chat")


class OverloadControl:
    """Decides, before a message is stored, whether it is refused or held back."""

    def __init__(
        self,
        settings: LiveSettings,
        admission: Admission,
        inbox: Inbox,
        outbox: Outbox,
        backlog: Backlog,
        activity: ChatActivity,
    ) -> None:
        self._settings = settings
        self._admission = admission
        self._inbox = inbox
        self._outbox = outbox
        self._backlog = backlog
        self._activity = activity
        self._times_full = LogThrottle(seconds=60)
        #: Keeps in order the callers who wait for room.
        self._held_back = asyncio.Lock()

    def is_light(self, coming: int = 0) -> bool:
        """Whether so little waits, with `coming` more messages, that no limit needs to be checked."""
        messages = len(self._inbox.open) + self._outbox.depth + coming
        limits = self._settings.now.internal_limits
        return not self._inbox.disk_queues and messages <= limits.messages_per_chat

    def is_full(self) -> bool:
        """Whether the whole backlog is at its limit. That is logged, once a minute."""
        limits = self._settings.now.internal_limits
        messages, chats = self._inbox.waiting + self._outbox.depth, len(self._inbox.disk_queues)
        if messages < limits.backlog_messages and chats < limits.backlog_sessions:
            return False
        if self._times_full.add():
            log.warning(
                "The backlog is full, so new messages wait at the platform", messages=messages, chats=chats
            )
        return True

    def refuse_surplus(self, bodies: list[Accepted]) -> list[Accepted]:
        """Refuse the messages whose session has a full queue on disk, and return the others."""
        most, kept = self._settings.now.internal_limits.backlog_per_session, []
        for body in bodies:
            queue = self._inbox.disk_queues.get(key := self._inbox.key_of(body))
            if queue and len(queue.ids) >= most and not self._backlog.may_skip(key, body.message):
                self._tell_of_refusal(queue, body, most)
            else:
                kept.append(body)
        return kept

    def split_off_urgent(self, bodies: list[Accepted]) -> tuple[list[Accepted], list[Accepted]]:
        """Return the urgent commands that go ahead while messages are held back, and all the rest."""
        if not (self.is_full() or self._held_back.locked()):
            return [], bodies
        urgent = [body for body in bodies if self._backlog.may_skip(self._inbox.key_of(body), body.message)]
        return urgent, [body for body in bodies if body not in urgent]

    async def wait_for_room(self) -> None:
        """Return once the backlog is not full, and after every caller who began to wait earlier."""
        async with self._held_back:
            while self.is_full():
                await self._activity.next_change()

    def _tell_of_refusal(self, queue: DiskQueue, body: Accepted, most: int) -> None:
        """Tell the chat and the log, at most once a minute."""
        message = body.message
        # The notice is not for a repeat of what was taken, nor for what would not be answered anyway.
        if not (self._inbox.new_key(message) and self._admission.role(message)):
            return
        refusals = queue.refusals = queue.refusals or LogThrottle(seconds=60)
        if refusals.add():
            log.warning(
                "Refused a message from a chat with too many waiting",
                chat=self._inbox.key_of(body).text,
                so_far=refusals.count,
            )
            self._admission.turn_away(
                message,
                f"{most:,} messages from this chat are waiting, so this one is not taken, nor are others "
                "until there are fewer. Send it again later.",
            )
