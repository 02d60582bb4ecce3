"""Finding a request that a model accepts after it has refused one, without relying on the refusal's words.

An omission is one way to make the request safer or smaller, and a trial is a request with some omissions. The
smallest request is tried first: if that is refused too, the conversation is not the cause, and nothing
changes. Then the refused request is tried again, in case the fault has passed. Only then are the needed
omissions found, by a binary search of the possible ones, which are ordered mildest first.

What was found is kept with the conversation, but tested again from time to time and when the model changes.
So a server that only seemed to refuse the conversation costs it nothing for good.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence

import structlog

from hermes_gateway.agent import omissions
from hermes_gateway.agent.history import with_notes
from hermes_gateway.agent.omissions import Omission
from hermes_gateway.agent.turn import Turn
from hermes_gateway.models.base import ImageRejected, Message, ModelError, Reply
from hermes_gateway.store.sessions import Adaptation

log = structlog.get_logger("hermes.agent")

#: The most requests in one search. After status 500 or 502 there is one more.
MAX_TRIALS = 12
#: Seconds until omissions are tested again. The time doubles whenever they prove to be still needed.
FIRST_RECHECK = 300.0
#: The first wait after status 500 or 502, which is more often an outage than a refusal.
EARLY_RECHECK = 10.0
LONGEST_RECHECK = 86_400.0

#: Sends these messages, with these steps for the whole request.
Send = Callable[[Sequence[Message], Sequence[str]], Awaitable[Reply]]


class RefusalRecovery:
    """One search for the omissions that a model needs. `status` is that of the refusal behind it."""

    def __init__(self, turn: Turn, model_name: str, status: int, send: Send) -> None:
        self._turn = turn
        self._model_name = model_name
        self._status = status
        self._first_wait = FIRST_RECHECK if status < 500 else EARLY_RECHECK
        self._send = send
        self._taken = omissions.in_force(turn.session.messages, turn.session.adapted_steps)
        #: Whether each set of omissions that has been tried was accepted.
        self._tried: dict[frozenset[Omission], bool] = {}
        #: The last trial that was accepted, which is also the mildest.
        self._accepted: tuple[list[Omission], Reply] | None = None

    async def recheck(self, adaptation: Adaptation) -> Reply | None:
        """Give up the omissions that have become needless. Returns None if even all of them are refused."""
        is_settled = False
        if await self._is_accepted([]) or await self._is_accepted(self._taken):
            is_settled = await self._search([], self._taken)
        if self._accepted is None:
            return None
        is_confirmed = is_settled and adaptation.model == self._model_name
        wait = min(2 * adaptation.wait, LONGEST_RECHECK) if is_confirmed else self._first_wait
        return self._keep(*self._accepted, wait, is_settled=True)

    async def recover(self, refusal: ModelError, has_tools: bool, known_steps: Collection[str]) -> Reply:
        """Return the reply to the mildest request that passes, or raise the refusal if none does.

        `known_steps` are those that other conversations have needed with this model.
        """
        turn, session, taken = self._turn, self._turn.session, self._taken
        steps = omissions.possible(with_notes(session.messages, turn.notes), has_tools, taken)
        if any(each.role == "assistant" for each in session.messages):
            # This history may be the cause, and a request without tools might pass only by being smaller.
            known_steps = ()
        guess = _likely_cure(refusal, steps, taken, known_steps)
        is_settled = bool(guess) and await self._is_accepted(taken + guess)
        if not is_settled and steps and await self._is_accepted(taken + steps):
            # If all later trials were refused, the server may simply have broken down.
            is_settled = await self._search(taken, steps) and sum(self._tried.values()) > 1
        if self._accepted is None:
            raise refusal
        kept, reply = self._accepted
        new = [each for each in kept if each not in taken]
        if left_out := omissions.described(new, session.messages):
            is_image = [each.step for each in new] == ["images"]
            cause = "could not take an image" if is_image else "refused the request"
            notice = f"The model {cause}, so I am answering without {left_out}. Nothing was deleted."
            await turn.tell(f"{notice} {refusal.cause}")
        # The next request tests the result at once if chance may have led to it, or if a test is overdue.
        is_overdue = session.row.adaptation and session.row.adaptation.is_due(self._model_name)
        return self._keep(kept, reply, self._first_wait, is_settled and self._status < 500 and not is_overdue)

    async def _search(self, needed: list[Omission], candidates: list[Omission]) -> bool:
        """Leave in `_accepted` the fewest omissions that work. Returns whether the search came to its end."""
        unchanged = needed
        try:
            while not await self._is_accepted(needed):
                if not candidates or len(self._tried) >= MAX_TRIALS:
                    return False
                # The first step with which the request passes is needed, and no later one is.
                low, high = 0, len(candidates) - 1
                while low < high and len(self._tried) < MAX_TRIALS - 1:
                    middle = (low + high) // 2
                    if await self._is_accepted(needed + candidates[: middle + 1]):
                        high = middle
                    else:
                        low = middle + 1
                needed, candidates = [*needed, candidates[high]], candidates[:high]
            if self._status >= 500 and needed != unchanged:
                # A server that fails now and then may have refused the other trials by chance.
                del self._tried[frozenset(unchanged)]
                await self._is_accepted(unchanged)
        except ModelError:
            # An outage has begun, but an answer may have come before it.
            if self._accepted is None:
                raise
            return False
        return True

    async def _is_accepted(self, trial: list[Omission]) -> bool:
        """Send the trial, once, and return whether it passed. An outage or the like is raised."""
        if (key := frozenset(trial)) not in self._tried:
            messages = omissions.marked(self._turn.session.messages, trial)
            try:
                self._accepted = trial, await self._send(messages, _whole_request(trial))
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
        session.adapt(self._turn.uow, omissions.marked(session.messages, kept), adaptation)
        log.info("Tested what the model accepts", session=session.id, steps=[each.step for each in kept])
        return reply


def _likely_cure(
    refusal: ModelError, steps: Sequence[Omission], taken: Sequence[Omission], known_steps: Collection[str]
) -> list[Omission]:
    """Return the steps that are worth one trial before a search, which costs several paid answers."""
    likely = set(known_steps)
    if isinstance(refusal, ImageRejected):
        likely.add("images")
    if any(each.step == "provider data" for each in taken):
        # A server that has refused its own reasoning once is likely to refuse each new piece of it.
        likely.add("provider data")
    return [each for each in steps if each.step in likely]


def _whole_request(trial: Sequence[Omission]) -> tuple[str, ...]:
    return tuple(each.step for each in trial if not each.positions)
