"""Wiring of checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.tools.base import ToolContext

if TYPE_CHECKING:
    from hermes_gateway.tools.checkpoints.keeper import CheckpointKeeper


class FolderCheckpoints:
    """Loads the code for checkpoints when a turn first changes a folder."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._keeper: CheckpointKeeper | None = None

    def keeper(self) -> CheckpointKeeper:
        if self._keeper is None:
            from hermes_gateway.tools.checkpoints.keeper import CheckpointKeeper

            self._keeper = CheckpointKeeper(self._settings)
        return self._keeper

    async def before_change(
        self, folders: Sequence[str], context: ToolContext, *, outlasts_turn: bool = False
    ) -> None:
        if folders and context.settings.checkpoints.enabled:
            await self.keeper().before_change(folders, context, outlasts_turn)

    def turn_ended(self, turn_id: int) -> None:
        if self._keeper:
            self._keeper.turn_ended(turn_id)

    async def not_covered(self, folder: str, context: ToolContext, paths: Sequence[str] = ()) -> str:
        return await self.keeper().not_covered(folder, context, paths)

    async def prune(self) -> None:
        """Delete the checkpoints that are past their limits. Without a store, nothing is loaded."""
        if self._settings.now.home.checkpoints.is_dir():
            await self.keeper().prune()

    async def close(self) -> None:
        if self._keeper:
            await self._keeper.close()
