"""What `hermes doctor` says about the browser."""

import importlib.util

from hermes_gateway.config.settings import Settings
from hermes_gateway.system.health import Finding
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.browser.installation import find_browser


def check_browser(settings: Settings) -> Finding:
    """The browser is optional, so its absence is a warning only where half of it has been set up."""
    if "browser" in settings.agent.disabled_toolsets:
        return Finding("ok", "browser", "Switched off by `agent.disabled_toolsets`.")
    try:
        return Finding("ok", "browser", f"The browser tools use {find_browser(settings)}.")
    except ToolError as error:
        if settings.browser.executable_path or importlib.util.find_spec("playwright"):
            return Finding("warning", "browser", str(error))
        return Finding("ok", "browser", f"Optional. {error}")
