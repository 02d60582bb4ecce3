"""`browser_vision`: showing a model what is on the screen, and keeping the picture for the person."""

import asyncio
import base64
import os
import time
from pathlib import Path
from typing import Any

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.browser import calls
from hermes_gateway.tools.browser.window import Window

MAX_KEPT = 50
_LABELS = "\n\nThe red labels, such as e5, are not part of the page. Name elements by them, as @e5."


async def describe_screen(call: calls.Vision, window: Window, context: ToolContext) -> dict[str, Any]:
    image = base64.b64decode(await window.do("screenshot", annotate=call.annotate))
    path = await asyncio.to_thread(_keep, image, context.settings.home.root / "cache" / "screenshots")
    try:
        analysis = await context.vision.ask(image, call.question + (_LABELS if call.annotate else ""))
    except ToolError as error:
        raise ToolError(f"{error} The screenshot was saved as {path}") from None
    return {"analysis": analysis, "screenshot_path": str(path)}


def _keep(image: bytes, folder: Path) -> Path:
    path = folder / f"browser-{time.time_ns()}-{os.urandom(4).hex()}.png"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(image)
        for old in sorted(folder.glob("browser-*.png"))[:-MAX_KEPT]:
            old.unlink(missing_ok=True)
    except OSError as error:
        raise ToolError(f"The screenshot could not be saved in {folder}: {error.strerror}.") from None
    return path
