"""Live replies: showing an answer while it is written.

A *preview* is a message that is edited as the answer grows. Where a platform has *drafts*, which vanish by
themselves, those are used instead. Both are a courtesy, sent in single attempts and within the platform's
rate. The answer itself always goes through the outbox, which edits the preview into it or deletes the
preview. A preview is recorded in the database before it shows text, so that it is found after a crash.
"""

import asyncio
import contextlib
import time
from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from hermes_gateway.agent.turn import may_become_silent
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.outbound.media_markers import without_markers
from hermes_gateway.chat.outbound.open_preview import OpenPreview
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.overflow import MAX_CHARACTERS
from hermes_gateway.chat.outbound.quoting import excerpt
from hermes_gateway.chat.sessions.presence import Presence
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, Part, SessionKey
from hermes_gateway.hooks.events import TransformLlmOutput
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import OutcomeUnknown, PlatformError, Refused, Throttled
from hermes_gateway.store.outbox import Preview
from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.chat")

#: An answer that is whole sooner than this after its first word needs no preview.
FIRST_PREVIEW_DELAY = 0.3
#: The seconds between any two previews on one platform. It leaves most of a bot's overall rate to answers.
PLATFORM_INTERVAL = 0.1
#: A draft vanishes after 30 s, so it is sent again before that.
DRAFT_REFRESH_SECONDS = 20
MAX_FAILURES = 3
#: How long the answer waits for a preview's request, which could otherwise overwrite it.
LAST_REQUEST_TIMEOUT = 5


class LiveReplies:
    """What all live replies share, above all the pace at which previews may be sent."""

    def __init__(self, settings: LiveSettings, hooks: HookRegistry, inbox: Inbox, outbox: Outbox) -> None:
        self.settings = settings
        self.inbox = inbox
        self.outbox = outbox
        self._hooks = hooks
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


class LiveReply(Presence):
    """Follows one turn, and keeps its preview up to date with the text so far and the running tool."""

    def __init__(
        self,
        shared: LiveReplies,
        adapter: BasePlatformAdapter,
        item_id: int,
        message: Inbound,
        key: SessionKey,
    ) -> None:
        self.to = message.source.address
        super().__init__(shared.outbox, adapter, self.to)
        self._shared, self._adapter, self._item_id = shared, adapter, item_id
        self._preview = OpenPreview(key, shared.inbox.previews.get(item_id) or Preview(self.to))
        can, is_direct = adapter.capabilities, message.source.chat_type == "dm"
        self._interval = can.edit_interval if is_direct else can.group_edit_interval
        self._drafts = can.drafts and is_direct and not self._preview.recorded.key
        rules = shared.settings.now.platforms.get(adapter.name)
        self._reply_to = "" if rules and rules.reply_to_mode == "off" else message.message_id
        self._pieces: list[str] = []
        #: How many more characters are followed. Past them the preview stands still.
        self._room = MAX_CHARACTERS
        self._tool = ""
        self._shown: Part | None = None
        self._failures = 0
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._request: asyncio.Task[None] | None = None
        self.on_text = self._add_text
        shared.outbox.track_preview(self._preview)

    def on_restart(self) -> None:
        self._pieces, self._room = [], MAX_CHARACTERS

    def on_tool(self, name: str, arguments: dict[str, Any]) -> None:
        subject = next((value for value in arguments.values() if isinstance(value, str)), "")
        words = f"{name} {excerpt(self._shared.settings.shown(subject))}".strip()
        self._tool = f"⚙ `{words}`"
        self._wake()

    async def settle(self) -> None:
        """Stop updating the preview, and leave it with the inbox, which hands it to the answer."""
        if self._task:
            self._task.cancel()
        if self._request and not self._request.done():
            _, unfinished = await asyncio.wait([self._request], timeout=LAST_REQUEST_TIMEOUT)
            if unfinished:
                self._preview.is_buried = True
        recorded = self._preview.recorded
        if recorded.key or recorded.not_before:
            self._shared.inbox.previews[self._item_id] = replace(recorded, is_buried=self._preview.is_buried)

    def close(self) -> None:
        super().close()
        self._shared.outbox.untrack_preview(self._preview)
        for task in filter(None, (self._task, self._request)):
            task.cancel()

    def _add_text(self, piece: str) -> None:
        if self._room <= 0:
            return
        self._pieces.append(piece[: self._room])
        self._room -= len(piece)
        self._tool = ""
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._task = self._task or start_task(self._follow())

    async def _follow(self) -> None:
        await asyncio.sleep(FIRST_PREVIEW_DELAY)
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
        text, tool = "".join(self._pieces), self._tool
        try:
            render = partial(self._render, text, tool)
            part = await self._shared.outbox.rendering.run(self._adapter, text + tool, render)
            if part and (self._drafts or part != self._shown):
                await self._show(part)
                self._shown, self._failures = part, 0
                self.stop_typing()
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

    def _render(self, text: str, tool: str) -> Part | None:
        """Return the last part of the answer so far, which is where the writing goes on."""
        settings = self._shared.settings
        text = without_markers(settings.shown(settings.secrets.without_unfinished(text)))
        markdown = "\n\n".join(filter(None, ("" if may_become_silent(text) else text, tool)))
        return next(reversed(self._adapter.render(markdown)), None) if markdown else None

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
            first = part if adapter.capabilities.idempotent else adapter.render("…")[0]
            message_id = await adapter._start_preview(to, first, key=key, reply_to=self._reply_to)
            await self._record(replace(self._preview.recorded, key=key, message_id=message_id))
            if first is part:
                return
        await adapter._edit(to, self._preview.recorded.message_id, part)

    async def _record(self, preview: Preview) -> None:
        self._preview.recorded = preview
        await self._shared.inbox.record_preview(self._item_id, preview)
