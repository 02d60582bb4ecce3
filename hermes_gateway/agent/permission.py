"""Deciding whether a tool call that needs approval may run, by asking a person where there is one."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any

import structlog
from msgspec.structs import replace

from hermes_gateway.agent import questions
from hermes_gateway.agent.turn import Approver, Choice, Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Approvals
from hermes_gateway.hooks.events import PostApprovalResponse, PreApprovalRequest
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import approvals
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.database import Database
from hermes_gateway.store.question import Question
from hermes_gateway.tools.base import Arguments, Concern, ToolError

log = structlog.get_logger("hermes.approvals")

_REFUSALS = {
    "deny": "The user did not approve this, so it did not run. Do not try it another way.",
    "timeout": "Nobody approved this in time, so it did not run.",
}


def is_guarded(turn: Turn, settings: Approvals) -> bool:
    """False if questions and the sandbox are switched off, by /yolo or the settings."""
    return not turn.unguarded and settings.mode != "off"


def granted(turn: Turn, database: Database) -> list[str]:
    """Return the grants that hold for a turn. A child may reach the hosts and chats that its parent may."""
    inherited = granted(turn.parent, database) if turn.parent else []
    own = approvals.granted(database.reader, turn.grant_scope)
    return [*own, *turn.grants, *(grant for grant in inherited if grant.startswith(("host:", "chat:")))]


def is_covered(concern: Concern, allowed: Collection[str]) -> bool:
    """Whether earlier answers have settled the question."""
    return bool(concern.grants) and not concern.forbidden and all(it in allowed for it in concern.grants)


def unless_waived(concern: Concern | None, turn: Turn, settings: Approvals) -> Concern | None:
    """Drop a concern if questions are switched off. A standing refusal stays."""
    is_waived = concern and not concern.forbidden and not is_guarded(turn, settings)
    return None if is_waived else concern


async def obtain(
    turn: Turn,
    uow: UnitOfWork,
    settings: Approvals,
    call_id: str,
    arguments: Arguments,
    review: Callable[[], Concern | None],
    reopened: Request | None = None,
    approved: list[Concern] | None = None,
) -> str | None:
    """Return why the call may not run, or None once it may and that is on disk.

    The question is stored under `call_id`, so that a restart asks it again and then runs the call.
    Without a `call_id` it is not stored. The concern that gets a yes is added to `approved`.
    """
    concern = review()
    if refusal := _forbidden(concern):
        return refusal
    if concern and turn.approver is None:
        return _refuse_unattended(turn, concern)
    if concern is None and reopened is None:
        return None
    request = reopened or Request.new(turn.id, call_id, arguments)
    if call_id:
        uow.commit(approvals.ask(request))
    turn.asking = turn.asking or asyncio.Lock()
    choice: Choice = "once"
    async with turn.asking:
        # The answer to an earlier question may cover this one too.
        if (concern := review()) and not concern.forbidden and turn.approver:
            choice = await _ask(turn, turn.approver, uow, request, concern, settings.timeout)
            if approved is not None and choice not in _REFUSALS:
                approved.append(concern)
            if choice in ("session", "always") or (choice == "once" and concern.lasting):
                scope = "" if choice == "always" else turn.grant_scope
                uow.stage(*(approvals.grant(pattern, scope) for pattern in concern.grants))
        await uow.commit(approvals.close(request.id))
    # A standing refusal may have been saved while the question was open.
    return _REFUSALS.get(choice) or _forbidden(review())


class TurnPerson:
    """The person that a running tool can ask and tell things."""

    def __init__(
        self,
        turn: Turn,
        uow: UnitOfWork,
        settings: LiveSettings,
        database: Database,
        call_id: str,
        arguments: Arguments,
        asked_before: Request | None,
    ) -> None:
        """`asked_before` is the call's own question, if that was open when the gateway stopped."""
        self._call_id = call_id
        self._arguments = arguments
        self._asked_before = asked_before
        self._turn = turn
        self._uow = uow
        self._settings = settings
        self._database = database

    async def require_approval(self, concern: Concern) -> None:
        turn = self._turn

        def review() -> Concern | None:
            now = self._settings.now
            if is_covered(concern, {*granted(turn, self._database), *now.command_allowlist}):
                return None
            return unless_waived(concern, turn, now.approvals)

        # The question is not stored, since the tool has begun its work and a restart must not run it again.
        if refusal := await obtain(turn, self._uow, self._settings.now.approvals, "", {}, review):
            raise ToolError(refusal)

    async def ask(self, question: Question) -> str | None:
        turn, timeout = self._turn, self._settings.now.agent.clarify_timeout
        request = self._asked_before or Request.new(turn.id, self._call_id, self._arguments)
        return await questions.ask(turn, self._uow, request, question, timeout)

    async def tell(self, text: str) -> None:
        if self.is_watching:
            await self._turn.watcher.tell(text)
        elif text not in self._turn.footnotes:
            self.add_to_report(text)

    @property
    def is_watching(self) -> bool:
        return self._turn.is_watched

    def add_to_report(self, text: str) -> None:
        self._turn.footnotes.append(text)


def _forbidden(concern: Concern | None) -> str | None:
    return f"This is never allowed: {concern.reason}" if concern and concern.forbidden else None


async def _ask(
    turn: Turn, approver: Approver, uow: UnitOfWork, request: Request, concern: Concern, timeout: float
) -> Choice:
    if concern.details and (details := await concern.details()):
        concern = replace(concern, reason=f"{concern.reason}. {details}")
    about: dict[str, Any] = {
        "command": concern.action,
        "description": concern.reason,
        "pattern_key": next(iter(concern.grants), ""),
        "pattern_keys": list(concern.grants),
        "session_key": turn.session.row.key.text,
        "surface": "gateway" if turn.root.in_chat else "cli",
    }
    await uow.emit(PreApprovalRequest(**about))
    uow.commit()
    try:
        async with asyncio.timeout(timeout):
            with questions.step_timeout_paused(turn):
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
