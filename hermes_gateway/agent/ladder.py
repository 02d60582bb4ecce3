"""Finding a request that a model accepts after it has refused one, without relying on the refusal's words.

The ladder is the list of possible omissions, mildest first. The smallest request is tried first: if that is
refused too, the conversation is not the cause, and nothing changes. Then the refused request is tried again,
in case the fault has passed. Only then are the needed omissions searched for, by halving the ladder.

What was found is kept with the conversation, but tested again from time to time and when the model changes.
So a server that only seemed to refuse the conversation costs it nothing for good.
"""

import time
from collections.abc import Awaitable, Callable, Sequence

import structlog

from hermes_gateway.agent import omissions
from hermes_gateway.agent.history import with_notes
from hermes_gateway.agent.omissions import Omission
from hermes_gateway.agent.turn import Turn
from hermes_gateway.models.base import ImageRejected, Message, ModelError, Reply
from hermes_gateway.store.sessions import Adaptation

log = structlog.get_logger("hermes.agent")

#: The most requests in one search. A recheck may add one.
MOST_TRIALS = 16
#: Seconds until omissions are tested again. The time doubles whenever they prove to be still needed.
FIRST_RECHECK = 300.0
LONGEST_RECHECK = 86_400.0

#: Sends these messages with these steps for the whole request. A failure with the given status is final.
Send = Callable[[Sequence[Message], Sequence[str], int], Awaitable[Reply]]


class Ladder:
    """The searches of one model call."""

    def __init__(self, turn: Turn, model_name: str, has_tools: bool, send: Send) -> None:
        self._turn = turn
        self._model_name = model_name
        self._has_tools = has_tools
        self._send = send
        self._status = 0
        #: Whether each set of omissions that has been tried was accepted.
        self._tried: dict[frozenset[Omission], bool] = {}
        self._accepted: tuple[list[Omission], Reply] | None = None

    async def recheck(self, adaptation: Adaptation) -> Reply | None:
        """Give up the omissions that are no longer needed. Returns None if they do not help any more."""
        session, self._status = self._turn.session, adaptation.status
        taken = omissions.in_force(session.messages, adaptation.steps)
        is_settled = await self._search([], taken)
        if self._accepted is None:
            # The search may have run out of trials before it came to all of them together.
            await self._is_accepted(taken)
        if self._accepted is None:
            session.adapt(self._turn.trail, omissions.marked(session.messages, []), None)
            return None
        is_confirmed = is_settled and adaptation.model == self._model_name
        wait = min(2 * adaptation.wait, LONGEST_RECHECK) if is_confirmed else FIRST_RECHECK
        return self._keep(*self._accepted, wait, is_settled=True)

    async def descend(self, refusal: ModelError) -> Reply:
        """Raises the refusal if no omission cures it."""
        turn, session, self._status = self._turn, self._turn.session, refusal.status or 0
        taken = omissions.in_force(session.messages, session.adapted_steps)
        steps = omissions.possible(with_notes(session.messages, turn.notes), self._has_tools, taken)
        images = [each for each in steps if each.step == "images" and isinstance(refusal, ImageRejected)]
        if images and await self._is_accepted(taken + images):
            is_settled = True
        elif steps and await self._is_accepted(taken + steps):
            # If all later trials were refused, the server may simply have broken down.
            is_settled = await self._search(taken, steps) and sum(self._tried.values()) > 1
        if self._accepted is None:
            raise refusal
        kept, reply = self._accepted
        if left_out := omissions.described([each for each in kept if each not in taken], session.messages):
            cause = "could not take an image" if kept == taken + images else "refused the request"
            notice = f"The model {cause}, so I am answering without {left_out}. Nothing was deleted."
            await turn.tell(f"{notice} {refusal.cause}")
        return self._keep(kept, reply, FIRST_RECHECK, is_settled)

    async def _search(self, needed: list[Omission], ladder: list[Omission]) -> bool:
        """Leave in `_accepted` the fewest omissions that work. Returns whether the search came to its end."""
        try:
            while not await self._is_accepted(needed):
                if not ladder or len(self._tried) >= MOST_TRIALS:
                    return False
                # The first step with which the request passes is needed, and no later one is.
                low, high = 0, len(ladder) - 1
                while low < high and len(self._tried) < MOST_TRIALS - 1:
                    middle = (low + high) // 2
                    if await self._is_accepted(needed + ladder[: middle + 1]):
                        high = middle
                    else:
                        low = middle + 1
                needed, ladder = [*needed, ladder[high]], ladder[:high]
        except ModelError:
            # An outage has begun, but an answer may have come before it.
            if self._accepted is None:
                raise
            return False
        return True

    async def _is_accepted(self, trial: list[Omission]) -> bool:
        """Raises a failure that says nothing about the request, such as an outage."""
        if (key := frozenset(trial)) not in self._tried:
            messages = omissions.marked(self._turn.session.messages, trial)
            try:
                self._accepted = trial, await self._send(messages, _whole_request(trial), self._status)
                self._tried[key] = True
            except ModelError as error:
                if not error.may_be_refusal:
                    raise
                self._tried[key] = False
        return self._tried[key]

    def _keep(self, kept: list[Omission], reply: Reply, wait: float, is_settled: bool) -> Reply:
        session, adaptation = self._turn.session, None
        if kept:
            due = time.time() + wait if is_settled else 0.0
            adaptation = Adaptation(
                self._model_name, reply.model, self._status, _whole_request(kept), wait, due
            )
        session.adapt(self._turn.trail, omissions.marked(session.messages, kept), adaptation)
        log.info("Tested what the model accepts", session=session.id, steps=[each.step for each in kept])
        return reply


def _whole_request(trial: Sequence[Omission]) -> tuple[str, ...]:
    return tuple(each.step for each in trial if not each.places)
