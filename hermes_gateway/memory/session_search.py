"""The `session_search` tool."""

import asyncio
import contextvars
import time
from functools import partial
from pathlib import Path

import structlog
from msgspec import Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.memory.scopes import MemoryScopes
from hermes_gateway.store.database import Database
from hermes_gateway.store.search import transcript_search
from hermes_gateway.tools.base import Arguments, ToolContext, ToolError
from hermes_gateway.tools.calls import parse, result

log = structlog.get_logger("hermes.memory")


class _Call(Struct):
    query: str
    limit: int = 8


class SessionSearch:
    def __init__(self, database: Database, scopes: MemoryScopes) -> None:
        self._database = database
        self._scopes = scopes
        self._indexing: asyncio.Task[None] | None = None

    async def run(self, arguments: Arguments, context: ToolContext) -> str:
        call, home = parse(arguments, _Call), context.settings.home.root
        if not (places := self._scopes.own_places(context.source, context.session_key)):
            raise ToolError("There are no past conversations in a run that belongs to no user.")
        limit = min(max(call.limit, 1), 30)
        try:
            hits, is_behind = await self._database.scan(
                lambda connection: transcript_search.search(connection, home, call.query, places, limit)
            )
        except ConfigError as error:
            raise ToolError(str(error)) from None
        if is_behind and (self._indexing is None or self._indexing.done()):
            self._indexing = asyncio.create_task(self._catch_up(home), context=contextvars.Context())
        return result(
            results=[
                {
                    "session": "this one" if hit.session_id == context.session_id else hit.session_id,
                    "date": time.strftime("%Y-%m-%d", time.localtime(hit.at)),
                    "role": hit.role,
                    "text": hit.excerpt,
                }
                for hit in hits
            ]
        )

    def close(self) -> None:
        if self._indexing:
            self._indexing.cancel()

    async def _catch_up(self, home: Path) -> None:
        try:
            while await self._database.scan(partial(transcript_search.catch_up, home=home)):
                pass
        except Exception as error:
            # Searches still find everything, and the next one tries again.
            log.warning("The index of conversations could not be brought up to date", exc_info=error)
        else:
            log.info("The index of conversations is up to date")
