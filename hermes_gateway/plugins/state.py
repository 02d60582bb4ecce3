"""`ctx.state`: a plugin's own values in the gateway's database."""

import asyncio
from typing import Any

from hermes_gateway.extensions.runtime.cross_thread import blocking
from hermes_gateway.outside_json import fix_surrogates, fix_surrogates_deep
from hermes_gateway.store import state
from hermes_gateway.store.database import Database


class PluginState:
    """JSON values that outlast restarts. Both methods block while the gateway's loop does the work."""

    def __init__(self, plugin_key: str, database: Database, loop: asyncio.AbstractEventLoop) -> None:
        self._owner = f"plugin:{plugin_key}"
        self._database = database
        self._loop = loop

    def get(self, key: str, default: Any = None) -> Any:
        async def read() -> Any:
            return state.get(self._database.reader, self._owner, fix_surrogates(str(key)))

        value = blocking(self._loop, read())
        return default if value is None else value

    def set(self, key: str, value: Any) -> None:
        """Store the value, and return once it is on disk."""
        write = state.put(self._owner, fix_surrogates(str(key)), fix_surrogates_deep(value))

        async def commit() -> None:
            await self._database.commit(write)

        blocking(self._loop, commit())
