"""Recognising the screened message that answers an open question of the agent, and handing it to its turn."""

from functools import partial

from msgspec.structs import replace

from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.commands.command import Command
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.inbox import Inbox, answer
from hermes_gateway.chat.inbound.overhearing import Overhearing
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.questions import ChatQuestions, OpenQuestion, Press, Received
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, SessionKey
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import inbox as stored
from hermes_gateway.store.database import Database
from hermes_gateway.store.inbox import Accepted, Item

CLOSED = "That question is no longer open."
NOT_YOURS = "That is not yours to answer."
HELD_UP = "I will come to this once somebody else has answered my question. They or an owner can /stop it."
#: These leave the exchange in which the question was asked, so they do not wait for its answer.
#: So does /resume with an argument. Without one it only lists.
_LEAVING = ("new", "undo", "retry")


class AnswerRouter:
    """Decides what a message means for the questions that are open."""

    def __init__(
        self,
        database: Database,
        questions: ChatQuestions,
        commands: CommandRegistry,
        inbox: Inbox,
        outbox: Outbox,
        workers: SessionWorkers,
        overhearing: Overhearing,
    ) -> None:
        self._database = database
        self._questions = questions
        self._commands = commands
        self._inbox = inbox
        self._outbox = outbox
        self._workers = workers
        self._overhearing = overhearing

    async def take(self, item: Item, message: Inbound, role: Role, uow: UnitOfWork) -> bool:
        """Return True if the message is an answer or a press of a question's button, and is dealt with."""
        if press := Press.read(message.text):
            await self._take_press(item, message, press, role, uow)
            return True
        if not self._questions.open:
            return False
        if (question := self._questions.answerable_by(message)) is None:
            self._tell_if_held_up(message, uow)
            return False
        if item.id < question.request.sent_id:
            return False
        # A path such as /tmp looks like a command, and is a likely answer.
        if (typed := parsing.parse(message.text)) and (meant := self._commands.resolve(*typed)):
            self._make_way_for(*meant, question, message, role, uow)
            return False
        if not (message.text.strip() or message.attachments):
            return False
        choice = None if message.attachments else question.question.choice_named_by(message.text)
        await self._hand_over(
            question, item, Received(item.id, question.unquoted(message), choice), role, uow
        )
        return True

    async def _take_press(
        self, item: Item, message: Inbound, press: Press, role: Role, uow: UnitOfWork
    ) -> None:
        question = self._questions.open.get(press.question_id)
        if question is None or question.received or press.index >= len(question.question.choices):
            refusal = CLOSED
        elif not question.is_put_to(message.source):
            refusal = NOT_YOURS
        else:
            choice = question.question.choices[press.index]
            await self._hand_over(question, item, Received(item.id, message, choice), role, uow)
            return
        await self._inbox.finish(item, uow, *answer(message, uow, refusal, "notice"))

    async def _hand_over(
        self, question: OpenQuestion, item: Item, received: Received, role: Role, uow: UnitOfWork
    ) -> None:
        message, key = received.message, question.session_key
        question.received = received
        question.wake()
        self._workers.put(key, partial(self._finish, key, item, role, uow))
        # After a restart, `screened` shows that what follows was done.
        is_new = not self._inbox.body(item).screened
        if is_new:
            self._overhearing.keep_request(replace(message, text=received.choice or message.text), key)
        # A press leaves no trace in the chat.
        is_new_press = is_new and Press.read(message.text)
        said = answer(message, uow, f"You chose: {received.choice}" if is_new_press else "", "notice")
        await self._inbox.rewrite(item, Accepted(message, screened=True), uow, *said)

    async def _finish(self, key: SessionKey, item: Item, role: Role, uow: UnitOfWork) -> None:
        """End an answer once its turn is over. If that ended without it, it gets a turn of its own."""
        await self._database.commit()  # The reader sees only what is committed.
        if stored.by_id(self._database.reader, item.id) is None:
            self._inbox.discard(item, uow)
            await uow.commit()
        elif Press.read((message := self._inbox.body(item).message).text):
            await self._inbox.finish(item, uow, *answer(message, uow, CLOSED, "notice"))
        else:
            await self._workers.run_turn(key, item, role, uow)

    def _make_way_for(
        self,
        command: Command,
        args: str,
        question: OpenQuestion,
        message: Inbound,
        role: Role,
        uow: UnitOfWork,
    ) -> None:
        """A command that waits for the turn must not hang unexplained for as long as the question is open."""
        # /steer runs at once, but the model reads it only at its next step.
        waits = not command.urgent or (command.name == "steer" and args)
        if not (waits and (command.is_skill or role.may_use_command(command.name))):
            return
        if command.name in _LEAVING or (command.name == "resume" and args):
            self._workers.stop_turn(question.session_key, message.source.user_id)
        else:
            text = f"/{command.name} runs once you have answered my question, or ended it with /stop."
            self._tell(message, uow, text)

    def _tell_if_held_up(self, message: Inbound, uow: UnitOfWork) -> None:
        question = self._questions.unanswered_in(uow.scope.session_key)
        if not question or question.has_told_others or question.is_put_to(message.source):
            return
        if not parsing.parse(message.text):
            question.has_told_others = True
            self._tell(message, uow, HELD_UP)

    def _tell(self, message: Inbound, uow: UnitOfWork, text: str) -> None:
        self._outbox.store_all(answer(message, uow, text, "notice"), uow.branch())
