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
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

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
from hermes_gateway.system.tasks import TaskSet

log = structlog.get_logger("hermes.agent")

PASSAGE_CHARS = 700
PASSAGES_PER_MESSAGE = 30
CANDIDATES = 48
#: After a timeout, turns skip retrieval for this many seconds, so that they do not each wait for it.
COOLDOWN_SECONDS = 15.0


@dataclass
class _Index:
    """The signs of one session's vectors by passage id, and the task that embeds its new passages."""

    model: str
    signs: dict[int, int] | None = None
    #: Passages have been added since `filling` began.
    is_behind: bool = True
    has_failed: bool = False
    filling: asyncio.Task[None] | None = None


class Retrieval(SlidingWindow):
    """A sliding window that stores what it drops as passages, and recalls those nearest to each message."""

    def __init__(
        self, settings: LiveSettings, database: Database, embeddings: Embeddings, faults: Faults
    ) -> None:
        super().__init__(settings)
        self._database = database
        self._embeddings = embeddings
        self._faults = faults
        self._cooldown_until = 0.0
        self._tasks = TaskSet()
        # This also has a local model downloaded and loaded before a turn needs it.
        self._tasks.start(self._warm_up(), context=contextvars.Context())

    def note_dropped(self, turn: Turn, before: Sequence[Message], after: Sequence[Message]) -> None:
        kept = set(map(id, after))
        dropped = [each for each in before if id(each) not in kept and each.role != "tool" and each.content]
        turn.uow.stage(recall.add_passages(turn.session.id, list(_passages(dropped))))
        if index := turn.session.attached.get("retrieval"):
            index.is_behind = True

    async def recall(self, turn: Turn) -> str:
        if time.monotonic() < self._cooldown_until or not turn.text.strip():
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
            self._report_failure(error)
            return ""
        lines = (f"{it.role}: {it.text}" + (f"\nassistant: {it.reply}" if it.reply else "") for it in found)
        text = "\n\n".join(lines).replace("</earlier-conversation>", "")
        return f"<earlier-conversation>\n{text}\n</earlier-conversation>" if text else ""

    async def close(self) -> None:
        self._tasks.cancel()
        self._faults.clear("context:retrieval")

    async def _search(self, turn: Turn) -> list[Passage]:
        settings, embedder, session = self._settings.now.context, self._embeddings.current(), turn.session
        index = session.attached.get("retrieval")
        if index is None or index.model != embedder.name or (index.filling and index.filling.cancelled()):
            index = session.attached["retrieval"] = _Index(embedder.name)
        deadline = time.monotonic() + settings.timeout
        async with asyncio.timeout(settings.timeout):
            query = _unit((await embedder.embed([turn.text[: 2 * PASSAGE_CHARS]]))[0])
        self._faults.clear("context:retrieval")
        if index.filling is None or (index.filling.done() and (index.has_failed or index.is_behind)):
            index.is_behind = index.has_failed = False
            index.filling = self._tasks.start(
                self._fill_in_background(session.id, index), context=contextvars.Context()
            )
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
        """Embed and store every passage of the session that has no vector from the current model."""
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
        try:
            await self._embeddings.current().embed(["hello"])
        except Exception as error:
            self._report_failure(error)

    async def _fill_in_background(self, session_id: str, index: _Index) -> None:
        try:
            await self._fill(session_id, index)
        except Exception as error:
            # The session's next turn tries again.
            index.has_failed = True
            self._report_failure(error)

    def _report_failure(self, error: BaseException) -> None:
        is_slow = isinstance(error, TimeoutError)
        self._cooldown_until = time.monotonic() + COOLDOWN_SECONDS if is_slow else 0.0
        cause = "Embedding took longer than context.timeout." if is_slow else str(error) or repr(error)
        log.error("Earlier turns cannot be retrieved", error=type(error).__name__)
        text = self._settings.shown(f"Earlier turns are kept, but cannot be retrieved for now. {cause[:500]}")
        self._faults.report("context:retrieval", text)


def _passages(messages: Sequence[Message]) -> Iterator[Passage]:
    for at, message in enumerate(messages):
        text, answer = message.content or "", messages[at + 1 : at + 2]
        is_answered = message.role == "user" and answer and answer[0].role == "assistant"
        reply = (answer[0].content or "")[: PASSAGE_CHARS // 2] if is_answered else ""
        # They overlap, so that a sentence is whole in at least one.
        for start in range(0, max(len(text) - 100, 1), PASSAGE_CHARS - 100)[:PASSAGES_PER_MESSAGE]:
            yield Passage(message.role, text[start : start + PASSAGE_CHARS], reply)


def _unit(vector: Sequence[float]) -> list[float]:
    length = math.hypot(*vector) or 1.0
    return [value / length for value in vector]


def _signs(vector: Sequence[float]) -> int:
    """Pack the signs of the vector's components into the bits of one number."""
    return int("".join(["1" if value > 0 else "0" for value in vector]), 2)
