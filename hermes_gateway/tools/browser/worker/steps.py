"""The steps that the gateway has a window take. Their results are plain JSON of a bounded size."""

import asyncio
import base64
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import Dialog, ElementHandle, Error, Frame, Page

from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.browser.worker import elements
from hermes_gateway.tools.browser.worker.snapshot import controls, page_text
from hermes_gateway.tools.browser.worker.tabs import Tab, Tabs

_MAX_STORAGE_CHARS = 128 << 10
#: These need nothing of the page's scripts, which a dialog stops.
_WORK_WITH_A_DIALOG = ("dialog_receivers", "hosts", "console", "targets", "logins", "snapshot")
_BLANK_SECONDS = 3
_IS_BLANK = r"""() => document.scripts.length > 0
    && document.querySelectorAll('*').length < 200
    && /^(loading)?[\s.…]*$/i.test(document.body?.innerText.trim() ?? '')
    && !document.querySelector('input, canvas, iframe')
    && ![...document.querySelectorAll('*')].some(it => it.shadowRoot?.textContent)"""
_IMAGES = """() => [...document.images].filter(it => /^https?:/.test(it.currentSrc || it.src)).slice(0, 500)
    .map(it => [it.currentSrc || it.src, it.alt, it.naturalWidth, it.naturalHeight])"""
_DRAW_LABELS = """boxes => {
    const layer = document.documentElement.appendChild(document.createElement('div'));
    for (const [ref, x, y] of boxes) {
        const label = layer.appendChild(document.createElement('div'));
        label.textContent = ref;
        label.style.cssText = `all: initial; position: fixed; z-index: 2147483647; left: ${Math.max(x, 0)}px;
            top: ${Math.max(y - 10, 0)}px; background: red; color: white; font: bold 11px sans-serif;
            pointer-events: none`;
    }
    return layer;
}"""
_FOCUSED = """() => {
    let element = document.activeElement;
    while (element?.shadowRoot?.activeElement) element = element.shadowRoot.activeElement;
    return element;
}"""


