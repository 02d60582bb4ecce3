"""Calls of `delegate_task` that run in the background, from their start until their report is queued.

Each child that has not ended is a message in the inbox. The record here holds what the children share.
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


def put(delegation: Delegation) -> Write:
    return state.put(_OWNER, str(delegation.id), delegation)


def delete(delegation_id: int) -> Write:
    return state.put(_OWNER, str(delegation_id), None)


def unfinished(connection: sqlite3.Connection) -> list[Delegation]:
    return msgspec.convert(list(state.get_all(connection, _OWNER).values()), list[Delegation])
