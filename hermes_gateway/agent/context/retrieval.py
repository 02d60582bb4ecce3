"""The engine that keeps the last turns, and brings back older passages that are like the new message.

Only the signs of each vector are in memory. They pick the candidates, and the whole vectors rank those.
"""

import asyncio
import contextvars
import heapq
import math
import operator
import time
from array import array
from collections.abc import Coroutine, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog

from hermes_gateway.agent.context.sliding import SlidingWindow
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import Message
from hermes_gateway.models.embeddings.client import BATCH, Embeddings
from hermes_gateway.store import recall
from hermes_gateway.store.database import Database
from hermes_gateway.store.recall import Passage
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.agent")

PASSAGE = 700
PASSAGES_PER_MESSAGE = 30
CANDIDATES = 48
#: Seconds for which turns go without after a failure, so that they do not each wait for the next.
REST = 15.0


@dataclass
class _Index:
    model: str
    signs: dict[int, int] | None = None
    #: Passages have been added since `filling` began.
    is_behind: bool = True
    filling: asyncio.Task[None] | None = None


class Retrieval(SlidingWindow):
    def __init__(
        self, settings: LiveSettings, database: Database, embeddings: Embeddings, faults: Faults
    ) -> None:
        super().__init__(settings)
        self._database = database
        self._embeddings = embeddings
        self._faults = faults
        self._rest_until = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        # This also has a local model downloaded and loaded before a turn needs it.
        self._spawn(self._warm_up())

    def note_dropped(self, turn: Turn, before: Sequence[Message], after: Sequence[Message]) -> None:
        kept = set(map(id, after))
        dropped = [each for each in before if id(each) not in kept and each.role != "tool" and each.content]
        turn.uow.stage(recall.add_passages(turn.session.id, list(_passages(dropped))))
        if index := turn.session.attached.get("retrieval"):
            index.is_behind = True

    async def recall(self, turn: Turn) -> str:
        if time.monotonic() < self._rest_until or not turn.text.strip():
            return ""
        index = turn.session.attached.get("retrieval")
        if turn.session.compressions and (index is None or index.is_behind):
            await turn.uow.commit()
        if not recall.has_passages(self._database.reader, turn.session.id):
            return ""
        try:
            found = await self._search(turn)
        except Exception as error:
            # The turn goes on with the window alone.
            self._failed(error)
            return ""
        lines = (f"{it.role}: {it.text}" + (f"\nassistant: {it.reply}" if it.reply else "") for it in found)
        text = "\n\n".join(lines).replace("</earlier-conversation>", "")
        return text and f"<earlier-conversation>\n{text}\n</earlier-conversation>"

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._faults.clear("context:retrieval")

    async def _search(self, turn: Turn) -> list[Passage]:
        settings, embedder, session = self._settings.now.context, self._embeddings.current(), turn.session
        index = session.attached.get("retrieval")
        if index is None or index.model != embedder.name or (index.filling and index.filling.cancelled()):
            index = session.attached["retrieval"] = _Index(embedder.name)
        deadline = time.monotonic() + settings.timeout
        async with asyncio.timeout(settings.timeout):
            query = _unit((await embedder.embed([turn.text[: 2 * PASSAGE]]))[0])
        self._faults.clear("context:retrieval")
        if index.filling is None or (index.filling.done() and (index.filling.exception() or index.is_behind)):
            index.is_behind = False
            index.filling = self._spawn(self._fill(session.id, index))
        if not index.filling.done():
            await asyncio.wait([index.filling], timeout=max(deadline - time.monotonic(), 0))
        signs, wanted = index.signs or {}, _signs(query)
        most = max(CANDIDATES, settings.recall_limit)
        near = heapq.nsmallest(most, signs, key=lambda id_: (signs[id_] ^ wanted).bit_count())
        best = heapq.nlargest(
            settings.recall_limit,
            recall.passages(self._database.reader, session.id, near),
            key=lambda row: sum(map(operator.mul, query, array("f", row[1]))),
        )
        return [passage for _, _, passage in sorted(best)]

    async def _fill(self, session_id: str, index: _Index) -> None:
        database, embedder = self._database, self._embeddings.current()
        if index.signs is None:
            index.signs = await database.scan(partial(recall.signs, session_id=session_id, model=index.model))
        while texts := recall.unembedded(database.reader, session_id, index.model, BATCH):
            vectors = dict(zip(texts, map(_unit, await embedder.embed(list(texts.values()))), strict=True))
            signs = {id_: _signs(vector) for id_, vector in vectors.items()}
            rows = [
                (id_, signs[id_].to_bytes(len(vector) // 8 + 1), array("f", vector).tobytes())
                for id_, vector in vectors.items()
            ]
            await database.commit(recall.set_vectors(session_id, index.model, rows))
            index.signs |= signs

    async def _warm_up(self) -> None:
        await self._embeddings.current().embed(["hello"])

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._failed(error)

        self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(ended)
        return task

    def _failed(self, error: BaseException) -> None:
        is_slow = isinstance(error, TimeoutError)
        self._rest_until = time.monotonic() + REST * is_slow
        cause = "Embedding took longer than context.timeout." if is_slow else str(error) or repr(error)
        log.error("Earlier turns cannot be retrieved", error=type(error).__name__)
        text = self._settings.shown(f"Earlier turns are kept, but cannot be retrieved for now. {cause[:500]}")
        self._faults.report("context:retrieval", text)


def _passages(messages: Sequence[Message]) -> Iterator[Passage]:
    for at, message in enumerate(messages):
        text, answer = message.content or "", messages[at + 1 : at + 2]
        is_answered = message.role == "user" and answer and answer[0].role == "assistant"
        reply = (answer[0].content or "")[: PASSAGE // 2] if is_answered else ""
        # They overlap, so that a sentence is whole in at least one.
        for start in range(0, max(len(text) - 100, 1), PASSAGE - 100)[:PASSAGES_PER_MESSAGE]:
            yield Passage(message.role, text[start : start + PASSAGE], reply)


def _unit(vector: Sequence[float]) -> list[float]:
    length = math.hypot(*vector) or 1.0
    return [value / length for value in vector]


def _signs(vector: Sequence[float]) -> int:
    return int("".join(["1" if value > 0 else "0" for value in vector]), 2)
