"""Making each history fit its model: by the chosen engine, and by the sliding window when that fails."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

import structlog

from hermes_gateway.agent.context.compressor import Compressor
from hermes_gateway.agent.context.engine import TRIM_TO, AskMemory, Engine, Fitting
from hermes_gateway.agent.session import size_of
from hermes_gateway.hooks.events import SessionCompress

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core
    from hermes_gateway.models.base import Message

__all__ = ["Contexts", "Fitting"]

log = structlog.get_logger("hermes.agent")

_ALIASES = {
    **dict.fromkeys(("summary", "summary_compression"), "compressor"),
    **dict.fromkeys(("sliding", "sliding_window"), "window"),
    **dict.fromkeys(("vector", "vector_retrieval"), "retrieval"),
}


class ContextEngines:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.before_compression: AskMemory | None = None
        self._default: Engine = Compressor(core.settings, core.models, self._ask_memory)
        self._engine: Engine = self._default
        self._built_from: object = ("compressor", [], core.settings.now.embeddings)
        self._choosing: asyncio.Task[None] | None = None

    def configure(self) -> None:
        """Once the plugins are loaded, and again whenever they or the settings change."""
        now, entries = self._core.settings.now, self._core.extensions.entries.values()
        name = now.context.engine.strip()
        plugins = [it.slot.extension for it in entries if "context_engines" in it.slot.extension.provides]
        wanted = (name, plugins, now.embeddings)
        if wanted != self._built_from:
            self._built_from = wanted
            self._choosing = asyncio.create_task(self._choose(name, self._choosing))

    async def prepare(self, turn: Turn) -> None:
        if self._choosing:
            await asyncio.wait([self._choosing], timeout=self._core.settings.now.context.timeout)

    async def fit(self, fitting: Fitting) -> bool:
        """Before each call to the model. Returns False if the engine failed, and the window stood in."""
        engine, turn, has_worked = self._engine, fitting.turn, True
        try:
            if await engine.is_due(fitting):
                await self._compact(engine, fitting)
        except Exception as error:
            self._failed(error)
            has_worked = False
            threshold = fitting.share(self._core.settings.now.compression.threshold)
            if turn.session.size > threshold:
                # The question itself is not cut while the model has room for it.
                question = next(each for each in reversed(turn.session.messages) if each.role == "user")
                await self._slide(engine, fitting, int(threshold * TRIM_TO) + size_of(question))
        if turn.session.size > fitting.room:
            await self._slide(engine, fitting, int(fitting.room * TRIM_TO))
        if not turn.model_calls and (recalled := await engine.recall(turn)):
            turn.notes = (recalled, *turn.notes)
        return has_worked

    async def recover(self, fitting: Fitting, by_rule: bool) -> bool:
        """The server found the request too long. Returns whether it is shorter now."""
        engine, session = self._engine, fitting.turn.session
        before = session.size
        if not by_rule:
            await self.fit(fitting)
        return session.size < before or await self._slide(
            engine, fitting, min(int(fitting.room * TRIM_TO), session.size // 2)
        )

    async def compress(self, fitting: Fitting) -> str:
        """What /compress does. Returns the reply. Nothing is dropped by rule, since nothing has to be."""
        session = fitting.turn.session
        count, size = len(session.messages), session.size
        try:
            if not await self._compact(self._engine, fitting):
                return "There is nothing to compress yet."
        except Exception as error:
            return f"Nothing was changed: {self._failed(error)}"
        return (
            f"Compressed {count} messages to {len(session.messages)}, "
            f"from about {size // 4:,} tokens to {session.size // 4:,}."
        )

    async def close(self, patience: float) -> None:
        if self._choosing:
            self._choosing.cancel()
        try:
            async with asyncio.timeout(patience):
                await self._engine.close()
        except TimeoutError:
            log.warning("Gave up waiting for the context engine to end")

    async def _compact(self, engine: Engine, fitting: Fitting) -> bool:
        async with asyncio.timeout(self._core.settings.now.compression.timeout):
            messages = await engine.compact(fitting)
        self._core.faults.clear("context")
        return await self._show(engine, fitting.turn, messages)

    async def _slide(self, engine: Engine, fitting: Fitting, budget: int) -> bool:
        turn = fitting.turn
        return await self._show(engine, turn, engine.fall_back(fitting, turn.session.messages, budget))

    async def _show(self, engine: Engine, turn: Turn, messages: list[Message]) -> bool:
        session, before = turn.session, turn.session.size
        if messages is session.messages or sum(map(size_of, messages)) >= before:
            return False
        engine.note_dropped(turn, session.messages, messages)
        session.show_instead(turn.uow, messages)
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

    def _failed(self, error: Exception) -> str:
        name = self._core.settings.now.context.engine
        slow = "it took too long. If it is only slow, raise compression.timeout or context.timeout"
        cause = slow if isinstance(error, TimeoutError) else (str(error) or repr(error))[:400].rstrip(".")
        text = self._core.settings.shown(f"the context engine {name} failed: {cause}.")
        # A server's own words may quote the conversation, so they stay out of the log.
        log.error("The context engine failed", engine=name, error=type(error).__name__)
        self._core.faults.report("context", f"Old turns are dropped by rule, because {text}")
        return text

    async def _ask_memory(self, turn: Turn, messages: Sequence[Message]) -> str:
        return await self.before_compression(turn, messages) if self.before_compression else ""

    async def _choose(self, name: str, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        core, old, self._engine = self._core, self._engine, self._default
        await old.close()
        core.faults.clear("context")
        core.faults.clear("context:engine")
        try:
            self._engine = await self._build(name)
        except Exception as error:
            text = f"The context engine {name} is not used, and compressor stands in: {error}"
            log.warning(text)
            core.faults.report("context:engine", text)
        if self._choosing is asyncio.current_task():
            self._choosing = None

    async def _build(self, name: str) -> Engine:
        core = self._core
        if core.extensions.provided("context_engines"):
            from hermes_gateway.agent.context.plugin import find_engine

            if engine := await find_engine(name, core, self._ask_memory):
                return engine
        plain = name.lower().replace("-", "_").replace(" ", "_")
        match _ALIASES.get(plain, plain):
            case "compressor":
                return self._default
            case "window":
                from hermes_gateway.agent.context.sliding import SlidingWindow

                return SlidingWindow(core.settings)
            case "retrieval":
                from hermes_gateway.agent.context.retrieval import Retrieval

                return Retrieval(core.settings, core.database, core.embeddings, core.faults)
        raise LookupError(
            "there is none of that name. Set context.engine to compressor, window, retrieval, "
            "or the name of an enabled plugin's engine."
        )
