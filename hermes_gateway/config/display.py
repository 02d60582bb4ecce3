"""The `display` section: what a chat sees while the agent works."""

from typing import Literal

from msgspec import Struct

ProgressMode = Literal["off", "new", "all", "verbose", "log"]


class PlatformDisplay(Struct, frozen=True):
    """How replies are shown on one platform."""

    #: None leaves it to `streaming.enabled`.
    streaming: bool | None = None
    #: None leaves it to `display.tool_progress`.
    tool_progress: bool | ProgressMode | None = None
    #: None leaves it to `display.show_reasoning`.
    show_reasoning: bool | None = None


class Display(Struct, frozen=True):
    busy_input_mode: Literal["queue", "interrupt", "steer"] = "queue"
    #: YAML reads `off` and `on` as booleans.
    tool_progress: bool | ProgressMode | None = None
    show_reasoning: bool = False
    platforms: dict[str, PlatformDisplay] = {}

    def tool_progress_on(self, platform: str) -> ProgressMode | None:
        """Return the mode that is set for the platform, or None if none is."""
        own = self.platforms.get(platform)
        mode = self.tool_progress if own is None or own.tool_progress is None else own.tool_progress
        return ("all" if mode else "off") if isinstance(mode, bool) else mode
