"""Taking a slash command from the inbox to its reply, or to the turn that it asks for."""

from functools import partial

import msgspec

from hermes_gateway.chat.commands.command import Command, Invocation
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.inbox import Inbox, answer
from hermes_gateway.chat.sessions.queues import Job
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.envelope import SessionKey
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.store.inbox import Accepted, Item, Prompt


class CommandDispatcher:
    """Runs an urgent command at once, and any other in order with the turns of its session."""

    def __init__(
        self, database: Database, commands: CommandRegistry, inbox: Inbox, workers: SessionWorkers
    ) -> None:
        self._database = database
        self._commands = commands
        self._inbox = inbox
        self._workers = workers

    async def take(self, item: Item, command: Command, call: Invocation) -> None:
        """Run the command of an inbox item, or queue it behind its session's other work."""
        if command.urgent:
            await self._decide_and_run(item, command, call, is_in_worker=False)
        else:
            self._queue(item, call, partial(self._decide_and_run, item, command, call, is_in_worker=True))

    def _queue(self, item: Item, call: Invocation, job: Job) -> None:
        async def run() -> None:
            try:
                await job()
            except Exception as error:
                await self._inbox.give_up(item, call.uow.branch(), error, notifies=True)

        self._workers.put(call.session_key, run)

    async def _decide_and_run(
        self, item: Item, command: Command, call: Invocation, is_in_worker: bool
    ) -> None:
        if row := sessions.current(self._database.reader, call.session_key):
            call.uow.scope.session_id = row.id
        decided = await self._commands.decide(command, call)
        if isinstance(decided, str):
            await self._inbox.finish(item, call.uow, *answer(call.message, call.uow, decided, "command"))
        elif is_in_worker or decided[0].urgent:
            await self._run(item, *decided)
        else:
            # A hook has turned an urgent command into one that must wait for the running turn.
            self._queue(item, call, partial(self._run, item, *decided))

    async def _run(self, item: Item, command: Command, call: Invocation) -> None:
        reply, uow = await self._commands.run(command, call), call.uow
        if not isinstance(reply, Prompt):
            replies = answer(call.message, uow, reply, "command")
            if command.reply_overtakes:
                replies = tuple(msgspec.structs.replace(each, overtakes=True) for each in replies)
            await self._inbox.finish(item, uow, *replies)
            return
        # From this commit on it is an ordinary message, and a restart does not run the command again.
        message = msgspec.structs.replace(call.message, text=reply.text, addressed=True)
        body = Accepted(message, screened=True, prompt=reply)
        await self._inbox.rewrite(item, body, uow, *answer(call.message, uow, reply.notice, "command"))
        key = SessionKey(reply.session_key) or call.session_key
        if command.urgent:
            self._workers.put_turn(key, item, call.role, uow, "steer" if reply.steers else "queue")
        else:
            await self._workers.run_turn(key, item, call.role, uow)
