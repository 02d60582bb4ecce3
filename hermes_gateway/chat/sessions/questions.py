"""The agent's own questions in a chat: sending them, and keeping them open until their turn has the answer.

A question is stored in one transaction with its message, so a restart neither forgets nor repeats it. Its
answer stays in the inbox until the transaction that stores the call's result. After a crash the answer is
therefore screened again, and finds the question, whether or not the turn has resumed by then.
"""

import asyncio
import contextlib
import re
import time

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.agent.turn import Answer, Turn, is_silent
from hermes_gateway.chat.activity import ChatActivity, Outcome, Watcher
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.inbound.user_text import as_steering
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import question_message
from hermes_gateway.envelope import Button, Inbound, SessionKey, Source
from hermes_gateway.hooks.events import TransformLlmOutput
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.models.base import Message
from hermes_gateway.store import approvals, inbox
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.question import Question
from hermes_gateway.tools.base import ToolError

#: Seconds by which a platform's clock may be behind ours.
CLOCK_SKEW = 10
MAX_LABEL_CHARS = 30
#: With more text ahead of it, the question could end up in the file that holds the rest of a long message.
MAX_LEAD_IN_CHARS = 16_000
CROWDED = "Too many questions are open. Put yours in your reply, and go on once the user has written again."
_PRESS = re.compile(r"/clarify ([0-9a-f]{8}) ([1-4])")


class Press(Struct, frozen=True):
    """What a question's button sends back."""

    question_id: str
    index: int

    @classmethod
    def read(cls, text: str) -> "Press | None":
        match = _PRESS.fullmatch(text)
        return cls(match[1], int(match[2]) - 1) if match else None


class Received(Struct, frozen=True):
    """The message that answers a question."""

    item_id: int
    message: Inbound
    #: The choice that it picks, if any.
    choice: str | None

    def as_answer(self) -> Answer:
        """Return it as the model reads it. Only what the person typed counts as their words."""
        message = self.message
        # The sender's own key keeps their name out of the text.
        text, own_words, relayed = as_steering(message, SessionKey.of_chat(message.source, per_user=True))
        return Answer(self.choice or text, "" if Press.read(message.text) else own_words, relayed)


class OpenQuestion(Watcher):
    """A question that was sent, from then until its turn has the answer, gives up waiting, or ends."""

    def __init__(
        self, questions: "ChatQuestions", request: Request, question: Question, asked: Source, key: SessionKey
    ) -> None:
        super().__init__()
        self._questions = questions
        self.request = request
        self.question = question
        self.asked = asked
        self.session_key = key
        self.received: Received | None = None
        #: Others who share the conversation have been told that their messages wait for the answer.
        self.has_told_others = False

    def is_put_to(self, sender: Source) -> bool:
        return sender.user_id == self.asked.user_id and sender.lasting_address == self.asked.lasting_address

    def may_be_answered_by(self, message: Inbound) -> bool:
        """Whether the person who was asked wrote it, and not clearly before the question."""
        is_older = 0 < message.sent_at < self.request.asked_at - CLOCK_SKEW
        return self.is_put_to(message.source) and not (self.received or message.edited or is_older)

    def unquoted(self, answer: Inbound) -> Inbound:
        """Drop an answer's quote of this question. Any other quote may be what the answer points at."""
        is_quoted = not answer.quoted_author and _letters(self.question.text) in _letters(answer.quoted_text)
        return replace(answer, quoted_text="") if is_quoted else answer

    def on_ended(self, outcome: Outcome) -> None:
        self._questions.abandon(self)


