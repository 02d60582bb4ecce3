"""The services of a `ToolContext`, on top of a running turn. Their promises are in tools/base.py."""

import contextvars
import time
from typing import Any, Protocol

import msgspec

from hermes_gateway.agent.session import Session, new_session_id
from hermes_gateway.agent.turn import Turn, TurnResult
from hermes_gateway.envelope import Source
from hermes_gateway.store import sessions, state
from hermes_gateway.store.database import Database
from hermes_gateway.tools.base import ToolError

#: The most JSON that tools may keep for one session, under all keys together.
MAX_STATE_BYTES = 256 << 10

_inside_child = contextvars.ContextVar("inside_child", default=False)


class HeadlessRunner(Protocol):
    """What a child turn needs of `HeadlessTurns`."""

    def prepare(self, text: str, source: Source, **options: Any) -> Turn: ...

    async def run(self, turn: Turn) -> TurnResult: ...


class TurnChildren:
    """Runs unattended turns with the role, tools, limits, model and payer of their parent."""

    def __init__(self, parent: Turn, headless: HeadlessRunner, database: Database) -> None:
        self._parent = parent
        self._headless = headless
        self._database = database

    async def run(self, prompt: str) -> str:
        if _inside_child.get():
            raise ToolError("A child turn cannot start another.")
        child = self._prepare(prompt)
        token = _inside_child.set(True)
        try:
            ended = await self._headless.run(child)
        finally:
            _inside_child.reset(token)
            self._parent.changed_paths += child.changed_paths
            self._parent.footnotes += child.footnotes
            child.uow.commit(sessions.end(child.session.id, time.time(), "finished"))
        text = "\n\n".join((ended.text, *child.refusals))
        if ended.outcome != "answered":
            raise ToolError(f"The child turn ended without an answer. {text}")
        return text

    def _prepare(self, prompt: str) -> Turn:
        parent, now = self._parent, time.time()
        # Under the parent's key it gets the parent's memory. In a group, another key could get the group's.
        key = parent.session.row.key.conversation.for_background_task(self._database.new_id())
        row = sessions.SessionRow(new_session_id(), key, parent.source, now)
        row.active_at = now
        child = self._headless.prepare(
            prompt,
            parent.source,
            session=Session(row, []),
            role=parent.role,
            tools=parent.tools,
            obeys_platform_toolsets=parent.obeys_platform_toolsets,
            workdir=parent.workdir,
            bare=parent.bare,
            model_name=parent.model_name,
            model=parent.model,
            max_iterations=parent.max_iterations,
            payer=parent.payer,
            parent=parent,
        )
        # An extension's turn may hide its source, so that every guard applies whatever its `when` filter.
        child.uow.scope.source = parent.uow.scope.source
        child.uow.stage(sessions.add(row))
        return child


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