class Steps:
    def __init__(self, tabs: Tabs) -> None:
        self._tabs = tabs

    async def take(self, name: str, arguments: dict[str, Any]) -> Any:
        """Take a step. One that opens a dialog would not end before the answer, so it is left there."""
        tabs, step = self._tabs, getattr(self, name)
        tabs.in_use = tabs.all[-1] if tabs.all else None
        if name == "answer_dialog" or (tabs.dialogs and name in _WORK_WITH_A_DIALOG):
            return await step(**arguments)
        if name == "goto":
            for page in {dialog.page for dialog in tabs.dialogs.values() if dialog.page}:
                # The tab goes too, or its page could open the next dialog at once.
                await page.close()
        if tabs.dialogs and name != "settle":
            raise ToolError(
                f"A dialog is open: {json.dumps(self._pending())}. Answer it with browser_dialog."
            )
        work, dialog = start_task(step(**arguments)), start_task(tabs.has_dialog.wait())
        try:
            await asyncio.wait([work, dialog], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
        finally:
            work.cancel()
            dialog.cancel()
        if name in ("receivers", "images", "screenshot", *_WORK_WITH_A_DIALOG):
            return await self.take(name, arguments)
        return {"pending_dialogs": self._pending()}

    @property
    def _page(self) -> Page:
        return self._tabs.current.page

    async def goto(self, url: str) -> None:
        tabs = self._tabs
        if tabs.all and tabs.current.has_crashed:
            await self._page.close()
        if not tabs.all:
            await tabs.context.new_page()
        with _navigating():
            await self._page.goto(url, wait_until="commit")

    async def back(self) -> bool:
        """Return False if there is nothing to go back to."""
        session = await self._tabs.current.session(self._page.main_frame)
        history = await session.send("Page.getNavigationHistory")
        earlier = history["entries"][: history["currentIndex"]]
        if earlier and earlier[-1]["url"] != "about:blank":
            with _navigating():
                await self._page.go_back(wait_until="commit")
        elif len(self._tabs.all) > 1:
            await self._page.close()
        else:
            return False
        return True

    async def settle(self) -> None:
        await self._tabs.settle()

    async def snapshot(self, max_chars: int, offset: int | None = None) -> dict[str, Any]:
        tab = self._tabs.current
        if self._tabs.dialogs:
            return {"url": tab.page.url, "pending_dialogs": self._pending()}
        if tab.page.url.startswith("chrome-error:"):
            return {"url": tab.failed[0], "failure": f"Chromium reports {tab.failed[1] or 'an error'}."}
        try:
            if tab.has_new_page:
                tab.has_new_page = False
                await _wait_for_content(tab)
            tree = await elements.read_tree(tab.page, boxes=offset is None)
            base, title, kind = await tab.page.evaluate(
                "[document.baseURI, document.title, document.contentType]"
            )
        except Error as error:
            if "context was destroyed" not in error.message:
                raise
            # The page has moved on by itself.
            await self.settle()
            return await self.snapshot(max_chars, offset)
        if kind == "application/pdf":
            return {"url": tab.page.url, "snapshot": "[This is a PDF. To read it, use web_extract.]"}
        found: dict[str, Any] = {"url": tab.page.url[:8000], "title": str(title)[:300]}
        if tab.status >= 400:
            found["status"] = tab.status
        if len(self._tabs.all) > 1:
            found["open_tabs"] = len(self._tabs.all)
        return found | page_text(tree, str(base), max_chars, offset)

    async def hosts(self) -> list[str]:
        return list(self._tabs.current.origins)

    async def logins(self) -> dict[str, Any]:
        origins = []
        if not self._tabs.dialogs and self._page.url.startswith("http"):
            with contextlib.suppress(Error):  # Some pages may not have any storage.
                origin, items = _origin(self._page.url), await self._page.local_storage.items()
                if origin == _origin(self._page.url) and len(json.dumps(items)) <= _MAX_STORAGE_CHARS:
                    origins.append({"origin": origin, "localStorage": items})
        return {"cookies": await self._tabs.context.cookies(), "origins": origins}

    async def click(self, ref: str) -> None:
        await elements.click(await self._element(ref), ref)

    async def receivers(self, ref: str = "", focused: bool = False, frame_id: str = "") -> list[str]:
        """Return the URL of the page, and that of the frame in it which would get the input."""
        if ref:
            frame = await (await self._element(ref)).owner_frame()
        else:
            frame = await (self._focused_frame() if focused else self._frame(frame_id))
        urls = [self._page.url]
        # A frame such as `about:srcdoc` belongs to the one that made it.
        while frame and not frame.url.startswith(("http", "blob:http")):
            frame = frame.parent_frame
        if not frame:
            raise ToolError("The tab shows no web page. Call browser_navigate.")
        return [url.removeprefix("blob:") for url in dict.fromkeys([*urls, frame.url])]

    async def type(self, ref: str, text: str, approved: list[str]) -> None:
        element = await self._element(ref)
        _require_same(approved, await self.receivers(ref=ref))
        await elements.fill(element, ref, text)

    async def press(self, key: str, approved: list[str]) -> None:
        _require_same(approved, await self.receivers(focused=True))
        await self._page.keyboard.press(key)

    async def scroll(self, screens: int) -> None:
        await elements.scroll(self._page.main_frame, screens)

    async def images(self, max_chars: int) -> list[dict[str, Any]]:
        images: dict[str, dict[str, Any]] = {}
        for source, alt, width, height in await self._page.evaluate(_IMAGES):
            image = {"src": str(source), "alt": str(alt)[:200], "width": width, "height": height}
            if image["src"] not in images and (size := len(json.dumps(image))) <= max_chars:
                images[image["src"]], max_chars = image, max_chars - size
        return list(images.values())

    async def screenshot(self, annotate: bool) -> str:
        page = self._page
        async with contextlib.AsyncExitStack() as stack:
            if annotate:
                boxes = list(controls(await elements.read_tree(page, boxes=True)))
                layer = await page.evaluate_handle(_DRAW_LABELS, boxes)
                stack.push_async_callback(layer.evaluate, "it => it.remove()")
            return base64.b64encode(await page.screenshot()).decode()

    async def console(self, clear: bool) -> dict[str, Any]:
        tab = self._tabs.current
        found = {"console_messages": list(tab.messages), "js_errors": list(tab.errors)}
        if clear:
            tab.messages.clear()
            tab.errors.clear()
        return found

    async def evaluate(self, expression: str, max_chars: int, approved: list[str]) -> dict[str, Any]:
        _require_same(approved, await self.receivers())
        return _bounded(await self._page.evaluate(expression), max_chars)

    async def send(
        self, method: str, params: Any, frame_id: str, max_chars: int, approved: list[str] | None = None
    ) -> dict[str, Any]:
        session = await self._tabs.current.session(await self._frame(frame_id))
        if approved is not None:
            _require_same(approved, await self.receivers(frame_id=frame_id))
        return _bounded(await session.send(method, params), max_chars)

    async def targets(self) -> list[dict[str, str]]:
        fields = ("targetId", "type", "title", "url")
        return [{name: each[name][:500] for name in fields} for each in (await self._tabs.targets())[:50]]

    async def switch_to(self, target_id: str) -> None:
        tab = await self._tab(target_id)
        self._tabs.all.sort(key=lambda each: each is tab)

    async def close_tab(self, target_id: str) -> None:
        await (await self._tab(target_id)).page.close()

    async def dialog_receivers(self, dialog_id: str) -> list[str]:
        return [(self._dialog(dialog_id)[1].page or self._page).url]

    async def answer_dialog(self, dialog_id: str, accept: bool, text: str) -> None:
        dialog_id, dialog = self._dialog(dialog_id)
        self._tabs.forget_dialog(dialog_id)
        await (dialog.accept(text or dialog.default_value) if accept else dialog.dismiss())

    def _dialog(self, dialog_id: str) -> tuple[str, Dialog]:
        dialogs = self._tabs.dialogs
        if (dialog_id := dialog_id or next(iter(dialogs), "")) not in dialogs:
            raise ToolError(f"There is no such dialog. Those that are open: {', '.join(dialogs) or 'none'}.")
        return dialog_id, dialogs[dialog_id]

    def _pending(self) -> list[dict[str, str]]:
        dialogs = self._tabs.dialogs.items()
        return [{"id": key, "type": it.type, "message": it.message[:1000]} for key, it in dialogs]

    async def _element(self, ref: str) -> ElementHandle:
        with contextlib.suppress(Error):  # The ref's frame has gone.
            for element in await self._page.locator(f"aria-ref={ref}").element_handles():
                return element
        raise ToolError(f"@{ref} is not on the page, which may have changed. Call browser_snapshot.")

    async def _tab(self, target_id: str) -> Tab:
        for tab in list(self._tabs.all):
            if (await tab.target())["targetId"] == target_id:
                return tab
        raise ToolError(f"There is no tab {target_id!r}. Target.getTargets lists them.")

    async def _frame(self, frame_id: str) -> Frame:
        if not frame_id:
            return self._page.main_frame
        for frame in self._page.frames:
            with contextlib.suppress(Error):  # Only cross-site frames have sessions.
                if (await self._tabs.current.target(frame))["targetId"] == frame_id:
                    return frame
        raise ToolError(f"This tab has no frame {frame_id!r}. Target.getTargets lists them.")

    async def _focused_frame(self) -> Frame:
        frame = self._page.main_frame
        while (element := (await frame.evaluate_handle(_FOCUSED)).as_element()) and (
            inner := await element.content_frame()
        ):
            frame = inner
        return frame


@contextlib.contextmanager
def _navigating() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if "Download is starting" in error.message:
            raise ToolError("That URL is a file to download, not a page. Use web_extract.") from None
        # The snapshot reports a page that failed, and the gateway knows of one that it refused.
        if not re.search("net::ERR_|interrupted by another navigation", error.message):
            raise


async def _wait_for_content(tab: Tab) -> None:
    """An application may show nothing, or a spinner, until a timer of its own fires."""
    if await tab.page.evaluate(_IS_BLANK):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_BLANK_SECONDS):
                while await tab.page.evaluate(_IS_BLANK):
                    await asyncio.sleep(0.1)
        await tab.settle()


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _require_same(approved: list[str], urls: list[str]) -> None:
    if set(map(_origin, urls)) - set(map(_origin, approved)):
        raise ToolError(
            "The page went to another host meanwhile, so nothing was sent. Call browser_snapshot."
        )


def _bounded(value: Any, max_chars: int) -> dict[str, Any]:
    try:
        text = json.dumps(value, ensure_ascii=False, default=str)
    except (ValueError, RecursionError):
        return {"result": None, "note": "The value refers to itself. Return only the parts that you need."}
    if len(text) > max_chars:
        return {"result": text[:max_chars], "truncated": True}
    return {"result": json.loads(text)}
