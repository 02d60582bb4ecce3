"""The `session_search` tool: find words in the earlier conversations of the same person or group."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from functools import partial

import structlog
from msgspec import Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.memory.scopes import MemoryScopes
from hermes_gateway.store.database import Database
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool

log = structlog.get_logger("hermes.memory")


class Call(Struct):
    query: str
    limit: int = 8


class SessionSearch:
    """Provides the tool, and updates the index in the background when a search finds it far behind."""

    def __init__(self, database: Database, scopes: MemoryScopes) -> None:
        self._database = database
        self._scopes = scopes
        self._indexing: asyncio.Task[None] | None = None
        self.tool = define_tool(
            "session_search",
            "Search this user's past conversations by keywords.",
            toolset="session_search",
            summary="search past conversations",
            arguments=Call,
            run=self._run,
        )

    async def _run(self, call: Call, context: ToolContext) -> str:
        # The search loads the full-text index, which a gateway does not need until somebody searches.
        from hermes_gateway.store.search import transcript_search

        home, traits_of = context.settings.home.root, context.settings.traits_of
        if not (owners := self._scopes.searchable_owners(context.source, context.session_key)):
            raise ToolError("There are no past conversations in a run that belongs to no user.")
        limit = min(max(call.limit, 1), 30)
        try:
            hits, is_behind = await self._database.scan(
                lambda connection: transcript_search.search(
                    connection, home, call.query, owners, limit, traits_of=traits_of
                )
            )
        except ConfigError as error:
            raise ToolError(str(error)) from None
        if is_behind and (self._indexing is None or self._indexing.done()):
            step = partial(transcript_search.catch_up, home=home, traits_of=traits_of)
            self._indexing = start_task(self._catch_up(step), context=contextvars.Context())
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

    async def _catch_up(self, step: Callable[..., bool]) -> None:
        """Index one batch after another, until `step` finds no more."""
        try:
            while await self._database.scan(step):
                pass
        except Exception as error:
            # Searches still find everything, and the next one tries again.
            log.warning("The index of conversations could not be brought up to date", exc_info=error)
        else:
            log.info("The index of conversations is up to date")
