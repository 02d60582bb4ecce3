"""Getting one stored message's parts accepted by its platform.

A *part* is one message on the platform, and a long text has several. Each part is marked as sent on disk
before the next one leaves, so a crash can repeat only the part that was in flight. An outage is waited out
for as long as it takes. Only a part that cannot work is given up.

Each platform has a limited number of *slots*. A chat holds one during an attempt, and not while it waits
for the next. First attempts and retries have separate slots, so chats that keep failing delay no others.
"""

import asyncio
import contextlib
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
from hermes_gateway.system.health import wait_for_success

log = structlog.get_logger("hermes.outbox")

#: A part is given up once it has failed this often while the platform was accepting other messages.
MAX_OWN_FAILURES = 12
#: The slots of each platform, for first attempts and again for retries. They bound connections and memory.
CHATS_AT_ONCE = 128
#: A failed attempt keeps its slot for this much of its wait, which bounds the requests of an outage.
HOLD_SECONDS = 1.0
_BUTTONS = "buttons"
T = TypeVar("T")


class ShownButtons(msgspec.Struct, frozen=True):
    """A sent message whose buttons are to be removed once its question is answered."""

    to: Address
    message_id: str
    #: The message without its buttons.
    part: Part


class _Failures(msgspec.Struct):
    """How one request has failed so far."""

    #: The platform's successes, in receiving and sending together, when the request was first made.
    successes_at_start: int
    count: int = 0
    #: The platform's successful sends at the time of the last failure.
    sends_at_last: int = 0
    #: How often it got no answer although the platform was up, so that it may have arrived.
    unanswered: int = 0
    #: How often it failed although other sends had succeeded since its last failure.
    own_failures: int = 0
    was_unanswered: bool = False
    #: A retry has waited for the platform to show that it is up.
    awaited_success: bool = False


class Progress(msgspec.Struct):
    """What the attempts to send one message know, besides what is on disk."""

    #: The preview that is still to be edited into the message, or deleted.
    preview: outbox.Preview | None = None
    failures: _Failures | None = None
    #: The platform's id for the last part that it accepted.
    message_id: str = ""


class RetryLater(Exception):
    """The attempt is to be made again after `seconds`, and then only once `until` has returned."""

    def __init__(self, seconds: float, until: Callable[[], Awaitable[None]] | None = None) -> None:
        self.seconds, self.until = seconds, until


