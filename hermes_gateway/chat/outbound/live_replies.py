"""Live replies: showing an answer while it is written.

The answer itself always goes through the outbox, which edits the preview into it or deletes the preview.
"""

import asyncio
from functools import partial
from typing import Any

from hermes_gateway.agent.turn import may_become_silent
from hermes_gateway.chat.outbound.media_markers import without_markers
from hermes_gateway.chat.outbound.overflow import MAX_CHARACTERS
from hermes_gateway.chat.outbound.previews import Previewer, Previews
from hermes_gateway.chat.outbound.tool_lines import Detail
from hermes_gateway.envelope import Inbound, Part, SessionKey
from hermes_gateway.platforms.base import BasePlatformAdapter

#: An answer that is whole sooner than this after its first word needs no preview.
FIRST_PREVIEW_DELAY = 0.3
#: How long the answer waits for a preview's request, which could otherwise overwrite it.
LAST_REQUEST_TIMEOUT = 5


class LiveReply(Previewer):
    """Follows one turn, and keeps its preview up to date with the text so far or with its tools."""

    def __init__(
        self,
        shared: Previews,
        adapter: BasePlatformAdapter,
        item_id: int,
        message: Inbound,
        key: SessionKey,
        detail: Detail | None,
    ) -> None:
        super().__init__(shared, adapter, item_id, message, key, detail)
        is_direct = message.source.chat_type == "dm"
        self._drafts = adapter.capabilities.drafts and is_direct and not self._preview.recorded.key
        self._pieces: list[str] = []
        #: How many more characters are followed. Past them the preview stands still.
        self._room = MAX_CHARACTERS
        self._is_writing = False
        self.on_text = self._add_text
        shared.outbox.track_preview(self._preview)

    def on_restart(self) -> None:
        self._pieces, self._room = [], MAX_CHARACTERS

    def on_tool(self, name: str, arguments: dict[str, Any]) -> None:
        self._is_writing = False
        super().on_tool(name, arguments)

    async def settle(self) -> None:
        self._stop_following()
        if self._request and not self._request.done():
            _, unfinished = await asyncio.wait([self._request], timeout=LAST_REQUEST_TIMEOUT)
            if unfinished:
                self._preview.is_buried = True
        self._hand_to_inbox()

    def close(self) -> None:
        super().close()
        self._shared.outbox.untrack_preview(self._preview)

    @property
    def _first_delay(self) -> float:
        return FIRST_PREVIEW_DELAY

    def _add_text(self, piece: str) -> None:
        if self._room <= 0:
            return
        self._pieces.append(piece[: self._room])
        self._room -= len(piece)
        self._is_writing = True
        self._wake()

    async def _render(self) -> Part | None:
        text, tools = "".join(self._pieces), "" if self._is_writing else self._tool_text()
        render = partial(self._last_part, text, tools)
        return await self._shared.outbox.rendering.run(self._adapter, text + tools, render)

    def _last_part(self, text: str, tools: str) -> Part | None:
        """Return the last part of the answer so far, which is where the writing goes on."""
        settings = self._shared.settings
        text = without_markers(settings.shown(settings.secrets.without_unfinished(text)))
        markdown = "\n\n".join(filter(None, ("" if may_become_silent(text) else text, tools)))
        return next(reversed(self._adapter.render(markdown)), None) if markdown else None

    async def _show(self, part: Part) -> None:
        await super()._show(part)
        self.stop_typing()
