"""Deciding whether a tool call that needs approval may run, by asking a person where there is one."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

import structlog

from hermes_gateway.agent.turn import Approver, Choice, Turn
from hermes_gateway.config.settings import Approvals
from hermes_gateway.hooks.events import PostApprovalResponse, PreApprovalRequest
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import approvals
from hermes_gateway.store.approvals import Request
from hermes_gateway.tools.base import Arguments, Concern

log = structlog.get_logger("hermes.approvals")

_REFUSALS = {
    "deny": "The user did not approve this, so it did not run. Do not try it another way.",
    "timeout": "Nobody approved this in time, so it did not run.",
}


async def obtain(
    turn: Turn,
    uow: UnitOfWork,
    settings: Approvals,
    call_id: str,
    arguments: Arguments,
    review: Callable[[], Concern | None],
    reopened: Request | None,
) -> str | None:
    """Why the call may not run, or None once it may and that is on disk."""
    concern = review()
    if refusal := _forbidden(concern):
        return refusal
    if concern and turn.approver is None:
        return _refuse_unattended(turn, concern)
    if concern is None and reopened is None:
        return None
    request = Request(
        reopened.id if reopened else os.urandom(4).hex(), turn.id, call_id, arguments, time.time()
    )
    uow.commit(approvals.ask(request))
    turn.asking = turn.asking or asyncio.Lock()
    choice: Choice = "once"
    async with turn.asking:
        # The answer to an earlier question may cover this one too.
        if (concern := review()) and not concern.forbidden and turn.approver:
            choice = await _ask(turn, turn.approver, uow, request, concern, settings.timeout)
            if choice in ("session", "always"):
                scope = turn.grant_scope if choice == "session" else ""
                uow.stage(*(approvals.grant(pattern, scope) for pattern in concern.grants))
        await uow.commit(approvals.close(request.id))
    # A standing refusal may have been saved while the question was open.
    return _REFUSALS.get(choice) or _forbidden(review())


def _forbidden(concern: Concern | None) -> str | None:
    return f"This is never allowed: {concern.reason}" if concern and concern.forbidden else None


async def _ask(
    turn: Turn, approver: Approver, uow: UnitOfWork, request: Request, concern: Concern, timeout: float
) -> Choice:
    about: dict[str, Any] = {
        "command": concern.action,
        "description": concern.reason,
        "pattern_key": next(iter(concern.grants), ""),
        "pattern_keys": list(concern.grants),
        "session_key": turn.session.row.key.text,
        "surface": "gateway" if turn.in_chat else "cli",
    }
    await uow.emit(PreApprovalRequest(**about))
    uow.commit()
    try:
        async with asyncio.timeout(timeout):
            choice = await approver(turn, request, concern)
    except TimeoutError:
        choice = "timeout"
    log.info("An approval was settled", request=request.id, choice=choice, session=turn.session.id)
    await uow.emit(PostApprovalResponse(**about, choice=choice))
    return choice


def _refuse_unattended(turn: Turn, concern: Concern) -> str:
    cure = concern.how_to_allow
    log.warning("Refused a call that needs approval, since nobody can be asked", session=turn.session.id)
    if cure and turn.role.approves and cure not in turn.refusals:
        turn.refusals.append(cure)
    return (
        f"This needs approval ({concern.reason}) and nobody can be asked, so it did not run. {cure}".strip()
    )
