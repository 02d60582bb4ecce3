"""Call an object that a plugin provides, such as a memory provider: off the loop, within a deadline."""

import asyncio
import contextlib
import copy
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.runtime.thread_pool import PluginThreadPool
from hermes_gateway.extensions.signatures import accepted_by, as_text
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.base import Arguments, Tool, ToolContext

log = structlog.get_logger("hermes.hooks")

MAX_COPIES = 256
#: The limit on any call. Callers for which a turn waits set a shorter one of their own.
CALL_TIMEOUT = 120.0

Step = Callable[[Any], Awaitable[object]]


def read_schema(name: str, schema: dict[str, Any], description: str) -> ToolSchema:
    """Read a plugin's tool schema. Raises ValueError for one that would make every model call fail."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"{name!r} cannot be a tool's name. Use up to 64 letters, digits, _ and -.")
    schema = msgspec.json.decode(outside_json.encode(schema))
    schema = schema.get("function", schema)
    bare = schema if schema.get("type") == "object" else {}
    parameters = schema.get("parameters") or schema.get("input_schema") or bare
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise ValueError(f'The parameters of {name} must be a JSON Schema with "type": "object".')
    text = as_text(schema.get("description") or description)
    return ToolSchema(name, text, {"type": "object", "properties": {}} | parameters)


def scope_of(context: ToolContext) -> Scope:
    return context.scope or Scope(context.source, context.session_key, context.session_id)


class HostedObject:
    """A plugin's object, with the threads on which its methods and those of its copies are called."""

    def __init__(self, extension: Extension, original: Any, causes: CauseTracker) -> None:
        self._causes = causes
        self.extension = extension
        self.original = original
        self._pool = PluginThreadPool(extension.name)

    async def run(self, function: Callable[[], Any], scope: Scope | None = None, what: str = "set-up") -> Any:
        """Run `function` as the plugin's work for `scope`. `what` names it in the chain of causes."""
        with self._causes.serving(self.extension, what, scope or Scope()):
            async with asyncio.timeout(CALL_TIMEOUT):
                return await self._pool.run(function)

    async def call(
        self, target: Any, method: str, scope: Scope | None, /, *values: Any, **offered: Any
    ) -> Any:
        """Call a method with those of `offered` that it takes. Returns None if `target` lacks it."""

        def invoke() -> Any:
            function = getattr(target, method, None)
            return function and function(*values, **accepted_by(function)(offered))

        return outside_json.fix_surrogates_deep(await self.run(invoke, scope, method))

    async def tools(
        self, target: Any, toolset: str, handle: Callable[[str, Arguments, ToolContext], Awaitable[Any]]
    ) -> list[Tool]:
        """Return a tool for each schema that `target` declares. Calls to them go to `handle`."""

        def tool(schema: dict[str, Any]) -> Tool:
            name = schema.get("function", schema)["name"]

            async def run(arguments: Arguments, context: ToolContext) -> str:
                return as_text(await handle(name, copy.deepcopy(arguments), context))

            return Tool(read_schema(name, schema, ""), toolset, run, is_foreign=True)

        return [tool(schema) for schema in await self.call(target, "get_tool_schemas", None) or ()]

    def close(self) -> None:
        self._pool.close()


class SessionCopies:
    """Keeps a copy of a plugin's object for each session, and retires the least recently used ones."""

    def __init__(self, hosted: HostedObject) -> None:
        self._hosted = hosted
        self._live: OrderedDict[str, asyncio.Task[Any]] = OrderedDict()
        self._running: set[asyncio.Task[Any]] = set()

    async def get(self, key: str, begin: Step) -> Any:
        """Return a session's copy. A new one is first given to `begin`, once however many wait for it."""

        async def make() -> Any:
            made = await self._hosted.run(self.copy)
            await begin(made)
            return made

        task = self._live.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._live[key] = self._spawn(make())
        self._live.move_to_end(key)
        if len(self._live) > MAX_COPIES:
            self.retire(next(iter(self._live)))
        return await asyncio.shield(task)

    def then(self, key: str, step: Step) -> None:
        """Run `step` in the background on the session's copy, if it has one. The next `get` waits for it."""

        async def run(earlier: asyncio.Task[Any]) -> Any:
            made = await earlier
            try:
                await step(made)
            except Exception as error:
                # Nobody is waiting for the result, and the copy can still be used.
                log.error(
                    "[hooks] A call to a plugin failed", hook=self._hosted.extension.name, exc_info=error
                )
            return made

        if task := self._live.get(key):
            self._live[key] = self._spawn(run(task))

    def retire(self, key: str, last_step: Step | None = None) -> None:
        """Forget a session's copy, and shut it down in the background after `last_step`."""
        if last_step:
            self.then(key, last_step)
        self.then(key, lambda made: self._hosted.call(made, "shutdown", None))
        self._live.pop(key, None)

    async def close(self) -> None:
        for key in list(self._live):
            self.retire(key)
        if self._running:
            await asyncio.wait(self._running, timeout=1)
        self._hosted.close()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        def ended(task: asyncio.Task[Any]) -> None:
            self._running.discard(task)
            # Whoever needs the copy hears of a failure from `get`.
            _ = task.cancelled() or task.exception()

        self._running.add(task := start_task(work))
        task.add_done_callback(ended)
        return task

    def copy(self) -> Any:
        """Make a copy. This runs the plugin's code, so it must be called through `HostedObject.run`."""
        original = self._hosted.original
        # A lock or a connection cannot be copied.
        with contextlib.suppress(TypeError, copy.Error):
            return copy.deepcopy(original)
        return type(original)()
