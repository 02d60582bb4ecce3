"""The services of a `ToolContext`, on top of a running turn. Their promises are in tools/base.py."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec

from hermes_gateway.agent.turn import Turn
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import sessions, state
from hermes_gateway.store.database import Database
from hermes_gateway.store.delegations import ChildResult, ChildTask
from hermes_gateway.tools.base import ToolError

#: The most JSON that tools may keep for one session, under all keys together.
MAX_STATE_BYTES = 256 << 10


class WaitingRunner(Protocol):
    """What a tool call needs of `ChildRunner`."""

    async def run_and_wait(self, parent: Turn, tasks: Sequence[ChildTask]) -> list[ChildResult]: ...


class TurnChildren:
    """Starts children in the background where the turn can do that, and otherwise waits for them."""

    def __init__(self, parent: Turn, uow: UnitOfWork, runner: Callable[[], WaitingRunner]) -> None:
        """`uow` is the call's own, which is committed with its result."""
        self._parent = parent
        self._uow = uow
        self._runner = runner

    async def delegate(self, tasks: Sequence[ChildTask]) -> dict[str, Any]:
        parent, began = self._parent, time.monotonic()
        if parent.dispatch and (receipt := parent.dispatch(parent, self._uow, tasks)):
            return receipt
        results = await self._runner().run_and_wait(parent, tasks)
        return {"results": results, "total_duration_seconds": round(time.monotonic() - began, 2)}


class StoredSessionState:
    """Keeps one session's values in the database."""

    def __init__(self, session_id: str, database: Database) -> None:
        self._session_id = session_id
        self._owner = f"session:{session_id}"
        self._database = database

    def get(self, key: str) -> Any:
        return state.get(self._database.reader, self._owner, key)

    async def put(self, key: str, value: object) -> None:
        reader = self._database.reader
        # A value is deleted only with its session, so one without a session would stay for good.
        if sessions.by_id(reader, self._session_id) is None:
            raise ToolError("There is no session to keep this value in.")
        values = state.get_all(reader, self._owner) | {key: value}
        if value is not None and len(msgspec.json.encode(values)) > MAX_STATE_BYTES:
            raise ToolError(f"Tools can keep at most {MAX_STATE_BYTES >> 10} KiB for one session.")
        await self._database.commit(state.put(self._owner, key, value))


class TurnChangedFiles:
    """Adds to the turn's list of changed files."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def report(self, path: str) -> None:
        self._turn.changed_paths.append(path)
