"""Following what becomes of an accepted message: the text of its reply, and its completion.

Nothing is kept for a message unless somebody holds its handle, so the backlog on disk costs no memory here.
"""

from collections import deque
from collections.abc import AsyncGenerator, Callable

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import ANSWERS, ChatApprovals
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.envelope import Address, Inbound, Part, SessionKey
from hermes_gateway.store.inbox import Accepted

#: A reader who has stopped reading misses what comes after this many texts.
MOST_UNREAD = 1000


class ReplyHandle:
    """What a message's chat is sent, from when the message is accepted until it is complete.

    A message is complete once its chat has been sent everything, and either the message is dealt with or
    the agent waits for an approval. /approve and /deny are complete only when the turn that they let go on
    is. A message that was not taken is complete as soon as any notice about that is sent.
    """

    def __init__(
        self,
        message: Inbound,
        key: SessionKey,
        activity: ChatActivity,
        is_complete: Callable[["ReplyHandle"], bool],
    ) -> None:
        self.message = message
        self.session_key = key
        #: The inbox's id for the message. None if it was ignored, refused or a repeat.
        self.id: int | None = None
        self._activity = activity
        self._is_complete = is_complete
        self._unread: deque[str] = deque()

    def is_complete(self) -> bool:
        return self._is_complete(self)

    async def completion(self) -> None:
        """Wait until the message is complete."""
        await self._activity.wait_until(self.is_complete)
        self._activity.remove_reader(self)

    async def texts(self) -> AsyncGenerator[str, None]:
        """Yield the text of each part that the platform accepts, and end when the message is complete."""
        while self._unread or not self.is_complete():
            if self._unread:
                yield self._unread.popleft()
            else:
                await self._activity.next_change()
        self._activity.remove_reader(self)

    def add_sent(self, to: Address, part: Part) -> None:
        if to == self.message.source.address and len(self._unread) < MOST_UNREAD:
            self._unread.append(f"[File: {part.upload.name}]" if part.upload else part.text)


class ReplyTracker:
    """Makes handles, and tells them whether their message is complete."""

    def __init__(
        self,
        inbox: Inbox,
        outbox: Outbox,
        workers: SessionWorkers,
        approvals: ChatApprovals,
        activity: ChatActivity,
    ) -> None:
        self._inbox = inbox
        self._outbox = outbox
        self._workers = workers
        self._approvals = approvals
        self._activity = activity

    def follow(self, message: Inbound) -> ReplyHandle:
        """Return a handle that collects what the message's chat is sent from this moment on."""
        key = self._inbox.key_of(Accepted(message))
        handle = ReplyHandle(message, key, self._activity, self._is_complete)
        self._activity.add_reader(handle)
        return handle

    def _is_complete(self, handle: ReplyHandle) -> bool:
        message, key, item_id = handle.message, handle.session_key, handle.id
        if self._outbox.is_sending_to(message.source.address):
            return False
        if item_id is not None and self._approvals.is_asking_in(item_id):
            return True
        is_unfinished = item_id is not None and self._inbox.holds(key, item_id)
        if self._approvals.is_asking(key):
            # Anything but a command cannot get on until the earlier turn's question is answered.
            return not (is_unfinished and parsing.parse(message.text))
        if is_unfinished:
            return False
        return not (self._workers.depth(key) and parsing.name_in(message.text) in ANSWERS)
