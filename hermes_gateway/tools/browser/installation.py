"""Finding Playwright and a Chromium, and saying how to install what is missing."""

import importlib.util
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.base import ToolError

_PYTHON = shlex.quote(sys.executable)
INSTALL_CHROMIUM = f"{_PYTHON} -m playwright install --with-deps --no-shell chromium"
_NAMES = ("chromium", "google-chrome", "google-chrome-stable", "chromium-browser", "microsoft-edge")
_PLAYWRIGHTS_FOLDERS = ("~/.cache/ms-playwright", "~/Library/Caches/ms-playwright")
_PLAYWRIGHTS_BUILDS = ("chromium-*/chrome-linux*/chrome", "chromium-*/chrome-mac*/*.app/Contents/MacOS/*")


def find_browser(settings: Settings) -> str:
    """Return the path of the browser. Raises `ToolError` with the cure if it or Playwright is missing."""
    path = settings.environment.get("PATH")
    if named := settings.browser.executable_path:
        if not (found := shutil.which(os.path.expanduser(named), path=path)):
            raise ToolError(
                f"config.yaml: browser.executable_path names {named}, which is not a program. "
                "Correct it, or remove it to have a browser looked for."
            )
    else:
        on_path = (shutil.which(name, path=path) for name in _NAMES)
        found = _playwrights_own(settings) or next(filter(None, on_path), None)
    if not importlib.util.find_spec("playwright"):
        line = f"{_PYTHON} -m pip install '.[browser]'" + ("" if found else f" && {INSTALL_CHROMIUM}")
        raise ToolError(f"The browser extra is not installed. In your clone of hermes-gateway, run `{line}`.")
    if not found:
        raise ToolError(f"No Chromium or Chrome is installed. Run `{INSTALL_CHROMIUM}`.")
    return os.path.abspath(found)


def _playwrights_own(settings: Settings) -> str | None:
    """It comes before PATH, where Ubuntu has a `chromium-browser` that only says to install a snap."""
    chosen = settings.environment.get("PLAYWRIGHT_BROWSERS_PATH")
    folders = [Path(folder).expanduser() for folder in ([chosen] if chosen else _PLAYWRIGHTS_FOLDERS)]
    builds = [str(path) for folder in folders for build in _PLAYWRIGHTS_BUILDS for path in folder.glob(build)]
    return max(builds, key=lambda build: [int(part) for part in re.findall(r"\d+", build)], default=None)
