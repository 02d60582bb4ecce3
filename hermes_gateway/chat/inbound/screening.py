"""What becomes of a stored message: inbound hooks, access rules, the rate limit, then a command or a turn."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import structlog

from hermes_gateway.chat.commands import registry
from hermes_gateway.chat.commands.dispatch import CommandDispatcher
from hermes_gateway.chat.commands.registry import CommandRegistry, Invocation
from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.inbox import Inbox, answer, unread_notice
from hermes_gateway.chat.sessions.approvals import ANSWERS
from hermes_gateway.chat.sessions.manager import session_key
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role, role_named
from hermes_gateway.envelope import Inbound, SessionKey
from hermes_gateway.hooks.events import MessageInbound, PreGatewayDispatch
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import PlatformError
from hermes_gateway.store.inbox import Accepted, Assignment, Item
from hermes_gateway.store.outbox import Outgoing

if TYPE_CHECKING:
    from hermes_gateway.chat.inbound.rate_limit import MessageRateLimiter

log = structlog.get_logger("hermes.chat")

EDITED = "An edited command is not run. Send it as a new message."
#: They end work and make none, so no rate limit keeps them from a running turn.
_BRAKES = ("stop", *ANSWERS)


class Screening:
    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        admission: Admission,
        commands: CommandRegistry,
        inbox: Inbox,
        workers: SessionWorkers,
        adapters: Mapping[str, BasePlatformAdapter],
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._admission = admission
        self._dispatch = CommandDispatcher(recorder.database, commands, inbox, workers)
        self._commands = commands
        self._inbox = inbox
        self._workers = workers
        self._adapters = adapters

    def key(self, body: Accepted) -> SessionKey:
        given = body.assignment or body.prompt
        return SessionKey(given.session_key if given else "") or session_key(
            body.message.source, self._settings.now
        )

    async def screen(self, item: Item, resumed: bool = False, was_in_line: bool = False) -> None:
        body = self._inbox.body(item)
        message, key = body.message, self.key(body)
        uow = self._recorder.begin(message.source, key, turn_id=item.id)
        if body.assignment:
            await self._assign(item, message, body.assignment, uow)
            return
        is_fresh = not body.screened and item.session_id is None
        passed: Inbound | None = message
        if is_fresh and PreGatewayDispatch.name in self._recorder.hooks.table:
            passed = await self._filter(PreGatewayDispatch, message, uow)
        role = self._admission.role(passed) if passed else None
        is_counted = resumed and not (was_in_line and is_fresh)
        if role and not is_counted and await self._limited(item, message, role, uow):
            return
        if passed and role and is_fresh:
            uow.stage(*self._recorder.known_ids.add_person(passed.source))
            passed = await self._filter(MessageInbound, passed, uow)
        if passed is None or role is None:
            # A new trail, so that nothing of a refused message is kept.
            await self._inbox.finish(item, self._recorder.begin())
            return
        if body.prompt:
            self._workers.put_turn(key, item, role, uow)
            return
        typed = registry.parse(passed.text)
        if not typed:
            passed = await self._placed(passed)
        if passed is not message:
            body = Accepted(passed, screened=True)
            uow.scope.source, uow.scope.session_key = passed.source, self.key(body)
            await self._inbox.rewrite(item, body, uow)
        elif is_fresh:
            self._inbox.shelve_screened(item, message, uow)
        await self._route(item, passed, typed, role, uow, resumed)

    async def _assign(self, item: Item, message: Inbound, assignment: Assignment, uow: UnitOfWork) -> None:
        """The operator set up its source, such as a webhook, so it is not screened."""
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
        """To a command or a turn. An unknown command with words after it is taken for prose."""
        key = uow.scope.session_key
        meant = self._commands.resolve(*typed) if typed else None
        if typed and meant and not message.edited:
            call = Invocation(item.id, message, typed[0], meant[1], role, key, uow)
            await self._dispatch.take(item, meant[0], call)
        elif typed and (meant or not typed[1]):
            text = EDITED if meant else f"There is no command /{typed[0]}. /help lists them."
            is_ours = message.addressed or message.source.chat_type == "dm"
            await self._inbox.finish(item, uow, *answer(message, uow, text if is_ours else "", "command"))
        elif message.unread and not (message.text or message.attachments):
            await self._inbox.finish(item, uow, *answer(message, uow, unread_notice(message), "notice"))
        else:
            mode = "queue" if resumed else self._settings.now.display.busy_input_mode
            self._workers.put_turn(key, item, role, uow, mode)

    @cached_property
    def _pace(self) -> "MessageRateLimiter":
        from hermes_gateway.chat.inbound.rate_limit import MessageRateLimiter

        return MessageRateLimiter()

    async def _limited(self, item: Item, message: Inbound, role: Role, uow: UnitOfWork) -> bool:
        """Whether it was dropped for coming too fast."""
        if not role.messages_per_minute:
            return False
        if registry.name_in(message.text) in _BRAKES and self._workers.depth(uow.scope.session_key):
            return False
        # After the clock is set back, ids stay ahead of it and barely move.
        if (notice := self._pace.over_limit(message, role, min(item.id / 1e6, time.time()))) is None:
            return False
        await self._inbox.finish(item, uow, *answer(message, uow, notice, "notice"))
        return True

    async def _filter(self, kind: type[MessageInbound], message: Inbound, uow: UnitOfWork) -> Inbound | None:
        source = message.source
        fields: dict[str, Any] = {
            "platform": source.platform,
            "chat_id": source.chat_id,
            "thread_id": source.thread_id,
            "user_id": source.user_id,
            "user_name": source.user_name,
            "chat_type": source.chat_type,
            "message_id": message.message_id,
        }
        outcome = await uow.emit(kind(**fields, text=(shown := message.text_for_hooks)))
        if outcome.decision:
            log.info("A hook dropped a message", hook=outcome.by, chat=str(source.address))
            return None
        return message if outcome.event.text is shown else message.rewritten_by_hook(outcome.event.text)

    async def _placed(self, message: Inbound) -> Inbound:
        adapter = self._adapters.get(message.source.platform)
        if adapter is None or not adapter.wants_thread(message):
            return message
        try:
            return msgspec.structs.replace(message, source=await adapter.open_thread(message))
        except PlatformError as error:
            log.warning(f"Answering in the channel, since no thread could be made: {error}")
            return message
