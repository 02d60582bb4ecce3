"""One ordered worker for each session, which runs its turns and its commands."""

import asyncio
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import structlog

from hermes_gateway.agent.loop import Agent
from hermes_gateway.agent.turn import Choice, Result, Turn, is_silent, is_silent_report
from hermes_gateway.chat.approvals import Approvals
from hermes_gateway.chat.first_parts import FirstParts
from hermes_gateway.chat.inbox import Inbox, answer, unread_notice
from hermes_gateway.chat.media_markers import may_have_markers
from hermes_gateway.chat.outbox import Outbox
from hermes_gateway.chat.places import Places
from hermes_gateway.chat.presence import Presence
from hermes_gateway.chat.queues import Job, KeyedQueues
from hermes_gateway.chat.sessions import (
    KEY_PREFIX,
    ON_THE_SIDE,
    Sessions,
    expiry_reason,
    is_shared,
)
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, block_quote
from hermes_gateway.hooks.trail import Recorder, Trail
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.inbox import Accepted, Item
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.base import Concern

if TYPE_CHECKING:
    from hermes_gateway.chat.attachments import Attachments
    from hermes_gateway.chat.live import LiveReplies

log = structlog.get_logger("hermes.chat")

_EXPIRED = {
    "idle": "The last conversation was idle for a while, so this is a new one.",
    "daily": "Conversations start over each day, so this is a new one.",
}


