"""The queue in which each session's stored messages wait to be screened, one at a time and in order."""

from functools import partial

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.merging import MessageMerger
from hermes_gateway.chat.inbound.recovery import CrashRecovery
from hermes_gateway.chat.inbound.screening import Screening
from hermes_gateway.chat.sessions.delegations import Delegations
from hermes_gateway.chat.sessions.follow_ups import FollowUpTurns
from hermes_gateway.chat.sessions.queues import Job, KeyedQueues
from hermes_gateway.envelope import SessionKey
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store.inbox import Accepted, Item


class ScreeningQueue:
    """Runs each message through merging, the checks after a crash, and screening.

    It is apart from the session's worker, so that /stop is screened while a turn runs.
    """

    def __init__(
        self,
        recorder: EventRecorder,
        admission: Admission,
        inbox: Inbox,
        merger: MessageMerger,
        recovery: CrashRecovery,
        screening: Screening,
        follow_ups: FollowUpTurns,
        delegations: Delegations,
        activity: ChatActivity,
    ) -> None:
        self._recorder = recorder
        self._admission = admission
        self._inbox = inbox
        self._merger = merger
        self._recovery = recovery
        self._screening = screening
        self._follow_ups = follow_ups
        self._delegations = delegations
        self._queues = KeyedQueues[SessionKey](paused=True, after_job=activity.notify)

    def open(self) -> None:
        self._queues.resume()

    async def stop(self, timeout: float) -> None:
        await self._queues.stop(timeout)

    @property
    def busy_sessions(self) -> int:
        return len(self._queues)

    def depth(self, key: SessionKey) -> int:
        return self._queues.depth(key)

    def put(self, item: Item, body: Accepted, resumed: bool = False, was_in_backlog: bool = False) -> None:
        """Queue a message. One that is `resumed` was accepted before this start."""
        if not body.is_own and self._merger.add_to_series(item, body):
            return
        screen = partial(self._screen, item, resumed, was_in_backlog)
        job = self._merger.merging_before(screen, item, body)
        self._queues.put(self._inbox.key_of(body), partial(self._run, item, job))

    def put_from_backlog(self, item: Item, body: Accepted) -> None:
        self.put(item, body, resumed=self._recovery.is_recovered(item), was_in_backlog=True)

    async def _run(self, item: Item, job: Job) -> None:
        try:
            await self._recovery.sync_if_crash_is_recent()
            await job()
        except Exception as error:
            may_notify = item.id in self._inbox.open and self._admission.may_notify(self._inbox.body(item))
            await self._inbox.give_up(item, self._recorder.begin(), error, may_notify)

    async def _screen(self, item: Item, resumed: bool, was_in_backlog: bool) -> None:
        if resumed and not await self._recovery.delay_or_park(item):
            return
        body = self._inbox.body(item)
        if body.follow_up:
            self._follow_ups.queue(item, self._inbox.key_of(body), body.follow_up)
        elif body.child:
            self._delegations.queue(item, self._inbox.key_of(body), body.child)
        else:
            await self._screening.screen(item, resumed, was_in_backlog)
