"""Asking a chat for approval, and matching /approve and /deny to the right question."""

import asyncio
import time

import structlog
from msgspec import Struct

from hermes_gateway.agent.turn import Choice, Turn
from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.commands.command import Invocation
from hermes_gateway.chat.commands.parsing import name_in
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.quoting import fenced
from hermes_gateway.envelope import Button, Inbound, SessionKey
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.base import Concern
from hermes_gateway.tools.policy.grants import in_words

log = structlog.get_logger("hermes.approvals")

#: The commands that answer a question.
ANSWERS = ("approve", "deny")


class _Question(Struct, frozen=True):
    id: str
    turn: Turn
    concern: Concern
    asked_at: float
    #: The outbox's id for it. Inbox ids come from the same clock.
    order: int
    answer: asyncio.Future[Choice]


class ChatApprovals:
    """Sends a turn's questions to its chat, keeps those that are open, and settles them by command."""

    def __init__(self, outbox: Outbox, activity: ChatActivity) -> None:
        self._activity = activity
        self._outbox = outbox
        self._open: dict[str, _Question] = {}

    def is_asking(self, session_key: SessionKey) -> bool:
        return any(
            each.turn.session.row.key == session_key and not each.answer.done()
            for each in self._open.values()
        )

    def is_asking_in(self, turn_id: int) -> bool:
        return any(each.turn.id == turn_id for each in self._open.values())

    def awaits(self, message: Inbound) -> bool:
        """Whether the message is a person's answer, written where a question is open."""
        if not self._open or message.source.is_bot or name_in(message.text) not in ANSWERS:
            return False
        return any(
            each.turn.source.lasting_address == message.source.lasting_address for each in self._open.values()
        )

    async def ask(self, turn: Turn, request: Request, concern: Concern) -> Choice:
        """Send the question and wait for its answer. The caller keeps the deadline, by cancelling."""
        choices = {"Approve": "/approve once"}
        if concern.grants and not concern.lasting:
            choices["For this session"] = "/approve session"
        if concern.grants:
            choices["Always"] = "/approve always"
        buttons = tuple(
            Button(label, f"{text} {request.id}") for label, text in (choices | {"Deny": "/deny"}).items()
        )
        message = question_message(turn, request, _wording(concern), "approval", buttons)
        try:
            asked_at, order = time.time(), await self._outbox.send(message)
            answer: asyncio.Future[Choice] = asyncio.get_running_loop().create_future()
            self._open[request.id] = _Question(request.id, turn, concern, asked_at, order, answer)
            self._activity.notify(turn.id, turn.session.row.key)
            return await answer
        finally:
            self._open.pop(request.id, None)
            self._outbox.remove_buttons(message.to, request.id)

    def deny_all(self, session_key: SessionKey, only_of: str | None) -> bool:
        """Deny the session's open questions, and return whether there were any. `only_of` is a user's id."""
        questions = [
            each
            for each in self._open.values()
            if each.turn.session.row.key == session_key
            and only_of in (None, each.turn.source.user_id)
            and not each.answer.done()
        ]
        for each in questions:
            each.answer.set_result("deny")
        return bool(questions)

    def answer(self, call: Invocation, choice: Choice, ids: list[str]) -> str:
        """Settle the question that /approve or /deny is meant for, and return the reply to the command.

        `ids` is what the sender wrote to name the question, and may be empty.
        """
        here = [
            each
            for each in self._open.values()
            if each.turn.source.lasting_address == call.source.lasting_address
            and not each.answer.done()
            and ids in ([], [each.id])
        ]
        own = [each for each in here if each.turn.source.user_id == call.source.user_id]
        allowed = own if call.role.approves or choice == "deny" else []
        if not allowed and call.role.is_owner:
            allowed = here
        if not allowed:
            log.warning(
                "Ignored an answer to no question of the sender's",
                user=call.source.user_id,
                chat=call.source.chat_id,
            )
            return (
                "That is not yours to answer." if here else "Nothing like that is waiting for approval here."
            )
        question = allowed[0]
        if not ids and (len(allowed) > 1 or _is_older(call, question)):
            log.warning("Ignored an answer that may be meant for another question", request=question.id)
            return f"Is this meant for the open question? If so, send /{call.name} {question.id}"
        if choice == "always" and not call.role.is_owner:
            return "Only an owner can allow something for good. Send /approve or /approve session."
        if choice in ("session", "always") and not question.concern.grants:
            choice = "once"
        if choice == "once" and question.concern.lasting:
            choice = "session"
        question.answer.set_result(choice)
        return {
            "once": "Approved.",
            "session": "Approved for this session.",
            "always": "Approved from now on.",
            "deny": "Denied.",
        }[choice]


def question_message(
    turn: Turn, request: Request, text: str, origin: str, buttons: tuple[Button, ...]
) -> Outgoing:
    """Return the message that asks the turn's sender. Its buttons can be removed by the request's id."""
    return Outgoing(
        turn.source.address,
        text,
        origin,
        buttons=buttons,
        user_id=turn.source.user_id,
        session_key=turn.session.row.key.text,
        session_id=turn.session.id,
        turn_id=turn.id,
        question=request.id,
    )


def _is_older(call: Invocation, question: _Question) -> bool:
    """Whether the answer was written before the question was asked."""
    sent_at = call.message.sent_at
    # Some platforms stamp whole seconds, and some nothing.
    rounding = 1 if sent_at == int(sent_at) else 0
    return call.id < question.order or 0 < sent_at < question.asked_at - rounding


def _wording(concern: Concern) -> str:
    lines = [
        "**Approval needed**",
        fenced(concern.action),
        f"Why: {concern.reason}",
        "Reply /approve or /deny.",
    ]
    if concern.grants:
        lines += [
            "For this session, or for good with /approve always, a yes lets the agent:"
            if concern.lasting
            else "/approve allows this once. /approve session, or /approve always, also lets the agent:",
            fenced("\n".join(map(in_words, concern.grants))),
        ]
    return "\n\n".join(lines)
