"""Following what becomes of an accepted message: the text of its reply, and its completion.

Nothing is kept for a message unless somebody holds its handle, so the backlog on disk costs no memory here.
"""

from collections import deque
from collections.abc import AsyncGenerator, Callable

from hermes_gateway.chat.activity import ChatActivity, Outcome, Watcher
from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.inbound.inbox import Inbox, repeat_key
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import ANSWERS, ChatApprovals
from hermes_gateway.chat.sessions.questions import ChatQuestions, Press
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.envelope import Inbound, Part, SessionKey
from hermes_gateway.store.inbox import Accepted

#: A reader who has stopped reading misses what comes after this many texts.
MOST_UNREAD = 1000


class ReplyHandle(Watcher):
    """What a message's chat is sent from when the message is accepted until it is complete, and how it ended.

    A message is complete once its chat has been sent everything, and either the message has ended or the
    agent waits for a person. /approve and /deny are complete only when the turn that they let go on is.

    The texts are the chat's and not only the message's own, because the reply to an /approve or a /steer
    is the rest of an earlier message's turn. They come as whole parts, after every outbound filter. An
    adapter that wants an answer while it is written asks for drafts or edits: see `live_replies`.
    """

    def __init__(self, message: Inbound, key: SessionKey, is_due: Callable[["ReplyHandle"], bool]) -> None:
        """`is_due` says whether the message is complete at this moment."""
        super().__init__()
        self.message = message
        self.session_key = key
        #: The inbox's id for the message, or for the one that it was merged into. None unless it is stored.
        self.id: int | None = None
        #: None until the message has ended.
        self.outcome: Outcome | None = None
        self._is_due = is_due
        self._is_complete = False
        self._unread: deque[str] = deque()

    def is_complete(self) -> bool:
        """Whether the message is complete. Once that has been seen it stays so, and no text is added."""
        self._is_complete = self._is_complete or self._is_due(self)
        return self._is_complete

    async def completion(self) -> Outcome | None:
        """Wait until the message is complete. Returns how it ended, or None if it waits for an approval."""
        while not self.is_complete():
            await self.next_change()
        return self.outcome

    async def texts(self) -> AsyncGenerator[str, None]:
        """Yield the text of each part that the platform accepts, and end when the message is complete."""
        while self._unread or not self.is_complete():
            if self._unread:
                yield self._unread.popleft()
            else:
                await self.next_change()

    def on_stored(self, item_id: int) -> None:
        self.id = item_id

    def on_sent(self, part: Part) -> None:
        if not self._is_complete and len(self._unread) < MOST_UNREAD:
            self._unread.append(f"[File: {part.upload.name}]" if part.upload else part.text)
            self.wake()

    def on_ended(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.wake()


class ReplyTracker:
    """Makes handles, and tells them whether their message is complete."""

    def __init__(
        self,
        inbox: Inbox,
        outbox: Outbox,
        workers: SessionWorkers,
        approvals: ChatApprovals,
        questions: ChatQuestions,
        activity: ChatActivity,
    ) -> None:
        self._inbox = inbox
        self._outbox = outbox
        self._workers = workers
        self._approvals = approvals
        self._questions = questions
        self._activity = activity

    def follow(self, message: Inbound) -> ReplyHandle:
        """Return a handle for a message that is about to be accepted."""
        key = self._inbox.key_of(Accepted(message))
        handle = ReplyHandle(message, key, self._is_complete)
        self._activity.follow(handle, message.source.address, key)
        if self._inbox.new_key(message):
            self._activity.follow(handle, repeat_key(message))
        else:
            handle.outcome = "duplicate"
        return handle

    def _is_complete(self, handle: ReplyHandle) -> bool:
        message, key = handle.message, handle.session_key
        if self._outbox.is_sending_to(to := message.source.address):
            # A chat that has got a new id may have its queue under that one.
            self._activity.follow(handle, self._outbox.queue_of(to))
            return False
        if handle.id is not None and self._approvals.is_asking_in(handle.id):
            return True
        if handle.id is not None and (question := self._questions.unanswered_in(key)):
            may_get_on = question.may_be_answered_by(message) or parsing.parse(message.text)
            return handle.outcome is not None or handle.id < question.request.sent_id or not may_get_on
        # The question of a background command whose turn has ended holds nothing up.
        running = self._workers.running_turn(key)
        if running and self._approvals.is_asking_in(running.id) and self._approvals.is_asking(key):
            # Anything but a command cannot get on until the earlier turn's question is answered.
            return (
                handle.outcome is not None
                or not parsing.parse(message.text)
                or bool(Press.read(message.text))
            )
        if handle.outcome is None:
            return False
        return not (self._workers.depth(key) and parsing.name_in(message.text) in ANSWERS)
