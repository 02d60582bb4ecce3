"""Which children each session has had, and the calls of `delegate_task` that run in the background.

Each background child that has not ended is a message in the inbox. Its `Delegation` holds what the children
of one call share, from their start until their report is queued.
"""

import sqlite3
from typing import Literal

import msgspec
from msgspec import Struct

from hermes_gateway.store import state
from hermes_gateway.store.inbox import Origin
from hermes_gateway.store.schema import Write

_OWNER = "delegations"

Status = Literal["completed", "failed", "interrupted", "timeout", "error"]


class ChildTask(Struct, frozen=True):
    """What one child is asked to do."""

    goal: str
    context: str = ""
    role: Literal["leaf", "orchestrator"] = "leaf"


class ChildResult(Struct, frozen=True, omit_defaults=True):
    """How one child ended, as its parent reads it."""

    task_index: int
    status: Status
    #: Its answer. Of a child that did not finish, the last thing that it said.
    summary: str
    api_calls: int
    duration_seconds: float
    error: str = ""


class ChildRecord(Struct, frozen=True, omit_defaults=True):
    """Ties a child's session to its parent's, with which it is deleted."""

    turn_id: int
    index: int
    #: For a child that is waited for and can resume, the id of its call's request, and in the end its result.
    request_id: str = ""
    result: ChildResult | None = None


class Delegation(Struct):
    """One call's tasks, and the results that are in so far."""

    id: int
    origin: Origin
    #: The turn that made the call, and the position of its message in the transcript.
    turn_id: int
    first_seq: int | None
    model_name: str
    tasks: tuple[ChildTask, ...]
    #: For each task, the id of its inbox message, which is also that of its turn.
    child_ids: list[int]
    results: list[ChildResult | None]
    is_stopped: bool = False


def children_owner(parent_session_id: str) -> str:
    return f"children:{parent_session_id}"


def put_child(parent_session_id: str, session_id: str, record: ChildRecord) -> Write:
    return state.put(children_owner(parent_session_id), session_id, record)


def children_of(connection: sqlite3.Connection, session_id: str) -> dict[str, ChildRecord]:
    """Return a session's children, by the ids of their sessions."""
    return msgspec.convert(state.get_all(connection, children_owner(session_id)), dict[str, ChildRecord])


def put(delegation: Delegation) -> Write:
    return state.put(_OWNER, str(delegation.id), delegation)


def delete(delegation_id: int) -> Write:
    return state.put(_OWNER, str(delegation_id), None)


def unfinished(connection: sqlite3.Connection) -> list[Delegation]:
    return msgspec.convert(list(state.get_all(connection, _OWNER).values()), list[Delegation])
