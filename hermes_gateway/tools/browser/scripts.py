"""Running what the model wrote in a page, which leaves the window only approved hosts to reach."""

from typing import Any

from hermes_gateway.tools.browser.window import Window


async def run_script(
    window: Window, action: str, step: str, seconds: float, **arguments: Any
) -> dict[str, Any]:
    """Ask about the page's host, take the worker's `step`, and return the fields of the result."""
    urls = await window.do("receivers", frame_id=arguments.get("frame_id", ""))
    await window.allow_input(urls, f"{action}\nin {urls[-1]}", is_script=True)
    fields: dict[str, Any] = await window.do(step, seconds, approved=urls, **arguments)
    return (fields or {}) | await window.come_to_rest()