class Workers:
    def __init__(
        self,
        settings: LiveSettings,
        recorder: Recorder,
        agent: Agent,
        sessions: Sessions,
        inbox: Inbox,
        outbox: Outbox,
        approvals: Approvals,
        adapters: Mapping[str, BasePlatformAdapter],
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._agent = agent
        self._sessions = sessions
        self._inbox = inbox
        self._outbox = outbox
        self.approvals = approvals
        self._adapters = adapters
        self._queues = KeyedQueues()
        self._places = Places(settings)
        self.running: dict[str, Turn] = {}
        self.first_parts = FirstParts(inbox, self.running)
        #: Sessions whose current turn, begun or not, is to stop if it is of one of these users.
        self._stopping: dict[str, set[str | None]] = {}

    @property
    def busy_sessions(self) -> int:
        return len(self._queues)

    def depth(self, key: str) -> int:
        return self._queues.depth(key)

    def waiting(self, key: str) -> int:
        """`depth`, and the messages that still stand in line."""
        return self.depth(key) + (len(line.ids) if (line := self._inbox.lines.get(key)) else 0)

    def put(self, key: str, job: Job, turn_of: Item | None = None) -> None:
        """Anything that reads or changes a session takes its place among the session's turns."""
        self.first_parts.queued(key, turn_of)
        self._queues.put(key, partial(self._run_job, key, job, turn_of))

    def put_turn(
        self,
        key: str,
        item: Item,
        role: Role,
        trail: Trail,
        if_busy: Literal["queue", "interrupt", "steer"] = "queue",
    ) -> None:
        """Only the person whose turn is running can steer or interrupt it, since it has their rights."""
        job = partial(self.run_turn, key, item, role, trail)
        if (
            if_busy != "queue"
            and (turn := self.running.get(key))
            and not self.first_parts.is_second_part(item)
        ):
            message = self._inbox.body(item).message
            is_theirs = message.source.user_id == turn.source.user_id != "" and role == turn.role
            if is_theirs and if_busy == "interrupt":
                turn.stop()
            elif is_theirs and message.text.strip() and not (message.attachments or message.unread):
                turn.steering[item.id] = _worded(message, key)
                job = partial(self._run_unless_heard, turn.steering, key, item, role, trail)
        self.put(key, job, item)

    def on_the_side(self, key: str) -> list[str]:
        """The keys of this conversation's background tasks."""
        return [each for each in map(str, self._queues.keys()) if each.startswith(key + ON_THE_SIDE)]

    def stop_turn(self, key: str, only_of: str | None = None) -> bool:
        """Whether there was one to stop. `only_of` is a user's id."""
        if turn := self.running.get(key):
            if only_of not in (None, turn.source.user_id):
                return False
            turn.stop()
        if self.depth(key):
            self._stopping.setdefault(key, set()).add(only_of)
        return bool(self.depth(key))

    async def finish_running(self) -> None:
        """Start nothing more, and wait for what is running."""
        self._queues.pause()
        await self._queues.drain(None)

    async def stop(self, patience: float) -> None:
        await self._queues.stop(patience)

    async def expire_sessions_forever(self) -> None:
        """So that `session:end` fires when a session expires, and not only at its next message."""
        while True:
            reset = self._settings.now.session_reset
            await asyncio.sleep(min(60, reset.idle_minutes * 30))
            if reset.mode != "none":
                rows = await self._recorder.database.scan(
                    partial(stored_sessions.all_open, key_prefix=KEY_PREFIX)
                )
                for row in rows:
                    if row.next_seq and not self.depth(row.key) and expiry_reason(row, self._settings.now):
                        self.put(row.key, partial(self._expire, row.key))

    async def _expire(self, key: str) -> None:
        if (row := self._sessions.peek(key)) and (reason := expiry_reason(row, self._settings.now)):
            trail = self._recorder.trail(row.source, key)
            await self._sessions.end(trail, row, reason)
            await trail.commit()

    async def _run_job(self, key: str, job: Job, turn_of: Item | None) -> None:
        try:
            await job()
        finally:
            self._stopping.pop(key, None)
            if turn_of:
                self.first_parts.ended(key, turn_of)

    async def _run_unless_heard(
        self, unheard: Mapping[int, str], key: str, item: Item, role: Role, trail: Trail
    ) -> None:
        if item.id in unheard:
            await self.run_turn(key, item, role, trail)
        else:
            self._inbox.discard(item, trail)
            await trail.commit()

    async def run_turn(self, key: str, item: Item, role: Role, trail: Trail) -> None:
        """Only from within the session's worker."""
        try:
            if second := await self.first_parts.second_part_of(item):
                await self._hand_over(item, second, trail)
            else:
                await self._run_turn(key, item, role, trail)
        except Exception as error:
            await self._inbox.give_up(item, trail.branch(), error, tells=key.startswith(KEY_PREFIX))

    async def _hand_over(self, first: Item, second: Item, trail: Trail) -> None:
        """The second part's turn, which is next, answers both."""
        from hermes_gateway.chat.series import joined

        whole = joined([self._inbox.body(part).message for part in (first, second)])
        self._inbox.discard(first, trail)
        await self._inbox.rewrite(second, Accepted(whole, screened=True), trail)

    async def _run_agent(self, key: str, item: Item, turn: Turn) -> Result:
        turn.stopped |= self.first_parts.is_held(item)
        result = await self._agent.run(turn)
        is_waiting = result.outcome == "stopped" and self.first_parts.is_held(item)
        if is_waiting and not await self.first_parts.second_part_of(item):
            # A hook or a limit dropped the second part, so the first is answered alone after all.
            turn.stopped = self._is_told_to_stop(key, turn)
            return await self._run_agent(key, item, turn)
        return result

    async def _run_turn(self, key: str, item: Item, role: Role, trail: Trail) -> None:
        async with self._places.taken(key):
            body = self._inbox.body(item)
            presence = self._presence(key, item, body)
            try:
                turn = self.running[key] = await self._prepare(key, item, body, role, trail, presence)
                self._places.occupy(key, turn.session)
                result = await self._run_agent(key, item, turn)
                replies, seq = _replies(body, turn, result), None if turn.refusals else result.seq
                if result.outcome == "answered" and may_have_markers(result.text):
                    replies, seq = await self._with_media(body, turn, replies), None
                await presence.settle()
            finally:
                self.running.pop(key, None)
                presence.close()
        if body.assignment or ON_THE_SIDE in key:
            # What one payload talks the model into must not reach the next.
            await self._sessions.end(trail, turn.session.row, "completed")
        await self._inbox.finish(item, trail, *replies, seq=seq)
        self._sessions.release(turn.session)

    async def _with_media(
        self, body: Accepted, turn: Turn, replies: tuple[Outgoing, ...]
    ) -> tuple[Outgoing, ...]:
        from hermes_gateway.chat.media import Media, repeats_others

        objection = repeats_others(turn.text, "" if body.assignment else body.message.own_words)
        return tuple(await Media(self._settings, self._agent, self._outbox).attach(turn, replies, objection))

    async def _ask(
        self, key: str, presence: Presence, turn: Turn, request: Request, concern: Concern
    ) -> Choice:
        """A person may take minutes, in which the turn is not at work and must not look it."""
        presence.stop_typing()
        self._places.leave(key)
        try:
            return await self.approvals.ask(turn, request, concern)
        finally:
            self._places.occupy(key, turn.session)
            presence.start_typing()

    def _presence(self, key: str, item: Item, body: Accepted) -> Presence:
        source = body.message.source
        adapter = self._adapters.get(source.platform)
        if body.assignment:
            return Presence(self._outbox, adapter, next(iter(body.assignment.deliver_to), None))
        if ON_THE_SIDE in key:
            return Presence(self._outbox, None, source.address)
        if adapter and self._settings.now.streams_on(source.platform):
            from hermes_gateway.chat.live import LiveReply

            can = adapter.capabilities
            if can.edit_interval if source.chat_type == "dm" else can.group_edit_interval:
                return LiveReply(self._live_replies, adapter, item.id, body.message, key)
        return Presence(self._outbox, adapter, source.address)

    @cached_property
    def _live_replies(self) -> "LiveReplies":
        from hermes_gateway.chat.live import LiveReplies

        return LiveReplies(self._settings, self._recorder.hooks, self._inbox, self._outbox)

    @cached_property
    def _attachments(self) -> "Attachments":
        from hermes_gateway.chat.attachments import Attachments

        return Attachments()

    async def _prepare(
        self, key: str, item: Item, body: Accepted, role: Role, trail: Trail, presence: Presence
    ) -> Turn:
        message, source = body.message, body.message.source
        reader = self._recorder.database.reader
        session = (
            self._sessions.load(stored_sessions.by_id(reader, item.session_id)) if item.session_id else None
        )
        first_seq = item.first_seq if session else None
        if session:
            trail.scope.session_id = session.id
        else:
            session, expired = await self._sessions.take_or_begin(trail, source, key)
            if expired and not body.assignment:
                await presence.tell(_EXPIRED[expired])
        if role.is_owner and is_shared(source, key) and not (session.row.has_owner or body.assignment):
            session.row.has_owner = True
            trail.stage(stored_sessions.mark_owner(session.id))
        # In a group an owner may be there to answer for a guest.
        attended = not body.assignment and (role.approves or source.chat_type != "dm")
        chat, prompt = self._sessions.chat_settings(source), body.prompt
        turn = Turn(
            id=item.id,
            trail=trail,
            source=source,
            session=session,
            role=role,
            text=message.text if prompt and prompt.is_worded else _worded(message, key),
            images=prompt.images if prompt else (),
            first_seq=first_seq,
            tools=body.assignment.tools if body.assignment else None,
            approver=partial(self._ask, key, presence) if attended else None,
            in_chat=True,
            instructions=chat.prompt,
            model_name=session.row.model or chat.model,
            watcher=presence,
        )
        if message.unread and first_seq is None:
            await presence.tell(unread_notice(message))
        if message.attachments:
            await self._attach(turn, message)
        turn.unguarded = role.approves and source.user_id in self._sessions.unguarded.get(key, ())
        turn.stopped = self._is_told_to_stop(key, turn)
        return turn

    def _is_told_to_stop(self, key: str, turn: Turn) -> bool:
        return not {None, turn.source.user_id}.isdisjoint(self._stopping.get(key, ()))

    async def _attach(self, turn: Turn, message: Inbound) -> None:
        if turn.first_seq is not None:
            reader, seq = self._recorder.database.reader, turn.first_seq
            turn.text = stored_sessions.transcript(reader, turn.session.id, seq, seq + 1)[0].content or ""
        elif adapter := self._adapters.get(message.source.platform):
            reads_files = not self._agent.toolbox(turn).tools.keys().isdisjoint(("read_file", "terminal"))
            fetched = await self._attachments.fetch(
                self._settings.now, adapter, turn.id, message.attachments, reads_files
            )
            turn.text = "\n\n".join(filter(None, (turn.text, *fetched.notes)))
            turn.images += tuple(fetched.images)
            if fetched.problems:
                await turn.watcher.tell("\n".join(fetched.problems))


def _worded(message: Inbound, key: str) -> str:
    """The message as the model reads it. The sender's own words come first, for hooks that see an excerpt."""
    source, text = message.source, message.text
    if is_shared(source, key):
        text = f"[{source.user_name or source.user_id}] {text}"
    if message.edited:
        text += "\n\n[This is the user's edit of an earlier message, and replaces it.]"
    if quote := message.quoted_text.strip():
        author = f" from {message.quoted_author}" if message.quoted_author else ""
        text += f"\n\n[In reply to this message{author}:]\n{block_quote(quote)}"
    if message.unread:
        text += f"\n\n[This could not be read, and the user was told: {', '.join(message.unread)}.]"
    return text


def _replies(body: Accepted, turn: Turn, result: Result) -> tuple[Outgoing, ...]:
    if body.assignment is None:
        return answer(body.message, turn.trail, "" if is_silent(result.text) else result.text, "reply")
    if is_silent_report(result.text) and not turn.refusals:
        return ()
    text, origin = "\n\n".join((result.text, *turn.refusals)), turn.source.platform
    return tuple(
        Outgoing(
            to, text, origin, session_key=turn.session.row.key, session_id=turn.session.id, turn_id=turn.id
        )
        for to in body.assignment.deliver_to
    )
