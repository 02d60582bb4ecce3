"""Turns that answer no chat message: BOOT.md, jobs, `hermes chat`, and agents that extensions run."""

from typing import Any

from hermes_gateway.agent.loop import Agent
from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Turn, TurnResult
from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.envelope import Source
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store.database import Database


class HeadlessTurns:
    """Builds and runs turns for callers that have no inbox message behind them."""

    def __init__(self, recorder: EventRecorder, database: Database, agent: Agent) -> None:
        self._recorder = recorder
        self._database = database
        self._agent = agent

    def prepare(
        self,
        text: str,
        source: Source,
        *,
        session: Session | None = None,
        session_id: str = "",
        role: Role = OWNER,
        **options: Any,
    ) -> Turn:
        """Build a turn, in a new session unless one is given. `options` are fields of `Turn`."""
        turn_id = self._database.new_id()
        uow = self._recorder.begin(source, turn_id=turn_id)
        session = session or Session.begin(uow, source, session_id=session_id)
        uow.scope.session_key, uow.scope.session_id = session.row.key, session.id
        return Turn(id=turn_id, uow=uow, source=source, session=session, role=role, text=text, **options)

    async def run(self, turn: Turn) -> TurnResult:
        """Run the turn and commit its last step. Such a turn is never resumed after a crash."""
        result = await self._agent.run(turn)
        await turn.uow.commit()
        return result
