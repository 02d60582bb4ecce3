"""All open windows, and the browser that runs while there is one."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator
from typing import Any

from hermes_gateway.store.database import Database
from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.browser.logins import Logins, person_of
from hermes_gateway.tools.browser.process import BrowserProcess
from hermes_gateway.tools.browser.proxy import Connection
from hermes_gateway.tools.browser.reach import Suppliers
from hermes_gateway.tools.browser.window import NO_PAGE, Window

#: A session and a person.
_Key = tuple[str, str]


class _Slot:
    """A window, and the calls that use it or wait for it."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.turns = asyncio.Lock()
        self.calls = 0
        self.expiry: asyncio.TimerHandle | None = None


class Windows:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._process: BrowserProcess | None = None
        #: The one that was used longest ago comes first.
        self._slots: dict[_Key, _Slot] = {}
        self._suppliers = Suppliers()
        self._connections: list[Connection] = []
        self._closing = TaskSet()

    @contextlib.asynccontextmanager
    async def use(self, context: ToolContext, may_open: bool) -> AsyncIterator[Window]:
        """Give a call its window, after the calls that came before it."""
        key = (context.session_id, person_of(context))
        if key not in self._slots:
            if not may_open:
                raise ToolError(NO_PAGE)
            self._make_room(context.settings.browser.max_windows)
            logins = Logins(self._database, key[1])
            window = Window(context, self._running_process, logins, self._suppliers, self._connections)
            self._slots[key] = _Slot(window)
        self._slots[key] = slot = self._slots.pop(key)
        slot.calls += 1
        if slot.expiry:
            slot.expiry.cancel()
        try:
            async with slot.turns, slot.window.serving(context):
                yield slot.window
        finally:
            slot.calls -= 1
            if not slot.calls and key in self._slots:
                seconds = context.settings.browser.inactivity_timeout if slot.window.id else 0
                loop = asyncio.get_running_loop()
                slot.expiry = loop.call_later(seconds, self._expire, key, context=contextvars.Context())

    async def close(self) -> None:
        for key in list(self._slots):
            self._drop(key)
        self._end_process()
        await self._closing.wait()

    async def _running_process(self, context: ToolContext) -> BrowserProcess:
        if self._process and self._process.has_ended:
            self._end_process()
        self._process = process = self._process or BrowserProcess(context, self._answer)
        await process.wait_until_ready()
        return process

    async def _answer(self, _name: str, arguments: dict[str, Any]) -> bool:
        """Answer the worker's only question: whether a tab may go to a URL."""
        for slot in self._slots.values():
            if slot.window.id == arguments["window"]:
                return await slot.window.may_go_to(arguments["url"], arguments["method"])
        return False

    def _make_room(self, limit: int) -> None:
        while len(self._slots) >= limit:
            idle = next((key for key, slot in self._slots.items() if not slot.calls), None)
            if idle is None:
                raise ToolError(
                    f"All {limit} of the browser's windows are in use. Try again shortly. "
                    "The operator can raise browser.max_windows in config.yaml."
                )
            self._drop(idle)

    def _expire(self, key: _Key) -> None:
        self._drop(key)
        if not self._slots:
            self._end_process()

    def _drop(self, key: _Key) -> None:
        slot = self._slots.pop(key)
        if slot.expiry:
            slot.expiry.cancel()
        self._closing.start(slot.window.close())

    def _end_process(self) -> None:
        if process := self._process:
            self._process = None
            self._closing.start(process.close())
