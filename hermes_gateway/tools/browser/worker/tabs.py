"""The tabs of one window, and what is noted about each as its page runs."""

import asyncio
import contextlib
import itertools
import re
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from playwright.async_api import BrowserContext, CDPSession, Dialog, Error, Frame, Page, Request, Response

from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import ToolError

MAX_TABS = 5
MAX_MESSAGES = 50
MAX_ORIGINS = 200
_MESSAGE_CHARS = 500
#: A page is at rest when it has asked for nothing for so long. One that never rests is read all the same.
_QUIET_SECONDS, _RESTLESS_SECONDS = 0.15, 4
#: How long a new tab, and the end of a page's HTML, are each waited for.
_SLOW_SECONDS = 8
_ORIGIN = re.compile(r"(?:http|ws)(s?://)(?:[^/@]*@)?([^/]+)")


class Tab:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.messages: deque[dict[str, str]] = deque(maxlen=MAX_MESSAGES)
        self.errors: deque[dict[str, str]] = deque(maxlen=MAX_MESSAGES)
        #: Where the present page has loaded from.
        self.origins: set[str] = set()
        self.status = 200
        #: The URL that the tab last failed to load, and Chromium's name for the cause.
        self.failed = ("", "")
        self.has_crashed = False
        #: Whether a page has arrived since the last snapshot.
        self.has_new_page = False
        self._loading: set[Request] = set()
        self._navigation: Request | None = None
        #: The request for a page whose scripts have yet to run, and to ask for what they need.
        self._unparsed: Request | None = None
        self._stirred = asyncio.Event()
        self._sessions: dict[Frame, CDPSession] = {}
        page.on("request", self._on_request)
        page.on("response", self._on_response)
        page.on("requestfinished", self._on_end)
        page.on("requestfailed", self._on_end)
        page.on("websocket", lambda socket: self._note_origin(socket.url))
        page.on("framenavigated", self._on_new_page)
        page.on("domcontentloaded", self._on_parsed)
        page.on("framedetached", self._forget_frame)
        page.on("crash", self._on_end_of_page)
        page.on("close", self._on_end_of_page)
        page.on(
            "console", lambda it: self.messages.append({"type": it.type, "text": it.text[:_MESSAGE_CHARS]})
        )
        page.on("pageerror", lambda error: self.errors.append({"message": error.message[:_MESSAGE_CHARS]}))

    async def settle(self) -> None:
        """Wait for a page that is on its way, and then for a while for what it loads."""
        with contextlib.suppress(Error):
            # Once a busy page has answered, it has also begun whatever the last input set off.
            await self.page.evaluate("0")
        while self._navigation or not await self._rests():
            await self._next_event()

    async def session(self, frame: Frame) -> CDPSession:
        """Return a DevTools session that is kept, so that the ids of nodes hold from call to call."""
        if frame not in self._sessions:
            self._sessions[frame] = await self.page.context.new_cdp_session(frame)
        return self._sessions[frame]

    async def target(self, frame: Frame | None = None) -> dict[str, Any]:
        found = await (await self.session(frame or self.page.main_frame)).send("Target.getTargetInfo")
        return dict(found["targetInfo"])

    async def _rests(self) -> bool:
        """Return False as soon as another page is on its way."""
        try:
            async with asyncio.timeout(_RESTLESS_SECONDS):
                while not self._navigation:
                    async with asyncio.timeout(None if self._loading or self._unparsed else _QUIET_SECONDS):
                        await self._next_event()
        except TimeoutError:
            # What is still open, such as a long poll, would hold up every later step too.
            self._unparsed = None
            self._loading.clear()
        return not self._navigation

    async def _next_event(self) -> None:
        self._stirred.clear()
        await self._stirred.wait()

    def _on_request(self, request: Request) -> None:
        if request.is_navigation_request() and request.frame == self.page.main_frame:
            self._navigation = request
        if request.resource_type not in ("eventsource", "media", "ping"):
            self._loading.add(request)
        self._note_origin(request.url)
        self._stirred.set()

    def _on_response(self, response: Response) -> None:
        is_redirect = 300 <= response.status < 400 and "location" in response.headers
        if response.request == self._navigation and not is_redirect:
            self.status, self._navigation = response.status, None
            self.has_new_page, self._unparsed = True, response.request
            self.origins, self._loading = set(), {response.request}
            self._stirred.set()

    def _on_end(self, request: Request) -> None:
        self._loading.discard(request)
        if request == self._unparsed and request.failure:
            self._unparsed = None
        if request == self._navigation and request.failure:
            self.failed, self._navigation = (request.url, request.failure), None
            if "ERR_ABORTED" not in request.failure and not self.page.url.startswith("chrome-error:"):
                self._loading = {request}  # Chromium's error page is still to come.
        self._stirred.set()

    def _on_parsed(self, _: Page) -> None:
        self._unparsed = None
        self._stirred.set()

    def _on_new_page(self, frame: Frame) -> None:
        if frame == self.page.main_frame and frame.url.startswith("chrome-error:"):
            self._loading.clear()
            self._stirred.set()

    def _on_end_of_page(self, _: Page) -> None:
        self.has_crashed, self._navigation, self._unparsed = True, None, None
        self._loading.clear()
        self._stirred.set()

    def _forget_frame(self, frame: Frame) -> None:
        self._sessions.pop(frame, None)

    def _note_origin(self, url: str) -> None:
        if (found := _ORIGIN.match(url)) and len(self.origins) < MAX_ORIGINS:
            self.origins.add(f"http{found[1]}{found[2]}")


