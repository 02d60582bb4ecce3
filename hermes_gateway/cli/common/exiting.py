"""Ending a command that has run extensions, which may have left threads behind."""

import gc
import os
import sys
import threading
from typing import NoReturn


def force_exit(code: int) -> NoReturn:
    """Exit normally, but end the process after 0.3 s if an extension's thread still keeps it alive."""
    last_resort = threading.Timer(0.3, os._exit, [code])
    last_resort.daemon = True
    last_resort.start()
    # Otherwise the interpreter would first search large libraries, such as the MCP SDK, for garbage.
    gc.freeze()
    sys.exit(code)
