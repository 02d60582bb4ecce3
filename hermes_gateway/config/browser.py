"""The `browser` section of config.yaml."""

from msgspec import Struct

from hermes_gateway.config.amounts import Count, Seconds


class BrowserSettings(Struct, frozen=True):
    #: A path, or a name on PATH. If it is empty, Playwright's own Chromium and then PATH are searched.
    executable_path: str = ""
    #: A window that no tool has used for this long is closed. The browser ends with its last window.
    inactivity_timeout: Seconds = 300
    #: The limit for one step, such as loading a page. Waiting for a person's answer does not count.
    command_timeout: Seconds = 30
    #: Each conversation has a window for each person in it.
    max_windows: Count = 6
