"""Wiring of durable hooks, which read their events from the event log."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.app.core import Core
from hermes_gateway.hooks.call import CauseLink

if TYPE_CHECKING:
    from hermes_gateway.extensions.durable.feeds import DurableHooks


class DurableFeeds:
    """Feeds the durable hooks, once an extension has a durable subscription."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._hooks: DurableHooks | None = None

    def refresh(self) -> None:
        """Start and stop feeds to match the extensions that are running."""
        core = self._core
        versions = (entry.slot.extension for entry in core.extensions.entries.values())
        if self._hooks is None and any(it.options.durable for each in versions for it in each.subscriptions):
            from hermes_gateway.extensions.durable.feeds import DurableHooks

            self._hooks = DurableHooks(core.extensions, core.recorder, core.faults)
        if self._hooks:
            self._hooks.follow()

    def remember_causes(self, at: float, chain: tuple[CauseLink, ...]) -> None:
        if self._hooks:
            self._hooks.remember_causes(at, chain)

    async def close(self, timeout: float) -> None:
        if self._hooks:
            await self._hooks.close(timeout)
