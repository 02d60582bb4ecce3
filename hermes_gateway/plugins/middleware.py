"""`ctx.register_middleware`: changing a tool's or model's request, or wrapping the call itself.

Middleware that fails is logged and skipped. Its failure never makes the wrapped call run a second time.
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
from hermes_gateway.plugins.tools import report_named_files
from hermes_gateway.tools.base import Arguments, Tool, ToolContext

log = structlog.get_logger("hermes.hooks")

#: A model call does not say whose turn it serves, so its middleware gets the fewest rights.
_UNKNOWN_CALLER = Scope(role=STRANGER)


def register(plugin: Plugin, kind: str, callback: Callable[..., Any], location: str) -> None:
    """Put the callback where its kind belongs: on `pre_tool_call`, around tools, or around the model."""
    middleware = _Middleware(plugin, kind, callback)
    if kind == "tool_request":
        call = callbacks.with_keywords(callback, "pre_tool_call")
        plugin.subscribe(
            "pre_tool_call",
            lambda *event: callbacks.then(call(*event), _as_modification),
            callback,
            {},
            location,
        )
    elif kind == "tool_execution":
        plugin.provide("tool_wrappers", middleware.around_tool, kind)
    elif kind in ("llm_request", "llm_execution"):
        plugin.provide("model_wrappers", partial(_WrappedModel, middleware), kind)
    else:
        plugin.report(
            f'{location}: there is no middleware called "{kind}". '
            "Use tool_request, tool_execution, llm_request or llm_execution."
        )


def _as_modification(returned: object) -> object:
    if isinstance(returned, dict) and returned:
        return {"action": "modify", "args": returned.get("args")}
    return None


def _as_changed(request: Request, changed: dict[str, Any]) -> Request:
    """Return the request that middleware has written, with the parts of the original that it is not shown."""
    return msgspec.structs.replace(
        read_request(changed),
        skipped_models=request.skipped_models,
        unlisted_tools=request.unlisted_tools,
        reasoning=request.reasoning,
    )


class _Middleware:
    """One registered callback, and the ways to call it."""

    def __init__(self, plugin: Plugin, kind: str, callback: Callable[..., Any]) -> None:
        self.kind = kind
        self._plugin = plugin
        self._callback = callback
        self._accepted = accepted_by(callback)

    @property
    def is_own_call(self) -> bool:
        """Whether this middleware caused the current call, which then does not pass through it again."""
        return any(
            link.extension is self._plugin.extension and link.event == self.kind for link in cause.get()
        )

    async def call_plugin(self, scope: Scope, given: dict[str, Any]) -> Any:
        return await self._plugin.run_for(scope, self.kind, partial(self._callback, **self._accepted(given)))

    def log_failure(self, error: Exception) -> None:
        name = self._plugin.extension.name
        log.error(f"[hooks] Error in handler for '{self.kind}': {error!r}", hook=name, exc_info=error)

    async def around(
        self,
        scope: Scope,
        given: dict[str, Any],
        inner: Callable[[Any], Coroutine[Any, Any, Any]],
        read: Callable[[Any], Any],
    ) -> Any:
        """Call the plugin with `given` and a `next_call` that runs `inner`.

        `inner` takes the changed request, or None for the original. `read` turns what the plugin returns
        into the result.
        """
        loop, chain = asyncio.get_running_loop(), cause.get()
        calls: list[concurrent.futures.Future[Any]] = []
        is_over = False

        async def run_inner(request: Any) -> Any:
            if is_over:
                raise RuntimeError("The turn is over.")
            cause.set(chain)
            return await inner(request)

        def next_call(request: Any = None) -> Any:
            calls.append(call := asyncio.run_coroutine_threadsafe(run_inner(request), loop))
            return asyncio.wrap_future(call) if asyncio._get_running_loop() else call.result()

        try:
            return read(await self.call_plugin(scope, given | {"next_call": next_call}))
        except Exception as error:
            # A failure of the wrapped call itself is not the middleware's fault.
            if not (calls and calls[-1].done() and calls[-1].exception() is error):
                self.log_failure(error)
            return read(await (asyncio.wrap_future(calls[-1]) if calls else inner(None)))
        finally:
            is_over = True
            for call in calls:
                call.cancel()

    def around_tool(self, tool: Tool) -> Tool:
        """Return the tool with this middleware around each of its runs."""

        async def run(arguments: Arguments, context: ToolContext) -> str:
            has_tool_run = False

            async def inner(changed: Arguments | None) -> str:
                nonlocal has_tool_run
                # Guards and approval have judged these very arguments.
                if changed is not None and changed != arguments:
                    raise ValueError("tool_execution cannot change the arguments. Use tool_request.")
                has_tool_run = True
                return await tool.run(arguments, context)

            given = {
                "tool_name": tool.schema.name,
                "args": msgspec.json.decode(msgspec.json.encode(arguments)),
                "session_id": context.session_id,
                "task_id": context.session_id,
                "tool_call_id": context.call_id,
            }
            text = str(await self.around(scope_of(context), given, inner, as_text))
            if not has_tool_run:
                report_named_files(tool.schema.name, arguments, text, context)
            return text

        return tool if self.is_own_call else msgspec.structs.replace(tool, run=run)


class _WrappedModel:
    """A model client whose requests pass through `llm_request` or `llm_execution` middleware."""

    def __init__(self, middleware: _Middleware, model: Model) -> None:
        self._middleware = middleware
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        middleware, model = self._middleware, self._model
        if middleware.is_own_call:
            return await model.complete(request, progress)
        given = {
            "request": write_request(model.name, request),
            "model": model.name,
            "provider": model.provider,
        }
        if middleware.kind == "llm_request":
            try:
                async with asyncio.timeout(DEFAULT_TIMEOUT):
                    returned = await middleware.call_plugin(_UNKNOWN_CALLER, given)
                request = _as_changed(request, returned["request"]) if returned else request
            except Exception as error:
                middleware.log_failure(error)
            return await model.complete(request, progress)
        replies: list[Reply] = []

        async def inner(changed: dict[str, Any] | None) -> Any:
            # No text is shown early, since the middleware may replace it.
            quiet = progress and msgspec.structs.replace(progress, on_text=None)
            replies.append(await model.complete(_as_changed(request, changed) if changed else request, quiet))
            return write_response(replies[-1])

        reply: Reply = await middleware.around(
            _UNKNOWN_CALLER, given, inner, partial(read_response, model=model.name)
        )
        if not replies:
            return reply
        # Reasoning and cache counts are not part of what the middleware is shown.
        message = msgspec.structs.replace(reply.message, extras=replies[-1].message.extras)
        return msgspec.structs.replace(replies[-1], message=message)
