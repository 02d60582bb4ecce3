"""Putting a tool's own question to the person whom the turn works for."""

import asyncio
import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from hermes_gateway.agent.turn import Turn
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import approvals
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.question import Question
from hermes_gateway.tools.base import ToolError


async def ask(
    turn: Turn, uow: UnitOfWork, request: Request, question: Question, timeout: float
) -> str | None:
    """Return the answer, or None if none came. With a `timeout` of zero there is no limit.

    The request is closed on `uow`, so it stays open until the call's result is stored.
    """
    if turn.asker is None:
        raise ToolError("Nobody can be asked here. Decide by yourself, and say what you assumed.")
    if request.question is None:
        request = replace(request, question=question)
        if turn.in_chat:
            uow.commit(approvals.ask(request))
    turn.asking = turn.asking or asyncio.Lock()
    try:
        async with turn.asking:
            with step_timeout_paused(turn):
                answer = await turn.asker(turn, uow, request, question, timeout if timeout > 0 else None)
    finally:
        uow.stage(approvals.close(request.id))
    if answer is None:
        return None
    turn.answers[request.call_id] = answer
    turn.relayed += answer.relayed
    return answer.text


@contextlib.contextmanager
def step_timeout_paused(turn: Turn) -> Iterator[None]:
    """Keep the time that a person takes from counting towards `agent.gateway_timeout`."""
    deadline, loop = turn.deadline, asyncio.get_running_loop()
    if deadline is None or (when := deadline.when()) is None or turn.stopped or deadline.expired():
        yield
        return
    left = when - loop.time()
    deadline.reschedule(None)
    try:
        yield
    finally:
        # Meanwhile the turn may have been stopped, or have gone on to a step with a deadline of its own.
        if turn.deadline is deadline and deadline.when() is None:
            with contextlib.suppress(RuntimeError):  # The turn was cancelled, and has left its timeout.
                deadline.reschedule(loop.time() + left)
