"""Getting one stored message's parts accepted by its platform.

Each part is marked on disk before the next is sent, so a crash can repeat only the one that was on
the wire. An outage is waited out for as long as it takes; only a part that cannot work is given up.

A chat holds one of its platform's places during an attempt, and not while it waits for the next. First
attempts and repeats have places of their own, so chats that keep failing are in nobody's way.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import msgspec
import structlog

from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Part
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import OutcomeUnknown, PlatformError, Refused, Throttled
from hermes_gateway.store import outbox, state
from hermes_gateway.store.database import Database
from hermes_gateway.system.backoff import backoff

log = structlog.get_logger("hermes.outbox")

#: Failures of one part, while the platform takes other messages, before the part is held to blame.
POISON_AFTER = 12
#: On each platform, for first attempts and again for repeats. It bounds connections and memory.
CHATS_AT_ONCE = 128
#: A failed attempt keeps its place for this much of its wait, which bounds the requests of an outage.
HOLD_SECONDS = 1.0
_BUTTONS = "buttons"
T = TypeVar("T")


class ShownButtons(msgspec.Struct, frozen=True):
    to: Address
    message_id: str
    #: The message without them.
    part: Part


class _Failures(msgspec.Struct):
    """Of one request."""

    #: The platform's successes in both directions when the request began.
    life_at_start: int
    count: int = 0
    #: Its successful sends at the last failure.
    sends_at_last: int = 0
    unknown: int = 0
    blame: int = 0
    is_doubted: bool = False
    awaited_life: bool = False


class Progress(msgspec.Struct):
    """What one message's attempts know, besides what is on disk."""

    #: As far as it is still to be dealt with.
    preview: outbox.Preview | None = None
    failures: _Failures | None = None
    #: The platform's id for the last part that it accepted.
    message_id: str = ""


class Later(Exception):
    """The attempt is to be made again after this wait, and once `until` holds."""

    def __init__(self, seconds: float, until: Callable[[], bool] | None = None) -> None:
        self.seconds, self.until = seconds, until


