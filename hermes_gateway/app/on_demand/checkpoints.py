"""Wiring of checkpoints."""

from collections.abc import Sequence

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.tools.base import ToolContext


class FolderCheckpoints:
    """Loads the code for checkpoints when a turn first changes a folder."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings

    async def before_change(
        self, folders: Sequence[str], context: ToolContext, *, outlasts_turn: bool = False
    ) -> None:
        pass

    def turn_ended(self, turn_id: int) -> None:
        pass

    async def close(self) -> None:
        pass

    async def not_covered(self, folder: str, context: ToolContext, paths: Sequence[str] = ()) -> str:
        return ""
