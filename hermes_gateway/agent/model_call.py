"""One call to the model: the history made to fit, the events around it, and the cures for a refusal."""

import time
from typing import Any

from hermes_gateway.agent.context import Contexts, Fitting
from hermes_gateway.agent.history import for_request, last_question, with_notes
from hermes_gateway.agent.turn import Turn
from hermes_gateway.hooks.events import ApiRequestError, PostApiRequest, PreApiRequest
from hermes_gateway.models.base import (
    ContextOverflow,
    ImageRejected,
    Message,
    Model,
    ModelError,
    Progress,
    Reply,
    Request,
)
from hermes_gateway.store.events import HistoryBefore, MessageAt, TextAt
from hermes_gateway.tools.registry import Toolbox

OVERFLOW_RETRIES = 6


class ModelCall:
    def __init__(
        self, turn: Turn, model: Model, system: str, toolbox: Toolbox, max_retries: int, contexts: Contexts
    ) -> None:
        self._turn = turn
        self._model = model
        self._system = system
        self._toolbox = toolbox
        self._max_retries = max_retries
        self._contexts = contexts
        self._fitting = Fitting(turn, model, len(system) + toolbox.size)

    async def run(self) -> Reply:
        await self._contexts.fit(self._fitting)
        for overflows in range(OVERFLOW_RETRIES):
            try:
                return await self._attempt()
            except ContextOverflow as error:
                if error.limit:
                    self._model.context_length = min(error.limit, self._model.context_length)
                if not await self._contexts.recover(self._fitting, by_rule=overflows > 0):
                    raise
            except ImageRejected:
                if not await self._drop_images():
                    raise
        return await self._attempt()

    async def _drop_images(self) -> bool:
        session = self._turn.session
        plain = [
            Message("user", f"{each.content or ''}\n[an image that the model could not take]").with_extras(
                facts=each.extras.facts
            )
            if each.extras and each.extras.images
            else each
            for each in session.messages
        ]
        if plain == session.messages:
            return False
        session.show_instead(self._turn.trail, plain)
        await self._turn.watcher.tell("The model could not take an image, so it is answering without it.")
        return True

    async def _attempt(self) -> Reply:
        turn, model, session = self._turn, self._model, self._turn.session
        turn.model_calls += 1
        size, seq = session.size + self._fitting.fixed_size, session.row.next_seq
        kept = session.messages[last_question(session.messages)].extras
        messages = with_notes(session.public_messages, (*(kept.notes if kept else ()), *turn.notes))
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
        await turn.trail.emit(
            PreApiRequest(
                **common,
                user_message=turn.text,
                conversation_history=session.public_messages,
                request_messages=messages,
                request=request,
                message_count=len(messages),
                tool_count=len(self._toolbox.schemas),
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
            turn.trail.notify(failure, request={})

        notices: list[str] = []
        reply = await model.complete(
            Request(
                self._system, for_request(with_notes(session.messages, turn.notes)), self._toolbox.schemas
            ),
            Progress(turn.watcher.on_text, on_failure, notices.append, turn.watcher.on_restart),
        )
        turn.usage.append(reply.usage)
        for notice in notices:
            await turn.watcher.tell(notice)
        now, message, usage = time.time(), reply.message, reply.usage
        is_stored = bool(message.tool_calls or (message.content or "").strip())
        await turn.trail.emit(
            PostApiRequest(
                **common,
                api_duration=now - started,
                ended_at=now,
                finish_reason=reply.finish_reason,
                message_count=len(messages),
                response_model=reply.model,
                response={"model": reply.model, "finish_reason": reply.finish_reason},
                assistant_message=message,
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
        return reply
