"""/compress: shortening what the model is shown of a conversation."""

import asyncio

from msgspec import Struct

from hermes_gateway.agent.budget import CapReached, TokenBudget
from hermes_gateway.agent.context.engine import Fitting
from hermes_gateway.agent.context.engines import ContextEngines
from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.models.base import ModelError


class CompressCommands(Struct, frozen=True):
    """The command that makes the context engine compress a conversation before it is full."""

    sessions: SessionManager
    workers: SessionWorkers
    models: ModelClients
    contexts: ContextEngines
    budget: TokenBudget

    @command(
        "compress",
        "Shorten what the model is shown of this conversation",
        aliases=("compact",),
        args_hint="[focus]",
        changes_conversation=True,
    )
    async def compress(self, call: Invocation) -> str | None:
        # The session is not released afterwards, so the next turn reads it back as it was committed.
        session, source = self.sessions.take(call.session_key), call.source
        if session is None or not session.messages:
            return "There is nothing to compress yet."
        call.uow.scope.session_id, call.uow.scope.role = session.id, call.role
        turn = Turn(id=call.id, uow=call.uow, source=source, session=session, role=call.role, text="")
        try:
            with self.workers.as_running_turn(call.session_key, turn):
                async with asyncio.timeout(None) as turn.deadline:
                    await self.budget.check(turn)
                    await self.contexts.prepare(turn)
                    name = session.row.model or self.sessions.chat_settings(source).model
                    model = self.models.for_platform(source.platform, name)
                    fitting = Fitting(turn, model, forced=True, focus=call.args.strip())
                    return await self.contexts.compress(fitting)
        except (CapReached, ModelError) as error:
            return str(error)
        except TimeoutError:
            # /stop has moved the deadline, and has sent its own reply.
            return None
        finally:
            self.budget.count(turn)
