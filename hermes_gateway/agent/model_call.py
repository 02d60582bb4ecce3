"""One call to the model: the history made to fit, the events around it, and the cures for a refusal."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from hermes_gateway.agent.context.engine import BYTES_PER_TOKEN, Fitting
from hermes_gateway.agent.context.engines import ContextEngines
from hermes_gateway.agent.history import (
    for_request,
    is_withheld,
    last_question,
    with_notes,
    with_system_prompt,
)
from hermes_gateway.agent.prompt import SystemPrompt
from hermes_gateway.agent.refusal_recovery import RefusalRecovery
from hermes_gateway.agent.turn import Turn
from hermes_gateway.hooks.events import ApiRequestError, PostApiRequest, PreApiRequest
from hermes_gateway.models.base import ContextOverflow, Message, Model, ModelError, Progress, Reply, Request
from hermes_gateway.store.events import HistoryBefore, MessageAt, TextAt
from hermes_gateway.tools.registry import Toolbox

OVERFLOW_RETRIES = 6
_NO_TOOLS = "You have no tools here. If a task needs one, say so."
#: These steps make up for a limit of the model itself, so other conversations will need them too.
_ABOUT_THE_MODEL = ("plain chat", "tools")

#: By a model's URL and name, the steps that its latest request needed.
KnownSteps = dict[tuple[str, str], list[str]]


class ModelCall:
    """Gets the model's next message in a turn, which takes several requests if the first is refused."""

    def __init__(
        self,
        turn: Turn,
        model: Model,
        system: SystemPrompt,
        toolbox: Toolbox,
        max_retries: int,
        contexts: ContextEngines,
        known_steps: KnownSteps,
    ) -> None:
        self._turn = turn
        self._model = model
        self._system = system
        self._toolbox = toolbox
        self._max_retries = max_retries
        self._contexts = contexts
        self._known_steps = known_steps
        self._last_loaded: tuple[Sequence[Message], Toolbox] | None = None
        self._fitting = Fitting(turn, model, self._prompt_size())

    def _prompt_size(self) -> int:
        return len(self._system.whole()) + self._loaded(self._turn.session.messages).size

    def _loaded(self, messages: Sequence[Message]) -> Toolbox:
        """Loaded tools get a quarter of the window, since no context engine can shorten them."""
        # The history is a new list whenever it changes during this call.
        if self._last_loaded is None or self._last_loaded[0] is not messages:
            room = self._model.context_length * BYTES_PER_TOKEN // 4
            rounds = [
                each
                for each in messages
                if (each.tool_calls or each.tool_call_id)
                and not (each.extras and each.extras.withheld and is_withheld(each))
            ]
            self._last_loaded = messages, self._toolbox.with_loaded(rounds, room)
        return self._last_loaded[1]

    async def run(self) -> Reply:
        session = self._turn.session
        whole = session.messages
        has_engine_worked = await self._contexts.fit(self._fitting)
        try:
            return await self._send_adapting()
        except ModelError:
            # Turns were dropped for want of a summary, which the model can write once it is back.
            if not has_engine_worked and session.messages is not whole:
                session.show_instead(self._turn.uow, whole)
            raise

    async def _send_adapting(self) -> Reply:
        """Send the request, and change it until the model accepts it."""
        session, model = self._turn.session, self._model
        adaptation, key = session.row.adaptation, (model.base_url, model.name)
        is_due = adaptation and adaptation.is_due(model.name)
        if adaptation and is_due and (reply := await self._recovery(adaptation.status).recheck(adaptation)):
            return reply
        try:
            reply = await self._send_shortening()
        except ModelError as error:
            if not error.may_be_refusal:
                raise
            # A model that is short of tokens for this minute would take a smaller request, and so mislead.
            recovery = self._recovery(error.status or 0, skipped_models=error.unavailable_models)
            reply = await recovery.recover(error, bool(self._toolbox.schemas), self._known_steps.get(key, ()))
        if steps := [step for step in session.adapted_steps if step in _ABOUT_THE_MODEL]:
            self._known_steps[key] = steps
        else:
            self._known_steps.pop(key, None)
        return reply

    def _recovery(self, status: int, skipped_models: tuple[int, ...] = ()) -> RefusalRecovery:
        send = partial(self._send, refused_with=status, skipped_models=skipped_models)
        return RefusalRecovery(self._turn, self._model.name, status, send)

    async def _send_shortening(self) -> Reply:
        """Send the request, and shorten the history for as long as the server finds it too long."""
        session, overflows = self._turn.session, 0
        whole = session.messages
        while True:
            try:
                return await self._send_as_adapted()
            except ContextOverflow as error:
                if error.limit:
                    self._model.context_length = min(error.limit, self._model.context_length)
                    self._last_loaded = None
                if (size := self._prompt_size()) < self._fitting.prompt_size:
                    # Fewer tools are loaded now, which may be enough.
                    self._fitting.prompt_size = size
                    continue
                overflows += 1
                if overflows > OVERFLOW_RETRIES or not await self._contexts.recover(
                    self._fitting, overflows > 1
                ):
                    # The history was not the cause, or not the only one, so it must not stay cut.
                    if session.messages is not whole:
                        session.show_instead(self._turn.uow, whole)
                    raise

    async def _send_as_adapted(self) -> Reply:
        session = self._turn.session
        adaptation = session.row.adaptation
        reply = await self._send(session.messages, session.adapted_steps)
        if adaptation and reply.model != adaptation.answered_by:
            # The main model is back, for one, and may take what its fallback refused.
            session.adapt(self._turn.uow, session.messages, msgspec.structs.replace(adaptation, due_at=0.0))
        return reply

    def _request(
        self, messages: Sequence[Message], steps: Sequence[str], skipped_models: tuple[int, ...]
    ) -> Request:
        sent = for_request(with_notes(messages, self._turn.notes), self._model.name, steps)
        toolbox = Toolbox({}) if "tools" in steps else self._loaded(messages)
        system = self._system.essential() if "background" in steps else self._system.whole(toolbox.index)
        if "tools" in steps:
            system = f"{system}\n\n{_NO_TOOLS}"
        return msgspec.structs.replace(
            with_system_prompt(system, sent, steps),
            tools=toolbox.schemas,
            reasoning=self._turn.reasoning,
            unlisted_tools=[tool.schema for tool in toolbox.held_back.values()],
            skipped_models=skipped_models,
        )

    def _messages_for_hooks(self) -> list[Message]:
        """Return the conversation, with the notes that were added to this turn's message."""
        session = self._turn.session
        messages, at = session.public_messages.copy(), last_question(session.messages)
        extras = session.messages[at].extras
        if notes := (extras.notes if extras else ()) + self._turn.notes:
            content = "\n\n".join((messages[at].content or "", *notes))
            messages[at] = msgspec.structs.replace(messages[at], content=content)
        return messages

    async def _send(
        self,
        conversation: Sequence[Message],
        steps: Sequence[str],
        refused_with: int | None = None,
        skipped_models: tuple[int, ...] = (),
    ) -> Reply:
        """Send one request, with the events before and after it.

        `refused_with` is the status of an earlier refusal, and marks this request as a trial of a recovery.
        """
        turn, model, session = self._turn, self._model, self._turn.session
        turn.model_calls += 1
        size, seq = session.size + self._fitting.fixed_size, session.row.next_seq
        messages, sent = self._messages_for_hooks(), self._request(conversation, steps, skipped_models)
        started = time.time()
        common: dict[str, Any] = turn.ids | {
            "model": model.name,
            "platform": turn.source.platform,
            "api_request_id": f"{turn.id:x}:{turn.model_calls}",
            "provider": model.provider,
            "base_url": model.base_url,
            "api_mode": model.api_mode,
            "api_call_count": turn.model_calls,
            "started_at": started,
        }
        request = {"method": "POST", "body": {"model": model.name, "messages": messages}}
        history = HistoryBefore(seq)
        await turn.uow.emit(
            PreApiRequest(
                **common,
                user_message=turn.text,
                conversation_history=session.public_messages,
                request_messages=messages,
                request=request,
                message_count=len(messages),
                tool_count=len(sent.tools),
                approx_input_tokens=size // 4,
                request_char_count=size,
                max_tokens=model.max_tokens,
            ),
            user_message=TextAt(turn.first_seq or 0),
            conversation_history=history,
            request_messages=history,
            request={},
        )

        def on_failure(error: ModelError, retries: int) -> None:
            turn.watcher.on_restart()
            if refused_with and error.status == refused_with:
                # Some servers refuse with 500, and waiting out the retries of each trial would take minutes.
                error.retryable = False
            now, kind = time.time(), type(error).__name__
            failure = ApiRequestError(
                **common,
                api_duration=now - started,
                ended_at=now,
                status_code=error.status,
                retry_count=retries,
                max_retries=self._max_retries,
                retryable=error.retryable,
                reason=kind,
                error={"type": kind, "message": str(error)},
                request=request,
            )
            turn.uow.notify(failure, request={})

        notices: list[str] = []
        # A trial's text is not shown as it comes, since a later trial's may take its place.
        on_text = None if refused_with else turn.watcher.on_text
        progress = Progress(on_text, on_failure, notices.append, turn.watcher.on_restart, turn.usage.append)
        reply = await model.complete(sent, progress)
        turn.usage.append(reply.usage)
        for notice in notices:
            await turn.tell(notice)
        now, message, usage = time.time(), reply.message, reply.usage
        is_stored = bool(message.tool_calls or (message.content or "").strip())
        await turn.uow.emit(
            PostApiRequest(
                **common,
                api_duration=now - started,
                ended_at=now,
                finish_reason=reply.finish_reason,
                message_count=len(messages),
                response_model=reply.model,
                response={"model": reply.model, "finish_reason": reply.finish_reason},
                assistant_message=message.public(),
                assistant_content_chars=len(message.content or ""),
                assistant_tool_call_count=len(message.tool_calls),
                usage={
                    "input_tokens": usage.prompt_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
                    "output_tokens": usage.output_tokens,
                    "prompt_tokens": usage.prompt_tokens,
                    "total_tokens": usage.prompt_tokens + usage.output_tokens,
                    "cache_read_tokens": usage.cache_read_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                    "reasoning_tokens": usage.reasoning_tokens,
                },
            ),
            assistant_message=MessageAt(seq) if is_stored else None,
        )
        if reply.finish_reason == "content_filter" and not is_stored:
            raise ModelError(
                f"The content filter of the model {model.name} held back its answer.", status=400
            )
        return reply
