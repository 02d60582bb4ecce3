"""`ctx.register_middleware`: changing a tool's or model's request, or wrapping the call itself.

Middleware that fails is logged and passed by, and what it wraps runs only once on that account.
"""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import msgspec
import structlog

from hermes_gateway.extensions.cause_tracker import STRANGER
from hermes_gateway.extensions.runtime.hosted import scope_of
from hermes_gateway.extensions.signatures import accepted_by, as_text
from hermes_gateway.hooks.call import Scope, cause
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT
from hermes_gateway.models.base import Model, Progress, Reply, Request
from hermes_gateway.plugins import callbacks
from hermes_gateway.plugins.openai_shapes import read_request, read_response, write_request, write_response
from hermes_gateway.plugins.plugin import Plugin
from hermes_gateway.tools.base import Arguments, Tool, ToolContext

log = structlog.get_logger("hermes.hooks")

#: A model call does not say whose turn it serves.
_ANYONE = Scope(role=STRANGER)


def register(plugin: Plugin, kind: str, callback: Callable[..., Any], place: str) -> None:
    layer = _Layer(plugin, kind, callback)
    if kind == "tool_request":
        call = callbacks.with_keywords(callback, "pre_tool_call")
        plugin.subscribe(
            "pre_tool_call", lambda *event: callbacks.then(call(*event), _modify), callback, {}, place
        )
    elif kind == "tool_execution":
        plugin.provide("tool_wrappers", layer.around_tool, kind)
    elif kind in ("llm_request", "llm_execution"):
        plugin.provide("model_wrappers", partial(_WrappedModel, layer), kind)
    else:
        plugin.report(
            f'{place}: there is no middleware called "{kind}". '
            "Use tool_request, tool_execution, llm_request or llm_execution."
        )


def _modify(returned: object) -> object:
    return (
        {"action": "modify", "args": returned.get("args")}
        if isinstance(returned, dict) and returned
        else None
    )


class _Layer:
    def __init__(self, plugin: Plugin, kind: str, callback: Callable[..., Any]) -> None:
        self.kind = kind
        self._plugin = plugin
        self._callback = callback
        self._accepted = accepted_by(callback)

    @property
    def is_the_cause(self) -> bool:
        """What middleware asks for itself does not pass through it again."""
        return any(
            link.extension is self._plugin.extension and link.event == self.kind for link in cause.get()
        )

    async def ask(self, scope: Scope, given: dict[str, Any]) -> Any:
        return await self._plugin.run_for(scope, self.kind, partial(self._callback, **self._accepted(given)))

    def failed(self, error: Exception) -> None:
        name = self._plugin.extension.name
        log.error(f"[hooks] Error in handler for '{self.kind}': {error!r}", hook=name, exc_info=error)

    async def around(
        self,
        scope: Scope,
        given: dict[str, Any],
        inner: Callable[[Any], Coroutine[Any, Any, Any]],
        read: Callable[[Any], Any],
    ) -> Any:
        """`inner` takes the changed request, or None. `read` makes a result of what the callback returns."""
        loop, chain = asyncio.get_running_loop(), cause.get()
        calls: list[concurrent.futures.Future[Any]] = []
        is_over = False

        async def go_on(request: Any) -> Any:
            if is_over:
                raise RuntimeError("The turn is over.")
            cause.set(chain)
            return await inner(request)

        def next_call(request: Any = None) -> Any:
            calls.append(call := asyncio.run_coroutine_threadsafe(go_on(request), loop))
            return asyncio.wrap_future(call) if asyncio._get_running_loop() else call.result()

        try:
            return read(await self.ask(scope, given | {"next_call": next_call}))
        except Exception as error:
            if not (calls and calls[-1].done() and calls[-1].exception() is error):
                self.failed(error)
            return read(await (asyncio.wrap_future(calls[-1]) if calls else inner(None)))
        finally:
            is_over = True
            for call in calls:
                call.cancel()

    def around_tool(self, tool: Tool) -> Tool:
        async def run(arguments: Arguments, context: ToolContext) -> str:
            async def inner(changed: Arguments | None) -> str:
                # Guards and approval have judged these very arguments.
                if changed is not None and changed != arguments:
                    raise ValueError("tool_execution cannot change the arguments. Use tool_request.")
                return await tool.run(arguments, context)

            given = {
                "tool_name": tool.schema.name,
                "args": msgspec.json.decode(msgspec.json.encode(arguments)),
                "session_id": context.session_id,
                "task_id": context.session_id,
                "tool_call_id": context.call_id,
            }
            return str(await self.around(scope_of(context), given, inner, as_text))

        return tool if self.is_the_cause else msgspec.structs.replace(tool, run=run)


class _WrappedModel:
    def __init__(self, layer: _Layer, model: Model) -> None:
        self._layer = layer
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        layer, model = self._layer, self._model
        if layer.is_the_cause:
            return await model.complete(request, progress)
        given = {
            "request": write_request(model.name, request),
            "model": model.name,
            "provider": model.provider,
        }
        if layer.kind == "llm_request":
            try:
                async with asyncio.timeout(DEFAULT_TIMEOUT):
                    returned = await layer.ask(_ANYONE, given)
                request = read_request(returned["request"]) if returned else request
            except Exception as error:
                layer.failed(error)
            return await model.complete(request, progress)
        replies: list[Reply] = []

        async def inner(changed: dict[str, Any] | None) -> Any:
            # No text is shown early, since the middleware may replace it.
            quiet = progress and msgspec.structs.replace(progress, on_text=None)
            replies.append(await model.complete(read_request(changed) if changed else request, quiet))
            return write_response(replies[-1])

        reply: Reply = await layer.around(_ANYONE, given, inner, partial(read_response, model=model.name))
        if not replies:
            return reply
        # Reasoning and cache counts have no place in what the middleware is shown.
        message = msgspec.structs.replace(reply.message, extras=replies[-1].message.extras)
        return msgspec.structs.replace(replies[-1], message=message)
