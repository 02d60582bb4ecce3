"""What the `write_file` and `patch` tools share."""

import os
import threading

from hermes_gateway.config.paths import Home
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.files import check_ordinary

MAX_EDITED_BYTES = 8 << 20
#: Held during each edit. Parallel calls often edit one file, and each must see the other's change.
EDIT_LOCK = threading.Lock()
_PREVIEW_CHARS = 3000


def preview(text: str) -> str:
    """Return as much of a change as a question about it shows."""
    hidden = len(text) - _PREVIEW_CHARS
    return text if hidden <= 0 else f"{text[:_PREVIEW_CHARS]}\n[... and {hidden} more characters]"


def mode_to_keep(path: str, home: Home) -> int | None:
    """Return a file's mode, or None if it does not exist. Raises `ToolError` if it must not be replaced."""
    if not os.path.lexists(path):
        return None
    mode = check_ordinary(path, home).st_mode
    if not os.access(path, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    return mode