class Delivery:
    def __init__(self, settings: LiveSettings, database: Database, activity: ChatActivity) -> None:
        self._activity = activity
        self._settings = settings
        self._database = database
        #: Sends that have left and are not yet marked. Stopping waits for these, so that none repeats.
        self.on_the_wire = 0
        self.closing = False
        self._places = defaultdict[tuple[str, bool], asyncio.Semaphore](
            lambda: asyncio.Semaphore(CHATS_AT_ONCE)
        )

    async def insist(self, platform: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Until it no longer raises `Later`."""
        is_repeat = False
        while True:
            async with self._places[platform, is_repeat]:
                try:
                    return await attempt()
                except Later as later:
                    wait, until, is_repeat = later.seconds, later.until, True
                await asyncio.sleep(min(wait, HOLD_SECONDS))
            await asyncio.sleep(max(wait - HOLD_SECONDS, 0))
            deadline = time.monotonic() + 20 * self._settings.now.gateway.max_retry_delay
            while until and not until() and time.monotonic() < deadline:
                await asyncio.sleep(0.2)

    async def locate(self, adapter: BasePlatformAdapter, to: Address) -> Address:
        """So that a channel's hooks also see what is sent to one of its threads. Raises `Later`."""
        try:
            return await adapter.locate(to)
        except Refused:
            return to
        except PlatformError as error:
            reason = self._settings.shown(str(error))
            if not adapter.sending.failing_since:
                log.warning(f"A message waits, since its chat cannot be looked up: {reason}", chat=str(to))
            adapter.sending.failed(reason)
            raise Later(min(2, self._settings.now.gateway.max_retry_delay)) from None

    async def send(
        self,
        adapter: BasePlatformAdapter,
        item: outbox.Item,
        progress: Progress,
        must_pause: Callable[[], bool],
    ) -> bool:
        """True once all parts are sent, and the caller then removes the item. Raises `Refused` or `Later`.

        `must_pause` is asked before each part.
        """
        parts = item.parts or ()
        rules = self._settings.now.platforms.get(adapter.name)
        quoting = rules.reply_to_mode if rules else "first"
        to = item.body.to
        while item.sent < len(parts):
            if must_pause():
                return False
            part = parts[item.sent]
            quotes = quoting == "all" or (quoting == "first" and not item.sent)
            message_id = "" if item.sent else await self._replace(adapter, progress, part)
            if not message_id:
                key, reply_to = f"{item.id:x}-{item.sent}", item.body.reply_to * quotes
                deliver = partial(adapter._deliver, to, part, key=key, reply_to=reply_to)
                message_id = await self._try(adapter, to, progress, deliver, adapter.capabilities.idempotent)
            self._activity.part_sent(to, part)
            if part.buttons and item.body.question and adapter.capabilities.edit_interval:
                shown = ShownButtons(to, message_id, msgspec.structs.replace(part, buttons=()))
                await self._database.commit(state.put(_BUTTONS, f"{item.body.question}:{item.id}", shown))
            item.sent, progress.message_id = item.sent + 1, message_id
            if item.sent < len(parts):
                await self._database.commit(outbox.set_sent(item))
        if not parts:
            await self._replace(adapter, progress, None)
        return True

    def shown_buttons(self, question: str) -> dict[str, ShownButtons]:
        rows = state.get_all(self._database.reader, _BUTTONS, question)
        return {key: msgspec.convert(row, ShownButtons) for key, row in rows.items()}

    async def remove_buttons(self, adapter: BasePlatformAdapter, question: str) -> None:
        for key, shown in self.shown_buttons(question).items():
            edit = partial(adapter._edit, shown.to, shown.message_id, shown.part)
            try:
                await self.insist(adapter.name, partial(self._try, adapter, shown.to, Progress(), edit))
            except Refused as error:
                log.info(f"Buttons stay, though they do nothing now: {error}", chat=str(shown.to))
            await self._database.commit(state.put(_BUTTONS, key, None))

    async def _replace(self, adapter: BasePlatformAdapter, progress: Progress, part: Part | None) -> str:
        """Edit the preview into this part and return its id, or else delete it. Safe to repeat."""
        if (preview := progress.preview) and 0 < (
            wait := preview.not_before - time.time()
        ) <= preview.asked_wait:
            raise Later(wait)
        if not (preview and preview.key):
            return ""
        to, message_id = preview.to, preview.message_id
        try:
            if not message_id:
                find = partial(
                    adapter._start_preview, to, adapter.render("…")[0], key=preview.key, reply_to=""
                )
                message_id = await self._try(adapter, to, progress, find)
                progress.preview = preview = msgspec.structs.replace(preview, message_id=message_id)
            if part and not (part.upload or preview.is_buried):
                try:
                    await self._try(adapter, to, progress, partial(adapter._edit, to, message_id, part))
                    # It is a part of the answer now, and stays even if the other parts are dropped.
                    progress.preview = None
                    return message_id
                except Refused as error:
                    log.info(f"The answer is sent anew, since its preview cannot be edited: {error}")
                    progress.preview = msgspec.structs.replace(preview, is_buried=True)
            await self._try(adapter, to, progress, partial(adapter._delete, to, message_id))
        except Refused as error:
            log.warning(f"A preview could not be removed: {error}", chat=str(to))
        progress.preview = None
        return ""

    async def _try(
        self,
        adapter: BasePlatformAdapter,
        to: Address,
        progress: Progress,
        request: Callable[[], Awaitable[T]],
        is_idempotent: bool = True,
    ) -> T:
        if self.closing:
            await asyncio.Future()
        failures, progress.failures = progress.failures or _Failures(_signs_of_life(adapter)), None
        self.on_the_wire += 1
        try:
            answer = await request()
        except Refused:
            raise
        except Throttled as error:
            log.info("The platform asks for a pause", chat=str(to), seconds=error.seconds)
            progress.failures = failures
            raise Later(error.seconds) from None
        except Exception as error:
            wait, until = self._judge(adapter, to, failures, error, is_idempotent)
            progress.failures = failures
            raise Later(wait, until) from None
        finally:
            self.on_the_wire -= 1
        adapter.sending.succeeded()
        return answer

    def _judge(
        self,
        adapter: BasePlatformAdapter,
        to: Address,
        failures: _Failures,
        error: Exception,
        is_idempotent: bool,
    ) -> tuple[float, Callable[[], bool] | None]:
        """What to wait for before the request is made again. Raises `Refused` if it is not to be."""

        def has_lived() -> bool:
            return _signs_of_life(adapter) > failures.life_at_start

        failures.count += 1
        if failures.count > 1 and adapter.sending.successes > failures.sends_at_last:
            failures.blame += 1
        failures.sends_at_last, awaits_life = adapter.sending.successes, False
        is_bug = not isinstance(error, PlatformError)
        reason = self._settings.shown(repr(error) if is_bug else str(error))
        adapter.sending.failed(reason)
        if isinstance(error, OutcomeUnknown) and not is_idempotent:
            # In a silent outage every pooled connection swallows one send, and none arrives.
            is_alive = has_lived() or failures.awaited_life
            failures.unknown += is_alive
            awaits_life, failures.is_doubted = failures.is_doubted and not is_alive, True
            failures.awaited_life |= awaits_life
            if failures.unknown > 1:
                raise Refused(f"sent repeatedly with no answer, so it may have arrived: {reason}") from None
            log.warning("A send got no answer and is repeated, so it may arrive twice", chat=str(to))
        if failures.blame >= POISON_AFTER or (is_bug and failures.count >= 3):
            raise Refused(f"it failed {failures.count} times: {reason}") from error
        # Logged at 1, 2, 4, 8, ... failures.
        if failures.count.bit_count() == 1:
            trace = error if is_bug else None
            log.warning(f"A send failed: {reason}", chat=str(to), failures=failures.count, exc_info=trace)
        wait = backoff(failures.count, 0.2, self._settings.now.gateway.max_retry_delay)
        return wait, has_lived if awaits_life else None


def _signs_of_life(adapter: BasePlatformAdapter) -> int:
    return adapter.receiving.successes + adapter.sending.successes
