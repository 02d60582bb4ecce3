"""Taking each turn's checkpoints once, on a thread, and telling the person where that cannot be done."""

import asyncio
import contextvars
import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import structlog
from msgspec import Struct, field

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import Person, RootTurn, ToolContext
from hermes_gateway.tools.checkpoints import coverage, pruning
from hermes_gateway.tools.checkpoints.batch import Batch
from hermes_gateway.tools.checkpoints.folder_store import Author, Checkpoint
from hermes_gateway.tools.checkpoints.rollback import Rollbacks
from hermes_gateway.tools.checkpoints.scanning import Interrupted, TooLarge
from hermes_gateway.tools.checkpoints.wording import cause, shown

log = structlog.get_logger("hermes.checkpoints")

T = TypeVar("T")

#: A folder that was too large is not looked at again for this long, unless the settings change.
_RETRY_SECONDS = 300
#: Each table in memory forgets its oldest entry beyond this many.
_REMEMBERED = 1024
_SWITCHED_OFF = "checkpoints are switched off"
_NO_ROOM = "it does not fit into `checkpoints.max_total_size_mb` beside the other folders"


class _Queued(Struct):
    batch: Batch
    settings: Settings
    #: Its result is why the batch failed, or an empty string.
    done: asyncio.Future[str]


class _RunningTurn(Struct):
    person: Person
    session_id: str
    scans: dict[str, _Queued] = field(default_factory=dict)
    outlasts_turn: bool = False


