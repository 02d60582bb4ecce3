"""Building the `ToolContext` that one call of a turn is given."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec import Struct

from hermes_gateway.agent import permission
from hermes_gateway.agent.tool_services import (
    StoredSessionState,
    TurnChangedFiles,
    TurnChildren,
    WaitingRunner,
)
from hermes_gateway.agent.turn import Turn
from hermes_gateway.agent.vouching import TurnVouching
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.events import TransformTerminalOutput
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.database import Database
from hermes_gateway.tools.base import (
    Arguments,
    Checkpoints,
    Concern,
    Executor,
    PolicyContext,
    RootTurn,
    ToolContext,
    Vision,
)


class RunningCall(Struct, frozen=True):
    """What a context needs to know of its call."""

    id: str
    #: The id under which its questions are stored. It is empty if no restart could resume the call.
    stored_id: str
    arguments: Arguments
    #: The question of its own that was open when the gateway stopped.
    asked_before: Request | None
    #: The runner fills these two in while it obtains permission.
    granted: list[str]
    approved: list[Concern]


class ToolContexts(Struct, frozen=True, kw_only=True):
    """The parts behind the services that a tool may use."""

    settings: LiveSettings
    database: Database
    extensions: ExtensionManager
    executor: Executor
    checkpoints: Checkpoints
    #: It is a function because child turns need the tools' runner, and are built after it.
    children: Callable[[], WaitingRunner]
    obeyed_paths: Callable[[], Iterable[Path]]
    vision: Callable[[Turn], Vision]
    offers: Callable[[Turn, str], bool]
    spend_speech: Callable[[Turn, float], None]

    async def build(self, turn: Turn, uow: UnitOfWork, settings: Settings, call: RunningCall) -> ToolContext:
        root = turn.root
        scripts = (*self.extensions.scripts, *self.obeyed_paths())
        return ToolContext(
            settings=settings,
            granted=call.granted,
            approved=call.approved,
            hook_scripts=scripts,
            workdir=turn.workdir,
            confined=permission.is_guarded(turn, settings.approvals)
            and await self.executor.can_confine(settings),
            attended=turn.approver is not None,
            source=turn.source,
            session_id=turn.session.id,
            session_key=turn.session.row.key,
            turn_id=turn.id,
            root_turn=RootTurn(root.id, root.session.id, root.first_seq),
            call_id=call.id,
            role=turn.role.name,
            tool_limit=turn.tools,
            offers=partial(self.offers, turn),
            plugin_credentials=partial(self.extensions.provided, "credentials"),
            scope=uow.scope,
            person=permission.TurnPerson(
                turn, uow, self.settings, self.database, call.id, call.arguments, call.asked_before
            ),
            children=TurnChildren(
                turn, uow, self.children, call.stored_id, call.arguments, call.asked_before
            ),
            state=StoredSessionState(turn.session.id, self.database),
            executor=self.executor,
            checkpoints=self.checkpoints,
            changed_files=TurnChangedFiles(turn),
            vouching=TurnVouching(
                root, PolicyContext(settings=settings, hook_scripts=scripts), self.database
            ),
            vision=self.vision(turn),
            spend_speech=partial(self.spend_speech, turn),
            follow_ups=turn.follow_ups,
            has_new_message=lambda: bool(turn.steering),
            filter_output=partial(self._filter_output, turn, uow),
        )

    async def _filter_output(self, turn: Turn, uow: UnitOfWork, command: str, output: str, code: int) -> str:
        event = TransformTerminalOutput(
            command=command, output=output, returncode=code, task_id=turn.session.id
        )
        outcome = await uow.emit(event, output=self.settings.shown(output)[:500])
        return f"[withheld: {outcome.decision.message}]" if outcome.decision else outcome.event.output
