"""Previews: messages that are edited while a turn runs, for a live reply or to show its tools.

Where a platform has *drafts*, which vanish by themselves, a live reply uses those instead. Both are a
courtesy, sent in single attempts and within the platform's rate. A preview is recorded in the database
before it shows text, so that it is found after a crash.
"""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import structlog
from msgspec.structs import replace

from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.outbound.open_preview import OpenPreview
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.tool_lines import Detail, ToolLines
from hermes_gateway.chat.sessions.presence import Presence
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, Part, SessionKey, Source
from hermes_gateway.hooks.events import TransformLlmOutput
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import OutcomeUnknown, PlatformError, Refused, Throttled
from hermes_gateway.store.outbox import Preview
from hermes_gateway.system.tasks import TaskSet, start_task

log = structlog.get_logger("hermes.chat")

#: The seconds between any two previews on one platform. It leaves most of a bot's overall rate to answers.
PLATFORM_INTERVAL = 0.1
#: A draft vanishes after 30 s, so it is sent again before that.
DRAFT_REFRESH_SECONDS = 20
MAX_FAILURES = 3


def edit_interval(adapter: BasePlatformAdapter, source: Source) -> float:
    """Return the seconds between edits in the sender's chat, or zero if messages cannot be edited there."""
    can = adapter.capabilities
    return can.edit_interval if source.chat_type == "dm" else can.group_edit_interval


class Previews:
    """What all previews share, above all the pace at which they may be sent."""

    def __init__(self, settings: LiveSettings, hooks: HookRegistry, inbox: Inbox, outbox: Outbox) -> None:
        self.settings = settings
        self.inbox = inbox
        self.outbox = outbox
        self._hooks = hooks
        #: Each cleans up after a request that outlasted its turn, within a time limit.
        self.late_requests = TaskSet()
        #: When the next preview may leave: by platform, and by platform and chat.
        self._free_at: dict[tuple[str, ...], float] = {}

    def are_allowed(self, platform: str) -> bool:
        """Return False if a hook may change the answer, since a preview would show the unchanged text."""
        return self.outbox.rendering.leaves_text_alone(platform) and not self._hooks.can_change(
            TransformLlmOutput
        )

    async def take_slot(self, to: Address, interval: float) -> None:
        """Wait until the chat may get a preview, and keep its next one `interval` seconds away."""
        keys = (to.platform,), (to.platform, to.chat_id)
        while True:
            await self.outbox.wait_until_idle(to)
            now = time.monotonic()
            wait = max(self._free_at.get(key, 0) for key in keys) - now
            if wait <= 0:
                break
            # Another chat may take the platform's slot meanwhile, so both are checked again.
            await asyncio.sleep(max(wait, 0.05))
        self._free_at = {key: at for key, at in self._free_at.items() if at > now}
        self._free_at |= {keys[0]: now + PLATFORM_INTERVAL, keys[1]: now + interval}

    def pause(self, to: Address, seconds: float) -> None:
        """Send no preview to this chat for as long as the platform has asked."""
        key = to.platform, to.chat_id
        self._free_at[key] = max(self._free_at.get(key, 0), time.monotonic() + seconds)


