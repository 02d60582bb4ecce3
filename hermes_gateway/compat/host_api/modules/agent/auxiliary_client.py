"""One text-only model call. The result is read like a response of OpenAI's client."""

from typing import Any

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.compat.host_api.waiting import wait_for
from hermes_gateway.extensions.runtime.cross_thread import on_loop
from hermes_gateway.plugins.openai_shapes import write_response


def call_llm(task: str | None = None, **options: Any) -> Any:
    _model, reply = wait_for(host().loop, host().causes, host().model_calls().complete(options))
    return write_response(reply)


async def async_call_llm(task: str | None = None, **options: Any) -> Any:
    _model, reply = await on_loop(host().loop, host().model_calls().complete(options))
    return write_response(reply)
