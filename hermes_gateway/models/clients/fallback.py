"""Several models as one: each is tried when those before it have failed."""

import time
from collections.abc import Sequence

import structlog
from msgspec import structs

from hermes_gateway.models.base import ContextOverflow, Model, ModelError, Progress, Reply, Request

log = structlog.get_logger("hermes.models")


class FallbackChain:
    """A model that asks `models` in order. One that has failed is asked last for `cooldown` seconds."""

    def __init__(self, models: Sequence[Model], cooldown: float) -> None:
        first = models[0]
        self.name = first.name
        self.provider = first.provider
        self.base_url = first.base_url
        self.api_mode = first.api_mode
        self.context_length = first.context_length
        self.max_tokens = first.max_tokens
        self._models = models
        self._cooldown = cooldown
        self._failed_at = [-cooldown] * len(models)

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        now = time.monotonic()
        errors: dict[int, ModelError] = {}
        asked = [at for at in range(len(self._models)) if at not in request.skipped_models]
        for at in sorted(asked, key=lambda at: now - self._failed_at[at] < self._cooldown):
            model = self._models[at]
            try:
                reply = await model.complete(request, progress)
            except ModelError as error:
                if at == 0 and isinstance(error, ContextOverflow):
                    raise  # The caller shortens the history.
                errors[at] = error
                # These statuses concern this one request, and do not show that the model is down.
                if error.status not in (400, 413, 415, 422) and not isinstance(error, ContextOverflow):
                    self._failed_at[at] = time.monotonic()
                log.warning("A model in the fallback chain failed", model=model.name)
            else:
                if at and reply.message.tool_calls:
                    return structs.replace(reply, message=reply.message.with_extras(writer=model.name))
                return reply
        raise _combined(errors)


def _combined(errors: dict[int, ModelError]) -> ModelError:
    """Return the first model's error, which counts as a refusal if another model's error may be one."""
    error = errors[min(errors)]
    refusal = next((errors[at] for at in sorted(errors) if errors[at].may_be_refusal), error)
    if refusal is not error:
        # The main model is down, and a fallback might take another request. An overflow is not raised as
        # such, because the history would be shortened for good to fit a model that only stands in.
        status = 413 if isinstance(refusal, ContextOverflow) else refusal.status
        error = ModelError(f"{error} {refusal.cause}", status=status)
    error.unavailable_models = tuple(at for at, each in errors.items() if not each.may_be_refusal)
    return error