class Previewer(Presence, ABC):
    """Follows one turn, and keeps its preview up to date with what `_render` returns."""

    def __init__(
        self,
        shared: Previews,
        adapter: BasePlatformAdapter,
        item_id: int,
        message: Inbound,
        key: SessionKey,
        detail: Detail | None,
    ) -> None:
        """`detail` is how much is shown of tool calls. With None they are not shown."""
        self.to = message.source.address
        super().__init__(shared.outbox, adapter, self.to)
        self._shared, self._adapter, self._item_id = shared, adapter, item_id
        self._preview = OpenPreview(key, shared.inbox.previews.get(item_id) or Preview(self.to))
        self._source = message.source
        self._message_id = message.message_id
        self._detail = detail
        self._tools: ToolLines | None = None
        self._drafts = False
        self._waits_for_person = False
        self._is_over = False
        self._shown: Part | None = None
        self._failures = 0
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._request: asyncio.Task[None] | None = None

    def on_tool(self, name: str, arguments: dict[str, Any]) -> None:
        super().on_tool(name, arguments)
        if self._detail:
            self._tools = self._tools or ToolLines(self._shared.settings, self._detail)
            self._tools.start(name, arguments)
            self._wake()

    def on_tool_end(self, name: str, arguments: dict[str, Any]) -> None:
        if self._tools:
            self._tools.end(arguments)
            self._wake()

    @contextlib.contextmanager
    def while_person_decides(self) -> Iterator[None]:
        self._waits_for_person = True
        self._changed.set()
        try:
            with super().while_person_decides():
                yield
        finally:
            self._waits_for_person = False
            # The question and its answer stand below the preview, even if a restart came in between.
            self._preview.is_buried |= bool(self._preview.recorded.key)
            if self._tools:
                self._wake()

    def close(self) -> None:
        super().close()
        self._stop_following()
        if self._request:
            self._request.cancel()

    @property
    @abstractmethod
    def _first_delay(self) -> float:
        """The seconds between the first thing to show and the first preview."""

    @abstractmethod
    async def _render(self) -> Part | None:
        """Return what the preview is to show now."""

    @property
    def _interval(self) -> float:
        return edit_interval(self._adapter, self._source)

    def _tool_text(self) -> str:
        return self._tools.markdown(self._waits_for_person) if self._tools else ""

    def _stop_following(self) -> None:
        # A background command can still ask a question, which must not bring the preview back.
        self._is_over = True
        if self._task:
            self._task.cancel()

    def _hand_to_inbox(self) -> None:
        """Leave the preview with the inbox, which hands it to the answer."""
        recorded = self._preview.recorded
        if recorded.key or recorded.not_before:
            self._shared.inbox.previews[self._item_id] = self._as_recorded(recorded)

    def _as_recorded(self, preview: Preview) -> Preview:
        return replace(preview, is_buried=self._preview.is_buried)

    def _wake(self) -> None:
        self._changed.set()
        if not (self._task or self._is_over):
            self._task = start_task(self._follow())

    async def _follow(self) -> None:
        await asyncio.sleep(self._first_delay)
        while self._failures < MAX_FAILURES:
            await self._shared.take_slot(self.to, self._interval)
            self._changed.clear()
            self._request = start_task(self._update())
            await asyncio.shield(self._request)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), DRAFT_REFRESH_SECONDS if self._drafts else None)
        log.info("Gave up a preview. The answer comes whole", chat=str(self.to))

    async def _update(self) -> None:
        # This is asked each time, since a hook can be loaded at any moment.
        if not self._shared.are_allowed(self.to.platform):
            return
        if self._waits_for_person and not self._preview.recorded.key:
            return  # The question stays the last thing in the chat.
        try:
            part = await self._render()
            if part and not self._is_over and (self._drafts or part != self._shown):
                await self._show(part)
                self._shown, self._failures = part, 0
            return
        except Throttled as error:
            self._shared.pause(self.to, error.seconds)
            self._preview.recorded = replace(
                self._preview.recorded, not_before=time.time() + error.seconds, asked_wait=error.seconds
            )
        except Exception as error:
            # Any error is caught, since the answer does not depend on its preview.
            is_known = isinstance(error, PlatformError)
            log.info("A preview failed", error=type(error).__name__, exc_info=None if is_known else error)
            is_refused, is_unknown = isinstance(error, Refused), isinstance(error, OutcomeUnknown)
            if is_refused and self._drafts:
                self._drafts = False
            elif is_refused or (is_unknown and not (self._drafts or self._preview.recorded.key)):
                self._failures = MAX_FAILURES
            else:
                self._failures += 1
                # An edit that got no answer may still land, and must not land on the answer.
                self._preview.is_buried |= is_unknown
        self._changed.set()

    async def _show(self, part: Part) -> None:
        adapter, to, key = self._adapter, self.to, f"{self._item_id:x}-live"
        if self._drafts:
            await adapter._draft(to, self._item_id % (1 << 30) + 1, part)
            return
        if not self._preview.recorded.message_id:
            # An idempotent platform can find the message again by its key after a crash. On any other,
            # the preview holds no text until its id is recorded.
            if adapter.capabilities.idempotent:
                await self._record(replace(self._preview.recorded, key=key))
                first = part
            else:
                first = replace(adapter.render("…")[0], is_quiet=part.is_quiet)
            rules = self._shared.settings.now.platforms.get(adapter.name)
            reply_to = "" if rules and rules.reply_to_mode == "off" else self._message_id
            message_id = await adapter._start_preview(to, first, key=key, reply_to=reply_to)
            await self._record(replace(self._preview.recorded, key=key, message_id=message_id))
            if first is part or self._is_over:
                return
        await adapter._edit(to, self._preview.recorded.message_id, part)

    async def _record(self, preview: Preview) -> None:
        self._preview.recorded = preview
        await self._shared.inbox.record_preview(self._item_id, self._as_recorded(preview))
