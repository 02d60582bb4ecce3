"""One turn of a chat: from the stored message, through the agent, to the reply in the outbox."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from structlog.contextvars import bind_contextvars

from hermes_gateway.agent.loop import Agent
from hermes_gateway.agent.turn import Answer, Choice, Turn, TurnResult, is_silent
from hermes_gateway.chat.inbound.attachments import Attachments
from hermes_gateway.chat.inbound.inbox import Inbox, answer, unread_notice
from hermes_gateway.chat.inbound.thread_start import with_thread_start
from hermes_gateway.chat.inbound.user_text import as_the_model_reads_it, relayed_by_sender, written_by_sender
from hermes_gateway.chat.outbound.media import MediaAttacher, repeats_others
from hermes_gateway.chat.outbound.media_markers import may_have_markers
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.previews import Previews
from hermes_gateway.chat.outbound.voice_replies import VoiceReplies
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.manager import SessionManager, is_shared
from hermes_gateway.chat.sessions.presence import Presence
from hermes_gateway.chat.sessions.presence_choice import presence_for
from hermes_gateway.chat.sessions.questions import ChatQuestions
from hermes_gateway.chat.sessions.turn_limiter import TurnLimiter, TurnSlot
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, SessionKey
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.inbox import Accepted, Item
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.store.question import Question
from hermes_gateway.tools.base import Concern

_EXPIRED = {
    "idle": "The last conversation was idle for a while, so this is a new one.",
    "daily": "Conversations start over each day, so this is a new one.",
}


class TurnRunner:
    """Gives a message its session and files, shows the chat that work is under way, and stores the reply."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        agent: Agent,
        sessions: SessionManager,
        inbox: Inbox,
        outbox: Outbox,
        media: MediaAttacher,
        voice: VoiceReplies,
        approvals: ChatApprovals,
        questions: ChatQuestions,
        adapters: Mapping[str, BasePlatformAdapter],
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._agent = agent
        self._sessions = sessions
        self._inbox = inbox
        self._outbox = outbox
        self._media = media
        self._voice = voice
        self._approvals = approvals
        self._questions = questions
        self._adapters = adapters
        self._previews = Previews(settings, recorder.hooks, inbox, outbox)
        self._attachments = Attachments()
        self.limiter = TurnLimiter(settings)
        self.running: dict[SessionKey, Turn] = {}

    async def run(
        self,
        key: SessionKey,
        item: Item,
        role: Role,
        uow: UnitOfWork,
        run_agent: Callable[[Turn], Awaitable[TurnResult]],
    ) -> None:
        """Run the turn and store its reply.

        `run_agent` is called with the prepared turn, so that the caller can stop it before it begins.
        """
        async with TurnSlot(self.limiter, self._sessions.unload) as slot:
            body = self._inbox.body(item)
            source = body.message.source
            bind_contextvars(platform=source.platform, chat=source.chat_id, turn=f"{item.id:x}")
            presence = presence_for(self._previews, self._adapters.get(source.platform), key, item.id, body)
            try:
                turn = await self._prepare(key, item, body, role, uow, presence, slot)
                self.running[key] = slot.turn = turn
                result = await run_agent(turn)
                replies = _replies(body, turn, result)
                seq = None if turn.refusals or turn.footnotes else result.seq
                if result.outcome == "answered" and may_have_markers(result.text):
                    replies, seq = await self._with_media(body, turn, replies), None
                if result.outcome == "answered" and not body.assignment:
                    replies = await self._voice.marked(turn, body.message, replies)
                await presence.settle()
            finally:
                self.running.pop(key, None)
                presence.close()
        if body.assignment or key.is_background_task:
            # What one payload talks the model into must not reach the next.
            await self._sessions.end(uow, turn.session.row, "completed")
        await self._inbox.finish(item, uow, *replies, seq=seq, outcome=result.outcome)
        self._sessions.release(turn.session)

    async def _with_media(
        self, body: Accepted, turn: Turn, replies: tuple[Outgoing, ...]
    ) -> tuple[Outgoing, ...]:
        objection = repeats_others(turn.text, "" if body.assignment else body.message.own_words)
        return tuple(await self._media.attach(turn, replies, objection))

    async def _ask(
        self, slot: TurnSlot, presence: Presence, turn: Turn, request: Request, concern: Concern
    ) -> Choice:
        """Ask for approval. A person may take minutes, in which the turn has no slot and shows no typing."""
        with presence.while_person_decides(), slot.while_person_decides():
            return await self._approvals.ask(turn, request, concern)

    async def _ask_question(
        self,
        slot: TurnSlot,
        presence: Presence,
        turn: Turn,
        uow: UnitOfWork,
        request: Request,
        question: Question,
        timeout: float | None,
    ) -> Answer | None:
        """Ask a question of the agent's own, and fetch what came with its answer."""
        with presence.while_person_decides(), slot.while_person_decides():
            received = await self._questions.ask(turn, uow, request, question, timeout)
        if received is None:
            return None
        message = received.message
        if message.unread:
            await presence.tell(unread_notice(message))
        return await self._with_attachments(turn, received.item_id, message, received.as_answer())

    async def _prepare(
        self,
        key: SessionKey,
        item: Item,
        body: Accepted,
        role: Role,
        uow: UnitOfWork,
        presence: Presence,
        slot: TurnSlot,
    ) -> Turn:
        """Find or begin the session, fetch what came with the message, and return the turn."""
        message, source = body.message, body.message.source
        reader = self._recorder.database.reader
        session = (
            self._sessions.load(stored_sessions.by_id(reader, item.session_id)) if item.session_id else None
        )
        first_seq = item.first_seq if session else None
        if session:
            uow.scope.session_id = session.id
        else:
            session, expired = await self._sessions.take_or_begin(uow, source, key)
            if expired and not body.assignment:
                await presence.tell(_EXPIRED[expired])
        if role.is_owner and is_shared(source, key) and not (session.row.has_owner or body.assignment):
            session.row.has_owner = True
            uow.stage(stored_sessions.mark_owner(session.id))
        # In a group an owner may be there to answer for a guest.
        attended = not body.assignment and (role.approves or source.chat_type != "dm")
        # What a person writes while a task runs in the background is meant for the conversation.
        can_answer = not (body.assignment or key.is_background_task)
        if source.thread_id and not (session.row.next_seq or body.assignment):
            message = await with_thread_start(message, self._adapters.get(source.platform))
        chat, prompt = self._sessions.chat_settings(source), body.prompt
        turn = Turn(
            id=item.id,
            uow=uow,
            source=source,
            session=session,
            role=role,
            text=message.text if prompt and prompt.is_worded else as_the_model_reads_it(message, key),
            own_words=_own_words(body),
            operators_words=chat.prompt,
            relayed=relayed_by_sender(message),
            own_chats=tuple(map(str, body.assignment.deliver_to)) if body.assignment else (),
            images=prompt.images if prompt else (),
            skills=prompt.skills if prompt else (),
            first_seq=first_seq,
            tools=body.assignment.tools if body.assignment else None,
            approver=partial(self._ask, slot, presence) if attended else None,
            asker=partial(self._ask_question, slot, presence) if can_answer else None,
            in_chat=True,
            instructions=chat.prompt,
            model_name=session.row.model or chat.model,
            watcher=presence,
            while_tools_run=slot.while_tools_run,
        )
        if first_seq is not None:
            # The transcript also has what was fetched for it before the restart.
            turn.text = (
                stored_sessions.transcript(reader, session.id, first_seq, first_seq + 1)[0].content or ""
            )
        else:
            if message.unread:
                await presence.tell(unread_notice(message))
            if message.attachments:
                said = Answer(turn.text, turn.own_words, images=turn.images)
                turn.text, turn.own_words, _, turn.images = await self._with_attachments(
                    turn, turn.id, message, said
                )
        turn.unguarded = role.approves and source.user_id in self._sessions.unguarded.get(key, ())
        return turn

    async def _with_attachments(self, turn: Turn, item_id: int, message: Inbound, said: Answer) -> Answer:
        """Fetch the message's files and voice notes, and add them to what it says."""
        if not (message.attachments and (adapter := self._adapters.get(message.source.platform))):
            return said
        reads_files = not self._agent.toolbox(turn).tools.keys().isdisjoint(("read_file", "terminal"))
        spend_speech = partial(self._voice.allowance.spend, turn)
        fetched = await self._attachments.fetch(
            self._settings.now, adapter, item_id, message.attachments, reads_files, spend_speech
        )
        if fetched.notices:
            await turn.watcher.tell("\n\n".join(fetched.notices))
        spoken = () if message.forwarded or message.source.is_bot else fetched.spoken
        return said._replace(
            text="\n\n".join(filter(None, (said.text, *fetched.notes))),
            own_words="\n".join(filter(None, (said.own_words, *spoken))),
            images=(*said.images, *fetched.images),
        )


def _own_words(body: Accepted) -> str:
    """Return what a person wrote of the message. Of a webhook's, that is only the route's own text."""
    if body.assignment:
        return body.message.typed or ""
    # /retry repeats a message as the model saw it, with its quotes. The first one is still in the transcript.
    return "" if body.prompt and body.prompt.is_worded else written_by_sender(body.message)


def _replies(body: Accepted, turn: Turn, result: TurnResult) -> tuple[Outgoing, ...]:
    """Return the reply to a person's message, or an assignment's report for each of its chats."""
    if body.assignment is None:
        return answer(body.message, turn.uow, "" if is_silent(result.text) else result.text, "reply")
    if not (text := turn.report(result.text)):
        return ()
    return tuple(
        Outgoing(
            to,
            text,
            turn.source.platform,
            session_key=turn.session.row.key.text,
            session_id=turn.session.id,
            turn_id=turn.id,
        )
        for to in body.assignment.deliver_to
    )
