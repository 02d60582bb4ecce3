"""The progress message: one message that shows which tools a long turn is running.

It is a preview that never becomes the answer, since an edit notifies nobody and the person may have left.
The answer goes out as a message of its own, and the progress message is deleted after it.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from hermes_gateway.chat.outbound.previews import Previewer
from hermes_gateway.chat.outbound.tool_lines import WAITING
from hermes_gateway.envelope import Part
from hermes_gateway.store.outbox import Outgoing, Preview

#: Edits take at most half of the rate that a chat allows, which leaves the rest to answers.
SLOWDOWN = 2
#: How long a request that was under way when the turn ended is waited for, to delete what it made.
LATE_REQUEST_TIMEOUT = 60


class ProgressMessage(Previewer):
    """Shows a turn's tools once they have kept it at work for a while."""

    #: The turn has ended during a request, so the inbox has nothing more to do with this message.
    _is_late = False

    def resume(self) -> None:
        """Correct the message that a crash left, which names a tool that is no longer running."""
        if self._preview.recorded.key:
            self._wake()

    @contextlib.contextmanager
    def while_person_decides(self) -> Iterator[None]:
        """A turn does not count as long for the time that a person takes."""
        if self._task and not self._request and not self._preview.recorded.key:
            self._task.cancel()
            self._task = None
        with super().while_person_decides():
            yield

    async def settle(self) -> None:
        """The answer waits for no request of this message's, since none can overwrite it."""
        self._stop_following()
        # With a key the outbox can find the message. Without one, only the request's answer names it.
        if self._request and not self._request.done() and not self._preview.recorded.key:
            request, self._request, self._is_late = self._request, None, True
            self._shared.late_requests.start(self._delete_after(request))
        self._hand_to_inbox()

    @property
    def _first_delay(self) -> float:
        has_message = bool(self._preview.recorded.key)
        return 0 if has_message else self._shared.settings.now.internal_limits.progress_after_seconds

    @property
    def _interval(self) -> float:
        return SLOWDOWN * super()._interval

    def _wake(self) -> None:
        if self._task or not self._waits_for_person:
            super()._wake()

    async def _render(self) -> Part | None:
        text = self._tool_text() or (WAITING if self._waits_for_person else "⚙ Resuming after a restart…")
        parts = await self._shared.outbox.rendering.run(
            self._adapter, text, lambda: self._adapter.render(text)
        )
        return replace(parts[-1], is_quiet=True)

    def _as_recorded(self, preview: Preview) -> Preview:
        return replace(preview, is_progress=True, is_buried=True)

    async def _record(self, preview: Preview) -> None:
        if self._is_late:
            self._preview.recorded = preview
        else:
            await super()._record(preview)

    async def _delete_after(self, request: asyncio.Task[None]) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(request, LATE_REQUEST_TIMEOUT)
        if (recorded := self._preview.recorded).message_id:
            await self._shared.outbox.send(Outgoing(self.to, "", preview=self._as_recorded(recorded)))
