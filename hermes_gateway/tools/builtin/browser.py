"""The `browser_*` tools. Their workings are in tools/browser/, which is imported at the first call."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hermes_gateway.store.database import Database
from hermes_gateway.tools.base import Arguments, Concern, ToolContext
from hermes_gateway.tools.browser import calls
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.tools.browser.windows import Windows

#: Each tool's name after `browser_`, its arguments, its summary and its description.
_TOOLS: tuple[tuple[str, type[calls.Call], str, str], ...] = (
    (
        "navigate",
        calls.Navigate,
        "open a url in a real browser",
        "Open a web page in a real browser, and return its text with refs such as @e5 for browser_click "
        "and browser_type. Use it for pages that need scripts, forms or a login. To only read a page, "
        "web_extract is faster.",
    ),
    (
        "snapshot",
        calls.Snapshot,
        "read the page",
        "Read the open page again, from the place that it is scrolled to, with fresh refs.",
    ),
    ("click", calls.Click, "click a ref", "Click an element of the open page, and return the page."),
    (
        "type",
        calls.Type,
        "put text in a ref",
        "Replace the text in a field of the open page, or choose an option of a drop-down list. "
        "To submit, follow it with browser_press Enter or browser_click.",
    ),
    ("press", calls.Press, "press a key", "Press a key in the open page, and return the page."),
    ("scroll", calls.Scroll, "up or down", "Scroll the open page by one screen, and return it from there."),
    ("back", calls.Back, "go back", "Go back to the page before, or close a tab that has none."),
    ("get_images", calls.GetImages, "list images", "List the open page's images, with URL and size."),
    (
        "vision",
        calls.Vision,
        "screenshot",
        "Take a screenshot of the open page and answer a question about it. Use it for layout, charts and "
        "pictures. To show it to the user, put MEDIA:<screenshot_path> in your reply.",
    ),
    (
        "console",
        calls.Console,
        "read logs, run JavaScript",
        "Return the open page's console messages and errors. With `expression`, run that JavaScript in "
        "the page instead and return its value. The page then reaches only hosts that the user approved.",
    ),
    (
        "dialog",
        calls.Dialog,
        "answer an alert",
        "Answer the alert, confirm or prompt dialog that a result lists under pending_dialogs.",
    ),
    (
        "cdp",
        calls.Cdp,
        "DevTools command",
        "Send a Chrome DevTools Protocol command. Only some are offered: those that read the page, "
        "Runtime.evaluate, Input.dispatchMouseEvent, Emulation.setDeviceMetricsOverride, "
        "Target.getTargets, Target.activateTarget and Target.closeTarget for tabs, and "
        "Network.clearBrowserCookies, which forgets all of this user's logins.",
    ),
)


class BrowserTools:
    """Offers the tools, and owns the browser from the first call on."""

    def __init__(self, database: Database, registry: ToolRegistry) -> None:
        self._database, self._registry = database, registry
        self._windows: Windows | None = None

    def offer(self) -> None:
        """Without the extra, only `browser_navigate` is offered. It says how to install that."""
        navigate, *others = (
            define_tool(
                f"browser_{name}", text, toolset="browser", arguments=shape, run=self._run, summary=summary
            )
            for name, shape, summary, text in _TOOLS
        )
        tools = [replace(navigate, destinations=_destinations)]
        if importlib.util.find_spec("playwright"):
            tools += (replace(tool, destinations=_known_later) for tool in others)
        self._registry.provide("browser", (replace(tool, runs_in_order=True) for tool in tools))

    async def close(self) -> None:
        if self._windows:
            await self._windows.close()

    async def _run(self, call: calls.Call, context: ToolContext) -> str:
        from hermes_gateway.tools.browser.actions import perform
        from hermes_gateway.tools.browser.windows import Windows

        if not self._windows:
            self._windows = Windows(self._database)
            self.offer()  # The extra may have been installed since the start.
        async with self._windows.use(context, may_open=isinstance(call, calls.Navigate)) as window:
            return await perform(call, window, context)


async def _destinations(arguments: Arguments, context: ToolContext) -> list[Concern]:
    from hermes_gateway.tools.browser.addresses import navigation_concerns

    return await navigation_concerns(arguments["url"], arguments.get("allow_hosts") or [], context)


async def _known_later(arguments: Arguments, context: ToolContext) -> list[Concern]:
    """The other tools reach the host of whichever page is open when their turn comes, and ask then."""
    return []
