"""Wiring of hermes-agent's list of sessions, a file that some extensions read."""

import asyncio

from hermes_gateway.app.core import Core
from hermes_gateway.app.tasks import GatewayTasks


class SessionsFileKeeper:
    """Keeps that file up to date, once an extension appears to need it."""

    def __init__(self, core: Core, tasks: GatewayTasks) -> None:
        self._core = core
        self._tasks = tasks
        self._is_started = False

    async def start_if_wanted(self) -> None:
        home = self._core.settings.now.home
        if self._is_started or not (home.hooks.is_dir() or home.plugins.is_dir()):
            return
        from hermes_gateway.compat import sessions_file

        if await asyncio.to_thread(sessions_file.is_wanted, home):
            self._is_started = True
            file = sessions_file.SessionsFile(home, self._core.database)
            self._core.recorder.subscribe(file.watch)
            self._tasks.spawn(file.keep_forever())
