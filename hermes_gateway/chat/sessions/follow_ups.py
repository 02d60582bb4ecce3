"""Follow-ups: the turns that finished background work gets in the conversation that started it.

A follow-up is an inbox message that the gateway writes itself, so it waits its turn and survives a crash
like any other. It is not screened, since no person wrote it: it is never a command or an answer, and it
vouches for nothing. The promises to tools are those of `FollowUps` in tools/base.py.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
import structlog
from msgspec import Struct

from hermes_gateway.agent.turn import Turn, TurnResult, is_silent
from hermes_gateway.chat.inbound.inbox import Inbox, answer
from hermes_gateway.chat.sessions.late_results import LateResults
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store import state
from hermes_gateway.store.inbox import Accepted, FollowUp, Item, Origin, Prompt
from hermes_gateway.store.sessions import SessionRow
from hermes_gateway.tools.base import FollowUps

log = structlog.get_logger("hermes.chat")

#: A follow-up can start more background work, so a conversation gets only this many with no message between.
MAX_IN_A_ROW = 10
PAUSED = f"I have gone on by myself {MAX_IN_A_ROW} times in a row, so I now wait for your next message."
STARTED_OVER = "This is from before the conversation started over, so I have not acted on it."
_COUNT = "follow_ups"
_ON_RESTART = "on_restart"


class _OnRestart(Struct, frozen=True):
    """What to report if the gateway stops while some work is under way."""

    origin: Origin
    #: The origin's, repeated where the deletion of a session looks for it.
    session_id: str
    text: str
    notice: str
    takes_turn: bool


class FollowUpTurns:
    """Stores follow-ups, and decides for each, when its time has come, whether it gets a turn."""

    def __init__(
        self,
        recorder: EventRecorder,
        sessions: SessionManager,
        inbox: Inbox,
        workers: SessionWorkers,
        late_results: LateResults,
        role_of: Callable[[Source], Role | None],
    ) -> None:
        self._recorder = recorder
        self._database = recorder.database
        self._sessions = sessions
        self._inbox = inbox
        self._workers = workers
        self._late_results = late_results
        self._role_of = role_of
        #: By message key, this run's follow-ups that have not begun, and whether each is still wanted.
        self._is_wanted: dict[str, bool] = {}

    def recover(self) -> None:
        """Report the work that the last run left under way. Call it once the inbox is recovered."""
        for key, row in state.get_all(self._database.reader, _ON_RESTART).items():
            left = msgspec.convert(row, _OnRestart)
            (self.send if left.takes_turn else self.note)(left.origin, key, left.text, left.notice)

    def stage(self, uow: UnitOfWork, origin: Origin, key: str, text: str, notice: str) -> None:
        """Add a follow-up to the caller's next commit, unless there has been one with this key."""
        # With nothing typed, the text vouches for nothing.
        message = Inbound(_message_key(key), origin.source, text, addressed=True, typed="")
        prompt = Prompt(text, is_worded=True, session_key=origin.conversation)
        follow_up = FollowUp(origin.session_id, notice)
        if self._inbox.stage_own(uow, Accepted(message, screened=True, prompt=prompt, follow_up=follow_up)):
            self._is_wanted[message.key] = True

    def send(self, origin: Origin, key: str, text: str, notice: str) -> Awaitable[None]:
        uow = self._recorder.begin()
        self.stage(uow, origin, key, text, notice)
        return uow.commit(state.put(_ON_RESTART, key, None))

    def note(self, origin: Origin, key: str, text: str, notice: str) -> Awaitable[None]:
        uow = self._recorder.begin()
        self._late_results.keep(uow, origin.key, origin.session_id, text, notice, key)
        return uow.commit(state.put(_ON_RESTART, key, None))

    async def on_restart(self, origin: Origin, key: str, text: str, notice: str, takes_turn: bool) -> None:
        left = _OnRestart(origin, origin.session_id, text, notice, takes_turn)
        await self._database.commit(state.put(_ON_RESTART, key, left))

    async def withdraw(self, origin: Origin, key: str) -> None:
        if _message_key(key) in self._is_wanted:
            self._is_wanted[_message_key(key)] = False
        # After this commit, a note that was on its way to the disk is stored too.
        await self._database.commit(state.put(_ON_RESTART, key, None))
        await self._late_results.drop(origin.key, key)

    def queue(self, item: Item, key: SessionKey, follow_up: FollowUp) -> None:
        """Put a stored follow-up behind its conversation's other work."""
        self._workers.put(key, partial(self._run, item, key, follow_up))

    def turn_began(self, turn: Turn, body: Accepted) -> None:
        turn.follow_ups = TurnFollowUps(self, origin_of(turn, body))
        if body.follow_up and turn.first_seq is None:
            count = self._in_a_row(turn.session.row, body.follow_up) + 1
            turn.uow.stage(state.put(f"session:{turn.session.id}", _COUNT, [None, count]))

    def turn_ended(self, turn: Turn, body: Accepted, result: TurnResult) -> None:
        """Stage what a turn leaves for its conversation: a /background task's result, or the count."""
        if turn.session.row.key.is_background_task:
            heading = f"[This task ran in the background, in a session of its own:]\n{body.message.text}"
            is_empty = not result.text or is_silent(result.text)
            text = f"(The task ended without an answer: {result.outcome}.)" if is_empty else result.text
            origin = origin_of(turn, body)
            self._late_results.keep(turn.uow, origin.key, origin.session_id, heading, text)
        elif body.follow_up:
            _, count = self._stored_count(turn.session.id)
            turn.uow.stage(
                state.put(f"session:{turn.session.id}", _COUNT, [turn.session.row.next_seq, count])
            )

    async def _run(self, item: Item, key: SessionKey, follow_up: FollowUp) -> None:
        message = self._inbox.body(item).message
        uow = self._recorder.begin(message.source, key, turn_id=item.id)
        if not self._is_wanted.pop(message.key, True) or self._is_deleted(follow_up.session_id):
            await self._inbox.finish(item, uow, outcome="ignored")
        elif (role := self._role_of(message.source)) is None:
            log.info("Dropped a follow-up for a person who is no longer served", user=message.source.user_id)
            await self._inbox.finish(item, uow, outcome="ignored")
        # One that began before a restart goes on.
        elif item.session_id or not (why := self._why_no_turn(key, follow_up)):
            await self._workers.run_turn(key, item, role, uow)
        else:
            notice = f"{follow_up.notice}\n\n{why}"
            self._late_results.keep(uow, key, follow_up.session_id, message.text, notice)
            await self._inbox.finish(item, uow, *answer(message, uow, notice, "notice"), outcome="ignored")

    def _is_deleted(self, session_id: str) -> bool:
        return bool(session_id) and stored_sessions.end_reason(self._database.reader, session_id) is None

    def _why_no_turn(self, key: SessionKey, follow_up: FollowUp) -> str:
        if not self._sessions.is_continued(follow_up.session_id):
            return STARTED_OVER
        return PAUSED if self._in_a_row(self._sessions.peek(key), follow_up) >= MAX_IN_A_ROW else ""

    def _in_a_row(self, row: SessionRow | None, follow_up: FollowUp) -> int:
        """Count the follow-ups since a person's last message. The count outlasts a session that expires."""
        if not (row and row.next_seq):
            row = stored_sessions.by_id(self._database.reader, follow_up.session_id)
        if row is None:
            return 0
        length, count = self._stored_count(row.id)
        return count if length == row.next_seq else 0

    def _stored_count(self, session_id: str) -> tuple[int | None, int]:
        """Return the transcript's length after the last follow-up, and how many in a row that one made."""
        length, count = state.get(self._database.reader, f"session:{session_id}", _COUNT) or (None, 0)
        return length, count


class TurnFollowUps(FollowUps):
    """The follow-ups of one turn's tools."""

    is_available = True

    def __init__(self, turns: FollowUpTurns, origin: Origin) -> None:
        self._turns = turns
        self._origin = origin

    async def send(self, key: str, text: str, notice: str) -> None:
        await self._turns.send(self._origin, key, text, notice)

    async def note(self, key: str, text: str, notice: str) -> None:
        await self._turns.note(self._origin, key, text, notice)

    async def on_restart(self, key: str, text: str, notice: str, takes_turn: bool = True) -> None:
        await self._turns.on_restart(self._origin, key, text, notice, takes_turn)

    async def withdraw(self, key: str) -> None:
        await self._turns.withdraw(self._origin, key)


def _message_key(key: str) -> str:
    return f"follow-up:{key}"


def origin_of(turn: Turn, body: Accepted) -> Origin:
    """Return where a turn's background work reports. For a /background task, that is where it was sent."""
    key = turn.session.row.key
    session_id = body.prompt.asked_in if body.prompt and key.is_background_task else turn.session.id
    return Origin(turn.source, key.conversation.text, session_id)