class Tabs:
    """The last tab is the one that tools act on. A new tab becomes that, and the oldest makes room for it."""

    def __init__(self, context: BrowserContext, devtools: CDPSession) -> None:
        self.context, self.devtools = context, devtools
        self.context_id = ""
        self.all: list[Tab] = []
        #: The tab that the latest step began in. It is spared when room is made.
        self.in_use: Tab | None = None
        self.dialogs: dict[str, Dialog] = {}
        #: It is set while there is a dialog, which stops its page's scripts until it is answered.
        self.has_dialog = asyncio.Event()
        self._dialog_ids = itertools.count(1)
        self._decisions = 0
        self._tasks = TaskSet()
        context.on("page", self._on_page)
        context.on("dialog", self._on_dialog)

    @property
    def current(self) -> Tab:
        if not self.all:
            raise ToolError("The last tab was closed. Call browser_navigate to go on.")
        return self.all[-1]

    async def start(self) -> None:
        await self.context.new_page()
        self.context_id = (await self.current.target())["browserContextId"]

    async def targets(self) -> list[dict[str, Any]]:
        """Return the tabs and the cross-site frames as DevTools lists them."""
        everyones = (await self.devtools.send("Target.getTargets"))["targetInfos"]
        own = (each for each in everyones if each.get("browserContextId") == self.context_id)
        return [each for each in own if each["type"] in ("page", "iframe")]

    async def settle(self) -> None:
        """Wait for the current tab, and for one that is opening. Playwright reports it only once it loads."""
        patience = time.monotonic() + _SLOW_SECONDS
        while True:
            tab = self.current
            await tab.settle()
            opened = sum(target["type"] == "page" for target in await self.targets())
            if self._decisions:
                patience = time.monotonic() + _SLOW_SECONDS
            elif (tab is self.current and opened <= len(self.all)) or time.monotonic() > patience:
                break
        with contextlib.suppress(Error):  # What has arrived by then is better than nothing.
            await self.current.page.wait_for_load_state("domcontentloaded", timeout=_SLOW_SECONDS * 1000)

    @contextlib.contextmanager
    def deciding(self) -> Iterator[None]:
        self._decisions += 1
        try:
            yield
        finally:
            self._decisions -= 1

    def refused(self, target_id: str) -> None:
        self._tasks.start(self._close_if_empty(target_id))

    def forget_dialog(self, dialog_id: str) -> None:
        self.dialogs.pop(dialog_id, None)
        if not self.dialogs:
            self.has_dialog.clear()

    async def _close_if_empty(self, target_id: str) -> None:
        for target in await self.targets():
            if target["targetId"] == target_id and not target["url"]:
                await self.devtools.send("Target.closeTarget", {"targetId": target_id})

    def _on_page(self, page: Page) -> None:
        self.all.append(Tab(page))
        page.on("close", self._on_close)
        if len(self.all) > MAX_TABS:
            oldest = self.all.pop(1 if self.all[0] is self.in_use else 0)
            self._tasks.start(oldest.page.close())

    def _on_close(self, page: Page) -> None:
        self.all = [tab for tab in self.all if tab.page != page]
        for dialog_id, dialog in list(self.dialogs.items()):
            if dialog.page == page:
                self.forget_dialog(dialog_id)

    def _on_dialog(self, dialog: Dialog) -> None:
        if dialog.type == "beforeunload":
            self._tasks.start(dialog.accept())
        else:
            self.dialogs[f"d-{next(self._dialog_ids)}"] = dialog
            self.has_dialog.set()
