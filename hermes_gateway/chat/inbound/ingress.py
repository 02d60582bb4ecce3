"""The way in for every message: admit it, store it, and queue it for screening.

`accept` returns only once the message is on disk, so that a platform may then be told that it arrived.
Work on the message starts while it is still being synced. Nothing that leaves the process can overtake
that sync, because every later commit is ordered behind it.
"""

from collections.abc import Sequence

import msgspec

from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.backlog import Backlog
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.merging import MessageMerger
from hermes_gateway.chat.inbound.overhearing import Overhearing
from hermes_gateway.chat.inbound.overload import OverloadControl
from hermes_gateway.chat.inbound.recovery import CrashRecovery
from hermes_gateway.chat.inbound.reply_handle import ReplyHandle, ReplyTracker
from hermes_gateway.chat.inbound.screening_queue import ScreeningQueue
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.questions import ChatQuestions
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.hooks.events import PreGatewayDispatch
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.store.inbox import Accepted, Assignment, Item


class Ingress:
    """Takes messages from all platforms through the stages that end in the screening queue."""

    def __init__(
        self,
        hooks: HookRegistry,
        approvals: ChatApprovals,
        questions: ChatQuestions,
        admission: Admission,
        overload: OverloadControl,
        inbox: Inbox,
        merger: MessageMerger,
        backlog: Backlog,
        screening: ScreeningQueue,
        recovery: CrashRecovery,
        replies: ReplyTracker,
        overhearing: Overhearing,
    ) -> None:
        self._hooks = hooks
        self._approvals = approvals
        self._questions = questions
        self._admission = admission
        self._overload = overload
        self._inbox = inbox
        self._merger = merger
        self._backlog = backlog
        self._screening = screening
        self._recovery = recovery
        self._replies = replies
        self._overhearing = overhearing

    def recover(self, after_crash: bool) -> None:
        """Queue the messages that the last run left unfinished. Call it before any new one is accepted."""
        self._recovery.recover(after_crash, self._requeue)

    def open(self) -> None:
        """Begin to work on messages. Until then they are only stored and queued."""
        self._screening.open()
        self._backlog.start()
        self._overhearing.open()

    async def stop(self, timeout: float) -> None:
        """Stop working on messages. What arrives afterwards is stored, and handled after the next start."""
        self._backlog.stop()
        await self._overhearing.stop()
        await self._screening.stop(timeout)

    async def accept_one(self, message: Inbound) -> ReplyHandle:
        """Accept a message, and return a handle with the text of its reply and its completion."""
        # The handle comes first, since a refusal can be sent before `accept` returns.
        handle = self._replies.follow(message)
        await self.accept([message])
        if handle.id is None:
            handle.outcome = handle.outcome or "ignored"
        return handle

    async def accept(
        self, messages: Sequence[Inbound], assignment: Assignment | None = None, may_refuse: bool = True
    ) -> list[int]:
        """Accept a batch. Returns the ids of the messages that were new and taken, once they are on disk."""
        messages = [self._with_answer_marked(message) for message in messages]
        heard = [] if assignment else [message for message in messages if self._overhearing.hears(message)]
        if not (overheard := set(heard).difference(self._admitted(heard))):
            return await self._accept(messages, assignment, may_refuse)
        stored = self._overhearing.keep([message for message in heard if message in overheard])
        ids = await self._accept([each for each in messages if each not in overheard], assignment, may_refuse)
        await stored
        return ids

    async def _accept(
        self, messages: Sequence[Inbound], assignment: Assignment | None, may_refuse: bool
    ) -> list[int]:
        # Strangers cost no write, unless a hook has asked to see them.
        if not assignment and PreGatewayDispatch.name not in self._hooks.table:
            messages = self._admitted(messages)
        if not messages:
            return []
        bodies = [Accepted(message, assignment) for message in messages]
        if self._overload.is_light(len(bodies)):
            return await self._store(bodies, is_light=True)

        if may_refuse:
            bodies = self._overload.refuse_surplus(bodies)
        urgent, others = self._overload.split_off_urgent(bodies)
        ids = await self._store(urgent) if urgent else []
        if others:
            await self._overload.wait_for_room()
        return ids + await self._store(others)

    async def accept_again(self, item: Item) -> None:
        """Accept a parked message as a new one. A follow-up stays one, and is not taken for a person's."""
        body = self._inbox.body(item)
        again = msgspec.structs.replace(body.message, key=f"retry:{item.id}")
        if body.is_own:
            await self._store([msgspec.structs.replace(body, message=again)])
        else:
            await self.accept([again], body.assignment, may_refuse=False)

    def _with_answer_marked(self, message: Inbound) -> Inbound:
        """An answer to an open question needs no mention. That is stored, since the question may close."""
        if self._approvals.awaits(message) or self._questions.is_bare_choice(message):
            return msgspec.structs.replace(message, addressed=True)
        return message

    def _admitted(self, messages: Sequence[Inbound]) -> list[Inbound]:
        """Keep the messages that are to be answered, and those that may be pieces of such a message.

        In a group only one piece of an album or a paste mentions the bot, and that need not be the first.
        """
        admitted, continuing = [], set()
        for message in messages:
            is_piece = message.source in continuing or self._awaits_piece_from(message.source)
            if (
                self._admission.role(message)
                or is_piece
                or (message.continues and self._admission.serves(message.source))
            ):
                admitted.append(message)
                if message.continues:
                    continuing.add(message.source)
        return admitted

    def _awaits_piece_from(self, sender: Source) -> bool:
        return self._merger.awaits_piece_from(sender) or self._backlog.awaits_piece_from(sender)

    async def _store(self, bodies: list[Accepted], is_light: bool = False) -> list[int]:
        items, commit = self._inbox.store(bodies)
        for item in items:
            body = self._inbox.body(item)
            if is_light or not self._backlog.keeps(item, body):
                self._screening.put(item, body)
        await commit
        return [item.id for item in items]

    def _requeue(self, item: Item, body: Accepted) -> bool:
        """Queue a recovered message. Returns whether the last run may have been working on it.

        That is so for each session's first message, unless it had not begun and has to wait in the backlog.
        """
        key = self._inbox.key_of(body)
        is_first = not (self._screening.depth(key) or key in self._inbox.disk_queues)
        if self._overload.is_light() or not self._backlog.keeps(item, body):
            self._inbox.unload_if_long_or_crowded(item)
            self._screening.put(item, body, resumed=True)
        return is_first and (bool(item.session_id) or key not in self._inbox.disk_queues)
