"""/compress. It counts as the session's running turn, so that /stop reaches it."""

import asyncio

from hermes_gateway.agent.budget import CapReached, TokenBudget
from hermes_gateway.agent.context import ContextEngines, Fitting
from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.commands.more import Parts
from hermes_gateway.chat.commands.registry import Command, Invocation
from hermes_gateway.models.base import ModelError


def compress_command(parts: Parts, contexts: ContextEngines, budget: TokenBudget) -> Command:
    async def compress(call: Invocation) -> str | None:
        # Not released, so the next turn reads it back as it is committed.
        session, source = parts.sessions.take(call.session_key), call.source
        if session is None or not session.messages:
            return "There is nothing to compress yet."
        call.uow.scope.session_id, call.uow.scope.role = session.id, call.role
        turn = Turn(id=call.id, uow=call.uow, source=source, session=session, role=call.role, text="")
        parts.workers.running[call.session_key] = turn
        try:
            async with asyncio.timeout(None) as turn.deadline:
                await budget.check(turn)
                await contexts.prepare(turn)
                name = session.row.model or parts.sessions.chat_settings(source).model
                model = parts.models.for_platform(source.platform, name)
                return await contexts.compress(Fitting(turn, model, forced=True, focus=call.args.strip()))
        except (CapReached, ModelError) as error:
            return str(error)
        except TimeoutError:
            return None  # /stop has answered.
        finally:
            del parts.workers.running[call.session_key]
            budget.count(turn)

    description = "Shorten what the model is shown of this conversation"
    return Command(
        "compress", description, compress, aliases=("compact",), args_hint="[focus]", reshapes=True
    )
