"""The services of a `ToolContext`, on top of a running turn. Their promises are in tools/base.py."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.agent.turn import Turn
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import approvals, sessions, state
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.database import Database
from hermes_gateway.store.delegations import ChildResult, ChildTask
from hermes_gateway.store.question import Question
from hermes_gateway.tools.base import Arguments, ToolError

#: The most JSON that tools may keep for one session, under all keys together.
MAX_STATE_BYTES = 256 << 10


class WaitingRunner(Protocol):
    """What a tool call needs of `ChildRunner`."""

    async def run_and_wait(
        self, parent: Turn, tasks: Sequence[ChildTask], request_id: str
    ) -> list[ChildResult]: ...


class TurnChildren(Struct, frozen=True):
    """Starts children in the background where the turn can do that, and otherwise waits for them."""

    parent: Turn
    #: The call's own, which is committed with its result.
    uow: UnitOfWork
    runner: Callable[[], WaitingRunner]
    #: It is empty for a call that is in no transcript, and so cannot be resumed.
    call_id: str
    arguments: Arguments
    #: The call's request, if it was waiting for its children when the gateway stopped.
    reopened: Request | None

    async def delegate(self, tasks: Sequence[ChildTask]) -> dict[str, Any]:
        parent, request, began = self.parent, self.reopened, time.monotonic()
        if not request and parent.dispatch and (receipt := parent.dispatch(parent, self.uow, tasks)):
            return receipt
        if not request and self.call_id and parent.root.in_chat:
            # A restart runs a call again if it has a question open. This one is never put to anybody.
            request = replace(Request.new(parent.id, self.call_id, self.arguments), question=Question(""))
            self.uow.commit(approvals.ask(request))
        if request:
            self.uow.stage(approvals.close(request.id))
        results = await self.runner().run_and_wait(parent, tasks, request.id if request else "")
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
