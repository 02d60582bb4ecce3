"""The agent loop: ask the model, run the tools that it calls, and repeat until it answers.

A step is one call to the model, and a round is the tool calls that one step asks for. Each round is committed
before it runs. The last step is left staged on the turn's unit of work, for the caller to commit together
with the reply.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import structlog

from hermes_gateway.agent import turn_events
from hermes_gateway.agent.budget import CapReached, TokenBudget
from hermes_gateway.agent.context.engines import ContextEngines
from hermes_gateway.agent.forgotten_speech import with_forgotten_speech
from hermes_gateway.agent.message_info import MessageInfo
from hermes_gateway.agent.model_call import KnownSteps, ModelCall
from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.notes import keep_notes
from hermes_gateway.agent.prompt import PromptBuilder
from hermes_gateway.agent.reasoning import reasoning_for, report_reasoning
from hermes_gateway.agent.skill_preload import preload_skills
from hermes_gateway.agent.tool_calls import ToolRunner
from hermes_gateway.agent.turn import Turn, TurnResult
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks import events
from hermes_gateway.models.base import Extras, Message, Model, ModelError, ToolCall
from hermes_gateway.store import approvals, inbox
from hermes_gateway.store.database import Database
from hermes_gateway.store.events import HistoryBefore, TextAt
from hermes_gateway.tools.registry import Toolbox, ToolRegistry

log = structlog.get_logger("hermes.agent")

#: How often `pre_verify` hooks may send the model back to work in one turn.
MAX_VERIFICATIONS = 3

#: May add to a chat's history ahead of the new message, as the reports of scheduled jobs do.
Opener = Callable[[Turn], None]


class Agent:
    """Runs turns, whether they come from a chat, a job, an extension or the command line."""

    def __init__(
        self,
        settings: LiveSettings,
        models: ModelClients,
        prompt: PromptBuilder,
        tools: ToolRegistry,
        tool_calls: ToolRunner,
        budget: TokenBudget,
        contexts: ContextEngines,
        openers: Sequence[Opener],
        database: Database,
    ) -> None:
        self._settings = settings
        self._models = models
        self._prompt = prompt
        self._tools = tools
        self._tool_calls = tool_calls
        self._budget = budget
        self._contexts = contexts
        self._message_info = MessageInfo(settings)
        self._known_steps: KnownSteps = {}
        self._openers = openers
        self._database = database

    def toolbox(self, turn: Turn) -> Toolbox:
        """Return the tools that this turn may use."""
        platform = turn.source.platform if turn.obeys_platform_toolsets else ""
        return self._tools.offered(platform, turn.role.tools, turn.tools, can_ask=turn.asker is not None)

    async def call_tool(self, turn: Turn, toolbox: Toolbox, call: ToolCall) -> str:
        """Run a call that is in no transcript, with the hooks and approvals of any other call."""
        uow = turn.uow.branch()
        text = await self._tool_calls.run_call(turn, uow, toolbox, call)
        uow.commit()
        return text

    async def run(self, turn: Turn) -> TurnResult:
        """Run the turn to its end, and return its result, which also reports any failure.

        This raises only when it is cancelled, which leaves the turn to be resumed.
        """
        resumed = turn.first_seq is not None
        turn.uow.scope.role = turn.role
        if turn.tools is not None:
            turn.uow.scope.role = msgspec.structs.replace(turn.role, tools=tuple(self.toolbox(turn).tools))
        is_first = not (turn.first_seq if resumed else turn.session.row.next_seq)
        if not resumed:
            self._begin(turn)
        limit = self._settings.now.agent.gateway_timeout
        model_name = ""
        try:
            async with asyncio.timeout(0 if turn.stopped else limit or None) as turn.deadline:
                model = turn.model or self._models.for_platform(turn.source.platform, turn.model_name)
                model_name = model.name
                await turn_events.begin(turn, self._settings.secrets, model, resumed, is_first)
                turn.uow.commit()
                result = await self._run_steps(turn, model, resumed)
        except CapReached as error:
            result = TurnResult(str(error), "capped")
        except ModelError as error:
            log.error(f"The model failed: {error}", session=turn.session.id)
            result = TurnResult(f"The model could not answer. {error}", "failed")
        except Exception as error:
            if turn.stopped:
                result = TurnResult("", "stopped")
            elif turn.deadline and turn.deadline.expired():
                result = TurnResult(f"I stopped after {limit:g} s, the limit for one step.", "timeout")
            else:
                # Whatever went wrong, the sender hears of it and the next message is served.
                log.error("A turn failed", session=turn.session.id, exc_info=error)
                result = TurnResult(
                    "Something went wrong on my side. `hermes logs` has the details.", "failed"
                )
        turn.deadline = None
        return await self._end(turn, model_name, result)

    def _begin(self, turn: Turn) -> None:
        """Close any tool calls that an earlier turn left open, and add the user's message to the history."""
        session = turn.session
        self._tool_calls.interrupt(turn, session.open_calls()[1])
        for opener in self._openers if turn.in_chat else ():
            opener(turn)
        extras = Extras(turn.images, facts=self._facts(turn))
        # Strict servers refuse a blank message, and would then refuse this history for good.
        text = turn.text if turn.text.strip() or turn.images else "(an empty message)"
        turn.first_seq = session.append(turn.uow, turn.user_message(text, turn.own_words, extras))
        if turn.in_chat:
            turn.uow.stage(inbox.begin(turn.id, session.id, turn.first_seq))
            turn.uow.refer_to_transcript(text, turn.first_seq)

    def _facts(self, turn: Turn) -> tuple[str, ...]:
        # The folder's path is no business of someone who may not use it.
        uses_folder = any(tool.toolset in ("file", "terminal") for tool in self.toolbox(turn).tools.values())
        return self._message_info.facts(turn.source, with_folder=uses_folder, workdir=turn.workdir)

    async def _run_steps(self, turn: Turn, model: Model, resumed: bool) -> TurnResult:
        settings, session = self._settings.now.agent, turn.session
        if resumed and any(call.function.name not in self._tools.all() for call in session.open_calls()[1]):
            await self._tools.wait_until_complete()
        await self._prompt.prepare(turn)
        keep_notes(turn)
        turn.notes += turn.passing_notes
        if turn.skills:
            # A job follows its skills even if its own list of toolsets leaves out the tools for them.
            await preload_skills(
                turn, partial(self.call_tool, turn, self._tools.offered("", turn.role.tools))
            )
        turn.reasoning = reasoning_for(turn, model.name, self._settings.now, self._database)
        system, toolbox = self._prompt.system(turn), self.toolbox(turn)
        last_round = await self._tool_calls.run_round(turn, toolbox, resumed=True) if resumed else []
        max_steps, verifications = turn.max_iterations or settings.max_turns, 0
        for iteration in range(1, max_steps + 1):
            if turn.stopped:
                # Its cancellation would come only after the request has left, and must be paid for.
                return TurnResult("", "stopped")
            if turn.deadline and settings.gateway_timeout and not turn.deadline.expired():
                # The limit is on one step. A turn that makes progress is bounded by its number of steps.
                turn.deadline.reschedule(asyncio.get_running_loop().time() + settings.gateway_timeout)
            await self._budget.check(turn)
            if turn.steering:
                turn.take_steering(self._facts(turn))
            if turn.relayed:
                await self._tool_calls.vouch_for_relayed(turn)
            if turn.in_chat:
                turn_events.step(turn, iteration, last_round)
            reply = await ModelCall(
                turn, model, system, toolbox, settings.api_max_retries, self._contexts, self._known_steps
            ).run()
            self._budget.count(turn)
            await report_reasoning(turn, reply, self._settings)
            message = reply.message
            if (last_round or resumed) and not message.tool_calls:
                message = with_forgotten_speech(turn, message)
            if message.tool_calls:
                writer = (message.extras and message.extras.writer) or model.name
                session.append(turn.uow, message.with_extras(writer=writer))
                turn.watcher.on_restart()
                last_round = await self._tool_calls.run_round(turn, toolbox)
            elif not (message.content or "").strip():
                is_cut = reply.finish_reason == "length"
                cause = " It ran out of tokens: raise model.max_tokens." if is_cut else ""
                return TurnResult(f"The model gave no answer.{cause}", "empty")
            elif verifications < MAX_VERIFICATIONS and (
                more := await turn_events.verify(turn, model, message, verifications)
            ):
                verifications += 1
                session.append(turn.uow, message)
                session.append(turn.uow, Message("user", more))
                turn.watcher.on_restart()
            else:
                if reply.finish_reason == "length":
                    await turn.watcher.tell("The answer was cut off at the model's output limit.")
                elif reply.finish_reason == "content_filter":
                    await turn.watcher.tell("The answer was cut off by the model's content filter.")
                return await self._answer(turn, model, message)
        return TurnResult(
            f"I stopped after {max_steps} steps, the limit for one turn. Tell me if I should go on.",
            "max_turns",
        )

    async def _answer(self, turn: Turn, model: Model, message: Message) -> TurnResult:
        """Pass the model's last message through the hooks, and add it to the history."""
        session, platform, text = turn.session, turn.source.platform, message.content or ""
        seq = session.row.next_seq
        outcome = await turn.uow.emit(
            events.TransformLlmOutput(
                response_text=text, session_id=session.id, model=model.name, platform=platform
            ),
            response_text=TextAt(seq),
        )
        if outcome.decision:
            return TurnResult(f"The answer is withheld: {outcome.decision.message}", "failed")
        if outcome.event.response_text is not text and outcome.event.response_text.strip():
            text = outcome.event.response_text
            message = msgspec.structs.replace(message, content=text)
        session.append(turn.uow, message)
        # From here on the answer stands, so /stop comes too late.
        if turn.deadline and not turn.deadline.expired():
            turn.deadline.reschedule(None)
            turn.deadline = None
        await turn.uow.emit(
            events.PostLlmCall(
                **turn.ids,
                model=model.name,
                platform=platform,
                user_message=turn.text,
                assistant_response=text,
                conversation_history=session.public_messages,
            ),
            user_message=TextAt(turn.first_seq or 0),
            assistant_response=TextAt(seq),
            conversation_history=HistoryBefore(seq + 1),
        )
        return TurnResult(text, "answered", seq)

    async def _end(self, turn: Turn, model_name: str, result: TurnResult) -> TurnResult:
        self._tool_calls.turn_ended(turn)
        if result.outcome != "answered":
            self._tool_calls.interrupt(turn, turn.session.open_calls()[1])
            turn.uow.stage(approvals.close_all(turn.id))
        await turn_events.end(turn, self._settings.secrets, model_name, result)
        self._budget.count(turn)
        return result
