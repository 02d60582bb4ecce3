"""Making each history fit its model: by the chosen engine, and by the sliding window when that fails."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from hermes_gateway.agent.context.engine import TRIM_TO, Engine, Fitting
from hermes_gateway.agent.context.open_todos import with_open_todos
from hermes_gateway.agent.context.sliding import SlidingWindow
from hermes_gateway.agent.session import size_of
from hermes_gateway.agent.tool_services import StoredSessionState
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.events import SessionCompress
from hermes_gateway.models.base import Message
from hermes_gateway.store.database import Database
from hermes_gateway.system.health import Faults
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.builtin import todo

log = structlog.get_logger("hermes.agent")

_ALIASES = {
    **dict.fromkeys(("summary", "summary_compression"), "compressor"),
    **dict.fromkeys(("sliding", "sliding_window"), "window"),
    **dict.fromkeys(("vector", "vector_retrieval"), "retrieval"),
}


class ContextEngines:
    """Holds the engine that `context.engine` names, and runs it on the history of each turn."""

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        faults: Faults,
        extensions: ExtensionManager,
        compressor: Engine,
        build_retrieval: Callable[[], Engine],
        find_plugin_engine: Callable[[str], Awaitable[Engine | None]],
    ) -> None:
        self._settings = settings
        self._database = database
        self._faults = faults
        self._extensions = extensions
        self._default = compressor
        self._build_retrieval = build_retrieval
        self._find_plugin_engine = find_plugin_engine
        self._engine = compressor
        self._built_from: object = ("compressor", [], settings.now.embeddings)
        self._choosing: asyncio.Task[None] | None = None

    def configure(self) -> None:
        """Switch engines in the background if the settings or the plugins ask for another."""
        now, entries = self._settings.now, self._extensions.entries.values()
        name = now.context.engine.strip()
        plugins = [it.slot.extension for it in entries if "context_engines" in it.slot.extension.provides]
        wanted = (name, plugins, now.embeddings)
        if wanted != self._built_from:
            self._built_from = wanted
            self._choosing = start_task(self._choose(name, self._choosing))

    async def prepare(self, turn: Turn) -> None:
        """Wait for a switch of engines that is under way."""
        if self._choosing:
            await asyncio.wait([self._choosing], timeout=self._settings.now.context.timeout)

    async def fit(self, fitting: Fitting) -> bool:
        """Shorten the history if that is due before a call to the model.

        Returns False if the engine failed, so that the sliding window stood in.
        """
        engine, turn, has_worked = self._engine, fitting.turn, True
        try:
            if await engine.is_due(fitting):
                await self._compact(engine, fitting)
        except Exception as error:
            self._report_failure(error)
            has_worked = False
            threshold = fitting.share(self._settings.now.compression.threshold)
            if turn.session.size > threshold:
                # The question itself is not cut while the model has room for it.
                question = next(each for each in reversed(turn.session.messages) if each.role == "user")
                await self._slide(engine, fitting, int(threshold * TRIM_TO) + size_of(question))
        if turn.session.size > fitting.room:
            await self._slide(engine, fitting, int(fitting.room * TRIM_TO))
        if not turn.model_calls and (recalled := await engine.recall(turn)):
            turn.notes = (recalled, *turn.notes)
        return has_worked

    async def recover(self, fitting: Fitting, window_only: bool) -> bool:
        """Shorten a history that the server has found too long, and return whether it is shorter."""
        engine, session = self._engine, fitting.turn.session
        before = session.size
        if not window_only:
            await self.fit(fitting)
        return session.size < before or await self._slide(
            engine, fitting, min(int(fitting.room * TRIM_TO), session.size // 2)
        )

    async def compress(self, fitting: Fitting) -> str:
        """Compress the history for /compress, and return the reply. On failure nothing is dropped."""
        session = fitting.turn.session
        count, size = len(session.messages), session.size
        try:
            if not await self._compact(self._engine, fitting):
                return "There is nothing to compress yet."
        except Exception as error:
            return f"Nothing was changed: {self._report_failure(error)}"
        return (
            f"Compressed {count} messages to {len(session.messages)}, "
            f"from about {size // 4:,} tokens to {session.size // 4:,}."
        )

    async def close(self, timeout: float) -> None:
        if self._choosing:
            self._choosing.cancel()
        try:
            async with asyncio.timeout(timeout):
                await self._engine.close()
        except TimeoutError:
            log.warning("Gave up waiting for the context engine to end")

    async def _compact(self, engine: Engine, fitting: Fitting) -> bool:
        async with asyncio.timeout(self._settings.now.compression.timeout):
            messages = await engine.compact(fitting)
        self._faults.clear("context")
        return await self._replace_history(engine, fitting, messages)

    async def _slide(self, engine: Engine, fitting: Fitting, budget: int) -> bool:
        messages = engine.fall_back(fitting, fitting.turn.session.messages, budget)
        return await self._replace_history(engine, fitting, messages)

    async def _replace_history(self, engine: Engine, fitting: Fitting, messages: list[Message]) -> bool:
        """Show the model `messages` from here on if they are smaller, and return whether they are."""
        turn = fitting.turn
        session, before = turn.session, turn.session.size
        if messages is session.messages or sum(map(size_of, messages)) >= before:
            return False
        engine.note_dropped(turn, session.messages, messages)
        todos = todo.stored_items(StoredSessionState(session.id, self._database))
        session.show_instead(turn.uow, with_open_todos(session.messages, messages, todos, fitting.room // 8))
        session.compressions += 1
        log.info("Made the history fit the model", session=session.id, before=before, after=session.size)
        await turn.uow.emit(
            SessionCompress(
                platform=turn.source.platform,
                session_id=session.id,
                old_session_id=session.id,
                compression_count=session.compressions,
            )
        )
        # A crash must not cost the summary a second time.
        turn.uow.commit()
        return True

    def _report_failure(self, error: Exception) -> str:
        """Log and report the engine's failure, and return a clause that describes it."""
        name = self._settings.now.context.engine
        slow = "it took too long. If it is only slow, raise compression.timeout or context.timeout"
        cause = slow if isinstance(error, TimeoutError) else (str(error) or repr(error))[:400].rstrip(".")
        text = self._settings.shown(f"the context engine {name} failed: {cause}.")
        # A server's own words may quote the conversation, so they stay out of the log.
        log.error("The context engine failed", engine=name, error=type(error).__name__)
        self._faults.report("context", f"Old turns are dropped by rule, because {text}")
        return text

    async def _choose(self, name: str, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        old, self._engine = self._engine, self._default
        await old.close()
        self._faults.clear("context")
        self._faults.clear("context:engine")
        try:
            self._engine = await self._build(name)
        except Exception as error:
            text = f"The context engine {name} is not used, and compressor stands in: {error}"
            log.warning(text)
            self._faults.report("context:engine", text)
        if self._choosing is asyncio.current_task():
            self._choosing = None

    async def _build(self, name: str) -> Engine:
        if self._extensions.provided("context_engines") and (engine := await self._find_plugin_engine(name)):
            return engine
        plain = name.lower().replace("-", "_").replace(" ", "_")
        match _ALIASES.get(plain, plain):
            case "compressor":
                return self._default
            case "window":
                return SlidingWindow(self._settings)
            case "retrieval":
                return self._build_retrieval()
        raise LookupError(
            "there is none of that name. Set context.engine to compressor, window, retrieval, "
            "or the name of an enabled plugin's engine."
        )