class ChatQuestions:
    """Sends the questions of turns to their chats, and keeps those that are open."""

    def __init__(self, recorder: EventRecorder, inbox: Inbox, outbox: Outbox, activity: ChatActivity) -> None:
        self._settings = recorder.settings
        self._database = recorder.database
        self._hooks = recorder.hooks
        self._inbox = inbox
        self._outbox = outbox
        self._activity = activity
        #: By id, oldest first.
        self.open: dict[str, OpenQuestion] = {}
        self._is_restarting = False

    def recover(self) -> None:
        """Reopen the questions that the last run had sent. Call it before messages are recovered."""
        for request, question in approvals.sent_questions(self._database.reader):
            body = inbox.body_of(self._database.reader, request.turn_id)
            self._open(request, question, body.message.source, self._inbox.key_of(body))

    def leave_until_restart(self) -> None:
        """Cancel the turns that wait for an answer, so that they hold up no restart. They resume after it."""
        self._is_restarting = True
        for each in self.open.values():
            each.wake()

    def unanswered_in(self, session_key: SessionKey) -> OpenQuestion | None:
        return next(
            (it for it in self.open.values() if it.session_key == session_key and not it.received), None
        )

    def answerable_by(self, message: Inbound) -> OpenQuestion | None:
        return next((each for each in self.open.values() if each.may_be_answered_by(message)), None)

    def is_bare_choice(self, message: Inbound) -> bool:
        """Whether the message is nothing but a choice of its sender's question, which needs no mention."""
        found = self.answerable_by(message) if self.open and not message.source.is_bot else None
        return found is not None and found.question.choice_named_by(message.text) is not None

    async def ask(
        self, turn: Turn, uow: UnitOfWork, request: Request, question: Question, timeout: float | None
    ) -> Received | None:
        """Send the question unless it is open already, and return its answer, or None after the timeout.

        The answer leaves the inbox with the next commit of `uow`. If the wait is cancelled the question
        stays open, since the gateway may be stopping.
        """
        if self._is_restarting and request.id not in self.open:
            # The turn's earlier question may still be open, and would take this one's answer.
            raise asyncio.CancelledError
        asked = self.open.get(request.id) or self._send(turn, uow, request, question)
        self._activity.notify(turn.id, turn.session.row.key)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not asked.received:
                    if self._is_restarting:
                        raise asyncio.CancelledError
                    await asked.next_change()
        self.close(asked)
        if asked.received:
            uow.stage(inbox.finish(asked.received.item_id))
        return asked.received

    def close(self, question: OpenQuestion) -> None:
        if self.open.pop(question.request.id, None):
            self._outbox.remove_buttons(question.asked.address, question.request.id)

    def abandon(self, question: OpenQuestion) -> None:
        """Close a question whose message has ended. Its turn may never have resumed to delete the request."""
        if question.request.id in self.open:
            self.close(question)
            self._database.commit(approvals.close_all(question.request.turn_id))

    def _send(self, turn: Turn, uow: UnitOfWork, request: Request, question: Question) -> OpenQuestion:
        # A waiting turn keeps its session in memory. If they took all the room, nobody else would be served.
        if 2 * len(self.open) >= self._settings.now.internal_limits.ready_sessions:
            raise ToolError(CROWDED)
        request = replace(request, asked_at=time.time(), sent_id=self._database.new_id())
        buttons = tuple(
            Button(label, f"/clarify {request.id} {number}")
            for number, label in enumerate(self._labels(question, turn.source.platform), 1)
        )
        text = _wording(question, in_group=turn.source.chat_type != "dm")
        # A hook that filters the model's answers has not seen what it wrote beside its calls.
        if not self._hooks.can_change(TransformLlmOutput):
            text = _lead_in(turn.session.last_step, request.call_id, question) + text
        uow.stage(approvals.ask(request))
        self._outbox.store_all([question_message(turn, request, text, "question", buttons)], uow)
        return self._open(request, question, turn.source, turn.session.row.key)

    def _open(self, request: Request, question: Question, asked: Source, key: SessionKey) -> OpenQuestion:
        opened = self.open[request.id] = OpenQuestion(self, request, question, asked, key)
        self._activity.follow(opened, request.turn_id)
        return opened

    def _labels(self, question: Question, platform: str) -> list[str]:
        # Outbound filters see only a message's text, so the buttons must not repeat what they may remove.
        if not self._outbox.rendering.leaves_text_alone(platform):
            return list(question.keys)
        labels = [self._settings.shown(each) for each in question.choices]
        if all(len(each) <= MAX_LABEL_CHARS for each in labels):
            return labels
        listed = map(self._settings.shown, question.listed_choices())
        return [each if len(each) <= MAX_LABEL_CHARS else f"{each[:MAX_LABEL_CHARS]}…" for each in listed]


def _lead_in(step: Message, call_id: str, question: Question) -> str:
    """Return what the model wrote ahead of the step's first question, such as the plan that it asks about."""
    names = {call.id: call.function.name for call in step.tool_calls}
    is_first = call_id == next((each for each in names if names[each] == names.get(call_id)), None)
    text = (step.content or "").strip().removesuffix(question.text).strip()
    if not is_first or text in question.text or is_silent(text):
        return ""
    return f"{text}\n\n" if len(text) <= MAX_LEAD_IN_CHARS else f"{text[:MAX_LEAD_IN_CHARS]}…\n\n"


def _letters(text: str) -> str:
    """Return what is left of a text however a platform renders its Markdown."""
    return "".join(filter(str.isalnum, text))


def _wording(question: Question, in_group: bool) -> str:
    if not question.choices:
        return f"{question.text}\n\nTo answer, reply to this or mention me." if in_group else question.text
    key = "number" if question.keys.isdigit() else "letter"
    otherwise = "reply to this or mention me with" if in_group else "send"
    listed = "\n".join(question.listed_choices())
    return f"{question.text}\n\n{listed}\n\nSend a {key}, or {otherwise} your own answer."