class CheckpointKeeper:
    """Implements `Checkpoints`. One scan of a folder serves all the turns that wait for it."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        # A scan of 100,000 files takes some 70 MB, and the interpreter would run only one at a time anyway.
        self._threads = ThreadPoolExecutor(1, "checkpoints")
        self._stopping = threading.Event()
        self._tasks = TaskSet()
        self._turns: dict[int, _RunningTurn] = {}
        #: By folder, the batch that has not begun yet. A folder with a worker and no such batch has None.
        self._next: dict[str, _Queued | None] = {}
        self._pending: set[asyncio.Future[str]] = set()
        self._has_pruned = False
        self._verify_after = 0.0
        #: By folder, until when it is given up, under which settings, and why.
        self._given_up: dict[str, tuple[float, object, str]] = {}
        self._told: dict[tuple[str, str], None] = {}
        #: By session and folder, the left-out paths that the session's own turns have made.
        self._made: dict[tuple[str, str], set[bytes]] = {}

    async def before_change(self, folders: Sequence[str], context: ToolContext, outlasts_turn: bool) -> None:
        root = _root_turn(context)
        if (turn := self._turns.get(root.id)) is None:
            turn = _remember(self._turns, root.id, _RunningTurn(context.person, root.session_id))
        turn.outlasts_turn |= outlasts_turn
        source, conversation = context.source, context.session_key.conversation
        author = Author(source.platform, source.user_id, conversation.text, root.session_id, root.first_seq)
        for folder in folders:
            if folder not in turn.scans:
                turn.scans[folder] = queued = self._queue(folder, context.settings)
                record = Checkpoint(root.id, os.fsencode(folder), 0, author=author)
                queued.batch.starting.append(record)
        for folder in folders:
            # Other calls and turns wait for the same scan, so cancelling this one must not end it.
            if failure := await asyncio.shield(turn.scans[folder].done):
                await self._tell(turn, _uncovered(folder, failure))
            elif turn.scans[folder].batch.has_large_history:
                await self._tell(
                    turn,
                    f"Checkpoints cover the files in {shown(folder)}, but not its Git history, which is too "
                    "large. To cover it, raise `checkpoints.max_total_size_mb`.",
                )

    def turn_ended(self, turn_id: int) -> None:
        if turn := self._turns.pop(turn_id, None):
            for folder, taken in turn.scans.items():
                self._queue(folder, taken.settings).batch.ending[turn_id] = turn.outlasts_turn
            # Where only `hermes chat` is used, there is no housekeeping to do it.
            if not self._has_pruned:
                self._has_pruned = True
                self._tasks.start(self.prune(only_if_expired=True), context=contextvars.Context())

    def _queue(self, folder: str, settings: Settings) -> _Queued:
        if folder not in self._next:
            self._tasks.start(self._work_on(folder), context=contextvars.Context())
        if (queued := self._next.get(folder)) is None:
            done = asyncio.get_running_loop().create_future()
            queued = self._next[folder] = _Queued(Batch(folder), settings, done)
            self._pending.add(done)
            done.add_done_callback(self._pending.discard)
        queued.settings = settings
        return queued

    async def _work_on(self, folder: str) -> None:
        while queued := self._next[folder]:
            self._next[folder] = None
            queued.done.set_result(await self._run(queued.batch, queued.settings))
        del self._next[folder]

    async def _run(self, batch: Batch, settings: Settings) -> str:
        """Return why the folder has no checkpoint, or an empty string."""
        if failure := self._why_given_up(batch.folder, settings):
            batch.starting.clear()
        try:
            await self._in_thread(partial(batch.run, settings, self._stopping))
        except Interrupted:
            return "the gateway is stopping"
        except Exception as error:
            # The turn goes on without a checkpoint, and its person is told.
            failure = cause(error)
            is_bug = not isinstance(error, OSError | TooLarge)
            log.warning(_uncovered(batch.folder, failure), exc_info=is_bug)
            if isinstance(error, TooLarge) and batch.starting:
                self._give_up(batch.folder, settings, failure)
        for session_id, removed, made in batch.left_out:
            key = session_id, batch.folder
            if own := coverage.still_own(self._made.pop(key, set()), removed, made):
                _remember(self._made, key, set(itertools.islice(own, _REMEMBERED)))
        for record in batch.evicted:
            if turn := self._turns.get(record.id):
                self._give_up(record.folder, settings, _NO_ROOM)
                self._tasks.start(self._tell(turn, _uncovered(record.folder, _NO_ROOM)))
        return failure

    def _give_up(self, folder: str, settings: Settings, why: str) -> None:
        _remember(self._given_up, folder, (time.monotonic() + _RETRY_SECONDS, settings.checkpoints, why))

    def _why_given_up(self, folder: str, settings: Settings) -> str:
        until, limits, why = self._given_up.get(folder, (0, None, ""))
        return why if time.monotonic() < until and limits == settings.checkpoints else ""

    async def _tell(self, turn: _RunningTurn, text: str) -> None:
        if (turn.session_id, text) not in self._told:
            _remember(self._told, (turn.session_id, text), None)
            await turn.person.tell(text)

    async def not_covered(self, folder: str, context: ToolContext, paths: Sequence[str]) -> str:
        root, settings = _root_turn(context), context.settings
        failure = self._why_given_up(folder, settings) if settings.checkpoints.enabled else _SWITCHED_OFF
        if (turn := self._turns.get(root.id)) and folder in turn.scans:
            failure = failure or await asyncio.shield(turn.scans[folder].done)
        if not failure:
            made = self._made.get((root.session_id, folder), set())
            try:
                words = await self._in_thread(
                    partial(coverage.left_out, folder, paths, root.id, made, settings, self._stopping)
                )
                return f"/rollback could not bring back {words}." if words else ""
            except (OSError, TooLarge, Interrupted) as error:
                failure = cause(error)
        is_harmless = paths and not any(coverage.could_matter(each, folder) for each in paths)
        return "" if is_harmless else _uncovered(folder, failure)

    async def with_rollbacks(self, work: Callable[[Rollbacks], T]) -> T:
        """Do blocking work on the checkpoints, once those of the turns that have ended are in order."""
        if self._pending:
            await asyncio.wait(self._pending)
        return await self._in_thread(partial(work, Rollbacks(self._settings.now, self._stopping)))

    async def prune(self, only_if_expired: bool = False) -> None:
        try:
            if not only_if_expired and time.time() > self._verify_after:
                self._verify_after = time.time() + 86_400
                await self._in_thread(partial(pruning.verify, self._settings.now))
            await self._in_thread(partial(pruning.prune, self._settings.now, only_if_expired))
        except OSError as error:
            log.warning(f"Old checkpoints were not deleted, because {cause(error)}. It is tried every hour.")

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def close(self) -> None:
        """Give scans a moment to finish, and then make them stop. Their turns then count as cut short."""
        await self._tasks.wait(3)
        self._stopping.set()
        await self._tasks.close()
        self._threads.shutdown(wait=False, cancel_futures=True)


def _root_turn(context: ToolContext) -> RootTurn:
    return context.root_turn or RootTurn(context.turn_id, context.session_id)


def _uncovered(folder: str, failure: str) -> str:
    return f"{shown(folder)} has no checkpoint, because {failure}. /rollback cannot undo changes there."


def _remember(table: dict[Any, T], key: object, value: T) -> T:
    table[key] = value
    if len(table) > _REMEMBERED:
        del table[next(iter(table))]
    return value