class Delivery:
    """Makes the requests that send a message, and decides after a failure whether and when to retry."""

    def __init__(self, settings: LiveSettings, database: Database, activity: ChatActivity) -> None:
        self._settings = settings
        self._database = database
        self._activity = activity
        #: The requests that have left and have had no answer yet.
        self._in_flight = 0
        self._is_closing = False
        self._closed = asyncio.Event()
        #: By platform, and by whether the attempt is a retry.
        self._slots = defaultdict[tuple[str, bool], asyncio.Semaphore](
            lambda: asyncio.Semaphore(CHATS_AT_ONCE)
        )

    async def close(self, timeout: float) -> None:
        """Make no more requests, and wait for those in flight, so that the next start repeats none."""
        self._is_closing = True
        if self._in_flight:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), timeout)

    async def retry(self, platform: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call `attempt` in one of the platform's slots, again and again while it raises `RetryLater`."""
        is_retry = False
        while True:
            async with self._slots[platform, is_retry]:
                try:
                    return await attempt()
                except RetryLater as later:
                    wait, until, is_retry = later.seconds, later.until, True
                await asyncio.sleep(min(wait, HOLD_SECONDS))
            await asyncio.sleep(max(wait - HOLD_SECONDS, 0))
            if until:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(until(), 20 * self._settings.now.gateway.max_retry_delay)

    async def locate(self, adapter: BasePlatformAdapter, to: Address) -> Address:
        """Return the address with the channel that holds its thread, so that the channel's hooks apply.

        Raises `RetryLater` if the platform cannot be asked at the moment.
        """
        try:
            return await adapter.locate(to)
        except Refused:
            return to
        except PlatformError as error:
            reason = self._settings.shown(str(error))
            if not adapter.sending.failing_since:
                log.warning(f"A message waits, since its chat cannot be looked up: {reason}", chat=str(to))
            adapter.sending.failed(reason)
            raise RetryLater(min(2, self._settings.now.gateway.max_retry_delay)) from None

    async def send(
        self,
        adapter: BasePlatformAdapter,
        item: outbox.Item,
        progress: Progress,
        must_pause: Callable[[], bool],
    ) -> bool:
        """Send the parts that are not sent yet. Raises `Refused` or `RetryLater`.

        Returns True once all are sent, and the caller then removes the item. Returns False as soon as
        `must_pause`, which is asked before each part, says so.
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
            message_id = "" if item.sent else await self._replace_preview(adapter, progress, part)
            if not message_id:
                key, reply_to = f"{item.id:x}-{item.sent}", item.body.reply_to if quotes else ""
                deliver = partial(adapter._deliver, to, part, key=key, reply_to=reply_to)
                message_id = await self._request(
                    adapter, to, progress, deliver, adapter.capabilities.idempotent
                )
            self._activity.part_sent(to, part)
            if part.buttons and item.body.question and adapter.capabilities.edit_interval:
                shown = ShownButtons(to, message_id, msgspec.structs.replace(part, buttons=()))
                await self._database.commit(state.put(_BUTTONS, f"{item.body.question}:{item.id}", shown))
            item.sent, progress.message_id = item.sent + 1, message_id
            if item.sent < len(parts):
                await self._database.commit(outbox.set_sent(item))
        if not parts:
            await self._replace_preview(adapter, progress, None)
        return True

    def shown_buttons(self, question: str) -> dict[str, ShownButtons]:
        """Return the sent messages that have buttons for this question, or with "", for any question."""
        rows = state.get_all(self._database.reader, _BUTTONS, question)
        return {key: msgspec.convert(row, ShownButtons) for key, row in rows.items()}

    async def remove_buttons(self, adapter: BasePlatformAdapter, question: str) -> None:
        for key, shown in self.shown_buttons(question).items():
            edit = partial(adapter._edit, shown.to, shown.message_id, shown.part)
            try:
                await self.retry(adapter.name, partial(self._request, adapter, shown.to, Progress(), edit))
            except Refused as error:
                log.info(f"Buttons stay, though they do nothing now: {error}", chat=str(shown.to))
            await self._database.commit(state.put(_BUTTONS, key, None))

    async def _replace_preview(
        self, adapter: BasePlatformAdapter, progress: Progress, part: Part | None
    ) -> str:
        """Edit the message's preview into this part, and return the preview's id.

        If that cannot be done, the preview is deleted and an empty string is returned. It is safe to
        repeat either after a crash.
        """
        if (preview := progress.preview) is None:
            return ""
        wait = preview.not_before - time.time()
        if 0 < wait <= preview.asked_wait:
            raise RetryLater(wait)
        if not preview.key:
            return ""
        to, message_id = preview.to, preview.message_id
        try:
            if not message_id:
                find = partial(
                    adapter._start_preview, to, adapter.render("…")[0], key=preview.key, reply_to=""
                )
                message_id = await self._request(adapter, to, progress, find)
                progress.preview = preview = msgspec.structs.replace(preview, message_id=message_id)
            if part and not (part.upload or preview.is_buried):
                try:
                    await self._request(adapter, to, progress, partial(adapter._edit, to, message_id, part))
                    # It is a part of the answer now, and stays even if the other parts are dropped.
                    progress.preview = None
                    return message_id
                except Refused as error:
                    log.info(f"The answer is sent anew, since its preview cannot be edited: {error}")
                    progress.preview = msgspec.structs.replace(preview, is_buried=True)
            await self._request(adapter, to, progress, partial(adapter._delete, to, message_id))
        except Refused as error:
            log.warning(f"A preview could not be removed: {error}", chat=str(to))
        progress.preview = None
        return ""

    async def _request(
        self,
        adapter: BasePlatformAdapter,
        to: Address,
        progress: Progress,
        request: Callable[[], Awaitable[T]],
        is_idempotent: bool = True,
    ) -> T:
        """Make one request and return its answer. Raises `Refused` or `RetryLater` if it fails."""
        if self._is_closing:
            # The task is about to be cancelled, and the message stays on disk for the next start.
            await asyncio.Future()
        failures, progress.failures = progress.failures or _Failures(_successes_of(adapter)), None
        self._in_flight += 1
        try:
            answer = await request()
        except Refused:
            raise
        except Throttled as error:
            log.info("The platform asks for a pause", chat=str(to), seconds=error.seconds)
            progress.failures = failures
            raise RetryLater(error.seconds) from None
        except Exception as error:
            wait, until = self._count_failure(adapter, to, failures, error, is_idempotent)
            progress.failures = failures
            raise RetryLater(wait, until) from None
        finally:
            self._in_flight -= 1
            if self._is_closing and not self._in_flight:
                self._closed.set()
        adapter.sending.succeeded()
        return answer

    def _count_failure(
        self,
        adapter: BasePlatformAdapter,
        to: Address,
        failures: _Failures,
        error: Exception,
        is_idempotent: bool,
    ) -> tuple[float, Callable[[], Awaitable[None]] | None]:
        """Record a failure, and return the arguments of `RetryLater`. Raises `Refused` to give up."""
        failures.count += 1
        if failures.count > 1 and adapter.sending.successes > failures.sends_at_last:
            failures.own_failures += 1
        failures.sends_at_last, awaits_success = adapter.sending.successes, False
        is_bug = not isinstance(error, PlatformError)
        reason = self._settings.shown(repr(error) if is_bug else str(error))
        adapter.sending.failed(reason)
        if isinstance(error, OutcomeUnknown) and not is_idempotent:
            # In a silent outage every pooled connection swallows one send, and none arrives. So an
            # unanswered send counts only if the platform is known to be up.
            is_platform_up = _successes_of(adapter) > failures.successes_at_start or failures.awaited_success
            failures.unanswered += is_platform_up
            awaits_success, failures.was_unanswered = failures.was_unanswered and not is_platform_up, True
            failures.awaited_success |= awaits_success
            if failures.unanswered > 1:
                raise Refused(f"sent repeatedly with no answer, so it may have arrived: {reason}") from None
            log.warning("A send got no answer and is repeated, so it may arrive twice", chat=str(to))
        if failures.own_failures >= MAX_OWN_FAILURES or (is_bug and failures.count >= 3):
            raise Refused(f"it failed {failures.count} times: {reason}") from error
        # It is logged at 1, 2, 4, 8, ... failures.
        if failures.count.bit_count() == 1:
            trace = error if is_bug else None
            log.warning(f"A send failed: {reason}", chat=str(to), failures=failures.count, exc_info=trace)
        wait = backoff(failures.count, 0.2, self._settings.now.gateway.max_retry_delay)
        if not awaits_success:
            return wait, None
        after = failures.successes_at_start
        return wait, partial(wait_for_success, adapter.receiving, adapter.sending, after=after)


def _successes_of(adapter: BasePlatformAdapter) -> int:
    return adapter.receiving.successes + adapter.sending.successes
