"""What becomes of a stored message: inbound hooks, access rules, the rate limit, then a command or a turn."""

import time
from collections.abc import Awaitable, Callable, Mapping

import msgspec
import structlog
from structlog.contextvars import bind_contextvars

from hermes_gateway.chat.commands import parsing
from hermes_gateway.chat.commands.command import Invocation
from hermes_gateway.chat.commands.dispatch import CommandDispatcher
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.inbound_hooks import through_hooks
from hermes_gateway.chat.inbound.inbox import Inbox, answer, unread_notice
from hermes_gateway.chat.inbound.overhearing import Overhearing
from hermes_gateway.chat.inbound.rate_limit import MessageRateLimiter
from hermes_gateway.chat.sessions.approvals import ANSWERS
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role, role_named
from hermes_gateway.envelope import Inbound
from hermes_gateway.hooks.events import MessageInbound, PreGatewayDispatch
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.store.inbox import Accepted, Assignment, Item
from hermes_gateway.store.outbox import Outgoing

log = structlog.get_logger("hermes.chat")

EDITED = "An edited command is not run. Send it as a new message."
#: These commands end work and make none, so no rate limit keeps them from a running turn.
_NEVER_LIMITED = ("stop", *ANSWERS)
#: Takes a message that answers an open question of the agent, and returns whether it did.
TakeAnswer = Callable[[Item, Inbound, Role, UnitOfWork], Awaitable[bool]]


class Screening:
    """Decides what becomes of each stored message, and hands it to the part that does that."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        admission: Admission,
        commands: CommandRegistry,
        dispatcher: CommandDispatcher,
        inbox: Inbox,
        workers: SessionWorkers,
        adapters: Mapping[str, BasePlatformAdapter],
        overhearing: Overhearing,
        take_answer: TakeAnswer,
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._admission = admission
        self._dispatcher = dispatcher
        self._commands = commands
        self._inbox = inbox
        self._workers = workers
        self._adapters = adapters
        self._overhearing = overhearing
        self._take_answer = take_answer
        self._rate_limiter = MessageRateLimiter()

    async def screen(self, item: Item, resumed: bool, was_in_backlog: bool) -> None:
        """Drop the message, answer it, or hand it on as a command or a turn."""
        body = self._inbox.body(item)
        message, key = body.message, self._inbox.key_of(body)
        # This task serves one session, so the fields need not be unbound.
        bind_contextvars(platform=message.source.platform, chat=message.source.chat_id)
        uow = self._recorder.begin(message.source, key, turn_id=item.id)
        if body.assignment:
            await self._assign(item, message, body.assignment, uow)
            return
        is_fresh = not body.screened and item.session_id is None
        passed: Inbound | None = message
        if is_fresh and PreGatewayDispatch.name in self._recorder.hooks.table:
            passed = await through_hooks(PreGatewayDispatch, message, uow.emit)
        role = self._admission.role(passed) if passed else None
        # A message that was screened before a restart has already counted towards the rate limit.
        is_counted = resumed and not (was_in_backlog and is_fresh)
        if role and not is_counted and await self._drop_if_too_fast(item, message, role, uow):
            return
        if passed and role and is_fresh:
            uow.stage(*self._recorder.known_ids.add_person(passed.source))
            passed = await through_hooks(MessageInbound, passed, uow.emit)
        if passed and role is None and self._overhearing.hears(message):
            # It is an album or a paste, of which no piece has turned out to address the bot.
            self._overhearing.keep([message], were_in_inbox=True)
        if passed is None or role is None:
            # The unit of work is a new one, so that nothing of a refused message is kept.
            await self._inbox.finish(item, self._recorder.begin(), outcome="ignored")
            return
        if body.prompt:
            self._workers.put_turn(key, item, role, uow)
            return
        if await self._take_answer(item, passed, role, uow):
            return
        typed = self._commands.parse(passed.text)
        if not typed:
            passed = await self._moved_to_thread(passed)
        if passed is not message:
            body = Accepted(passed, screened=True)
            uow.scope.source, uow.scope.session_key = passed.source, self._inbox.key_of(body)
            await self._inbox.rewrite(item, body, uow)
        elif is_fresh:
            self._inbox.commit_screening_if_crowded(item, message, uow)
        if is_fresh and not typed:
            self._overhearing.keep_request(passed, uow.scope.session_key)
        await self._route(item, passed, typed, role, uow, resumed)

    async def _assign(self, item: Item, message: Inbound, assignment: Assignment, uow: UnitOfWork) -> None:
        """Hand on a message without screening, since the operator set up its source, such as a webhook."""
        if assignment.verbatim:
            copies = (Outgoing(to, message.text, message.source.platform) for to in assignment.deliver_to)
            await self._inbox.finish(item, uow, *copies)
        else:
            role = role_named(assignment.role, self._settings.now.roles)
            self._workers.put_turn(uow.scope.session_key, item, role, uow)

    async def _route(
        self,
        item: Item,
        message: Inbound,
        typed: tuple[str, str] | None,
        role: Role,
        uow: UnitOfWork,
        resumed: bool,
    ) -> None:
        """Hand the message to a command or a turn. An unknown command with words after it is prose."""
        key = uow.scope.session_key
        meant = self._commands.resolve(*typed) if typed else None
        if typed and meant and not message.edited:
            call = Invocation(item.id, message, typed[0], meant[1], role, key, uow)
            await self._dispatcher.take(item, meant[0], call)
        elif typed and (meant or not typed[1]):
            text = EDITED if meant else f"There is no command /{typed[0]}. /help lists them."
            is_ours = message.addressed or message.source.chat_type == "dm"
            await self._inbox.finish(item, uow, *answer(message, uow, text if is_ours else "", "command"))
        elif message.unread and not (message.text or message.attachments):
            await self._inbox.finish(item, uow, *answer(message, uow, unread_notice(message), "notice"))
        else:
            mode = "queue" if resumed else self._settings.now.display.busy_input_mode
            self._workers.put_turn(key, item, role, uow, mode)

    async def _drop_if_too_fast(self, item: Item, message: Inbound, role: Role, uow: UnitOfWork) -> bool:
        """Drop a message that is over its sender's rate limit, and return whether it was."""
        if not role.messages_per_minute:
            return False
        if parsing.name_in(message.text) in _NEVER_LIMITED and self._workers.depth(uow.scope.session_key):
            return False
        # After the clock is set back, ids stay ahead of it and barely move.
        arrived_at = min(item.id / 1e6, time.time())
        if (notice := self._rate_limiter.over_limit(message, role, arrived_at)) is None:
            return False
        await self._inbox.finish(item, uow, *answer(message, uow, notice, "notice"), outcome="ignored")
        return True

    async def _moved_to_thread(self, message: Inbound) -> Inbound:
        """Open a thread if the platform wants one, and return the message as if written there."""
        adapter = self._adapters.get(message.source.platform)
        if adapter is None or not adapter.wants_thread(message):
            return message
        try:
            return msgspec.structs.replace(message, source=await adapter.open_thread(message))
        except PlatformError as error:
            log.warning(f"Answering in the channel, since no thread could be made: {error}")
            return message
