"""Child turns, which `delegate_task` starts: their rights, their events and their results.

A child has a session of its own, and acts for its parent's person: with their role, their approvals and their
budget. It lacks the tools that reach past its task. Its goal is the model's text, so it vouches for nothing.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.agent.loop import Agent
from hermes_gateway.agent.questions import step_timeout_paused
from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Approver, Choice, Turn, TurnObserver, TurnResult
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.model import ModelSettings, ServerSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.hooks.events import Event, SubagentStart, SubagentStop
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.models.base import Model
from hermes_gateway.store import delegations as stored
from hermes_gateway.store import sessions
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.delegations import ChildRecord, ChildResult, ChildTask, Status
from hermes_gateway.store.schema import Write
from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import Concern, ToolError
from hermes_gateway.tools.registry import ToolRegistry

#: Tools and toolsets that no child has. `send_file` writes to the chat, as `send_message` does.
WITHHELD = frozenset({"clarify", "memory", "send_message", "send_file", "execute_code", "cronjob"})
INSTRUCTIONS = (
    "Another agent has handed you one task, and only it reads your answer. You cannot ask questions, so "
    "decide for yourself. When you are done, report what you did and found, which files you changed, and "
    "what failed or is left."
)
_SERVER_FIELDS = ServerSettings.__struct_fields__
_STATUSES: dict[str, Status] = {
    "answered": "completed",
    "stopped": "interrupted",
    "timeout": "timeout",
    "failed": "error",
}


class Child(Struct, frozen=True):
    """A child's turn, with the task and the turn that it came from."""

    turn: Turn
    index: int
    task: ChildTask
    #: `turn.parent` is the topmost turn, which for a grandchild is not this one.
    caller: Turn


class _ChildWatcher(TurnObserver):
    """Shows a child's tools and notices as its parent's, but not the text that it writes."""

    def __init__(self, parents: TurnObserver) -> None:
        self._parents = parents

    def on_tool(self, name: str, arguments: dict[str, Any]) -> None:
        self._parents.on_tool(name, arguments)

    def on_tool_end(self, name: str, arguments: dict[str, Any]) -> None:
        self._parents.on_tool_end(name, arguments)

    async def tell(self, text: str) -> None:
        await self._parents.tell(text)


class ChildRunner:
    """Builds children and runs them."""

    def __init__(
        self,
        recorder: EventRecorder,
        agent: Agent,
        tools: ToolRegistry,
        build_model: Callable[[Settings, str], Model | None],
    ) -> None:
        self._settings = recorder.settings
        self._database = recorder.database
        self._recorder = recorder
        self._agent = agent
        self._tools = tools
        self._build_model = build_model

    async def run_and_wait(
        self, parent: Turn, tasks: Sequence[ChildTask], request_id: str
    ) -> list[ChildResult]:
        """Run children within the parent's tool call. They take no slot, so they cannot wait for its own.

        With a `request_id`, a restart makes the call again, and the children go on where they were.
        """
        results: dict[int, ChildResult] = {}
        begun: dict[int, tuple[int, str]] = {}
        if request_id:
            earlier = await self._database.scan(partial(stored.children_of, session_id=parent.session.id))
            for session_id, record in earlier.items():
                if record.request_id == request_id:
                    begun[record.index] = record.turn_id, session_id
                    if record.result:
                        results[record.index] = record.result
        children = [
            await self.prepare(parent, task, index, *begun.get(index, (self._database.new_id(), "")))
            for index, task in enumerate(tasks)
            if index not in results
        ]
        # Several calls in one round share the limit.
        most = self._settings.now.delegation.max_concurrent_children
        room = parent.room_for_children = parent.room_for_children or asyncio.Semaphore(most)

        async def run(child: Child) -> None:
            turn = child.turn
            if request_id:
                turn.uow.stage(_record(child, request_id))
            async with room:
                result = results[child.index] = await self.run(child)
            if request_id:
                turn.uow.stage(_record(child, request_id, result))
            parent.changed_paths += turn.changed_paths
            parent.footnotes += turn.footnotes
            parent.refusals += [each for each in turn.refusals if each not in parent.refusals]
            await turn.uow.commit()

        owner = TaskSet()
        running = [owner.start(run(child)) for child in children]
        try:
            # Each step of a child has that timeout itself.
            with step_timeout_paused(parent):
                await owner.wait()
        except asyncio.CancelledError:
            if request_id and not parent.stopped:
                # The gateway is stopping, and they resume with their parent.
                owner.cancel()
            else:
                # A child that is stopped, unlike one that is cancelled, fires its events and is paid for.
                for child in children:
                    child.turn.stop()
            await owner.wait()
            raise
        finally:
            owner.cancel()
        for each in running:
            each.result()  # It raises what the child's task raised.
        return [results[index] for index in range(len(tasks))]

    async def prepare(
        self, parent: Turn, task: ChildTask, index: int, turn_id: int, session_id: str = ""
    ) -> Child:
        """Build a child, which resumes if its session is there. Raises `ToolError` if it has no model."""
        await self._tools.wait_until_complete()
        settings, root = self._settings.now.delegation, parent.root
        model_name, model = self._model_for(parent)
        # Under the parent's key it shares the parent's temporary folder, and belongs to the same person.
        key = parent.session.row.key.conversation.for_background_task(turn_id)
        uow = self._recorder.begin(parent.source, key, session_id, turn_id)
        # An extension's turn may hide its source, so that every guard applies whatever its `when` filter.
        uow.scope.source = parent.uow.scope.source
        if begun := sessions.by_id(self._database.reader, session_id) if session_id else None:
            session = Session(begun, sessions.context(self._database.reader, begun))
        else:
            session = Session.begin(uow, parent.source, key)
            uow.stage(stored.put_child(parent.session.id, session.id, ChildRecord(turn_id, index)))
        is_orchestrator = task.role == "orchestrator" and settings.orchestrator_enabled
        may_delegate = is_orchestrator and parent.depth + 1 < settings.max_spawn_depth
        withheld = WITHHELD if may_delegate else WITHHELD | {"delegate_task"}
        offered = self._agent.toolbox(parent).tools
        # Questions come one at a time, so that a plain /approve is never in doubt and may settle the next.
        root.asking = root.asking or asyncio.Lock()
        turn = Turn(
            id=turn_id,
            uow=uow,
            source=parent.source,
            session=session,
            role=parent.role,
            text=f"{task.goal}\n\nContext:\n{task.context}" if task.context else task.goal,
            first_seq=0 if begun else None,
            grants=parent.grants,
            tools=tuple(name for name, tool in offered.items() if withheld.isdisjoint((name, tool.toolset))),
            obeys_platform_toolsets=parent.obeys_platform_toolsets,
            workdir=parent.workdir,
            approver=self._approver(root, index),
            asking=root.asking,
            unguarded=parent.unguarded,
            bare=parent.bare,
            instructions=INSTRUCTIONS,
            model_name=model_name,
            model=model,
            max_iterations=min(settings.max_iterations, parent.max_iterations or settings.max_iterations),
            watcher=_ChildWatcher(root.watcher) if root.is_watched else TurnObserver(),
            payer=parent.payer,
            parent=root,
            depth=parent.depth + 1,
        )
        return Child(turn, index, replace(task, role="orchestrator" if may_delegate else "leaf"), parent)

    async def run(self, child: Child) -> ChildResult:
        """Run the child to its end. Its last step is left staged, to be committed with the result."""
        turn, session = child.turn, child.turn.session
        earlier_calls = sum(each.role == "assistant" for each in session.messages)
        if turn.first_seq is None:
            caller_id = f"{child.caller.id:x}" if child.caller.parent else None
            event = SubagentStart(**_about(child), parent_subagent_id=caller_id, child_goal=child.task.goal)
            await _emit_for_caller(child, event)
        limit, began = self._settings.now.delegation.child_timeout_seconds, time.monotonic()
        timer = asyncio.get_running_loop().call_later(limit, turn.stop) if limit else None
        turn.while_tools_run = partial(_as_guarded_as_parent, turn, turn.while_tools_run)
        try:
            ended = await self._agent.run(turn)
        finally:
            if timer:
                timer.cancel()
        # The loop's timers may fire a moment early.
        if limit and ended.outcome == "stopped" and time.monotonic() - began > limit - 0.01:
            ended = TurnResult(f"It passed `delegation.child_timeout_seconds`, {limit:g} s.", "timeout")
        return await self.end(child, ended, earlier_calls + turn.model_calls)

    async def end(self, child: Child, ended: TurnResult, api_calls: int) -> ChildResult:
        """Stage the end of the child's session, fire `subagent_stop`, and return the result."""
        turn, now = child.turn, time.time()
        status, seconds = _STATUSES.get(ended.outcome, "failed"), max(0.0, now - turn.session.row.started_at)
        summary, error = (ended.text, "") if status == "completed" else (_last_words(turn), _why(turn, ended))
        # It is masked first, so that the cut cannot leave half of a secret.
        summary = self._settings.shown(summary)
        if 0 < (most := self._settings.now.delegation.max_summary_chars) < len(summary):
            rest = f"[{len(summary) - most} more characters are in session {turn.session.id}]"
            summary = f"{summary[:most]}\n{rest}"
        turn.uow.stage(sessions.end(turn.session.id, now, "finished"))
        about = _about(child) | {"child_summary": summary, "child_status": status}
        await _emit_for_caller(child, SubagentStop(**about, duration_ms=round(seconds * 1000)))
        return ChildResult(child.index, status, summary, api_calls, round(seconds, 2), error)

    def _model_for(self, parent: Turn) -> tuple[str, Model | None]:
        """Return the values for a child's `Turn.model_name` and `Turn.model`."""
        settings = self._settings.now
        wanted, main = settings.delegation, settings.model
        provider = "" if wanted.provider.lower() == "auto" else wanted.provider
        own = {name: value for name in _SERVER_FIELDS if (value := getattr(wanted, name))}
        if not (provider or own):
            return (wanted.model, None) if wanted.model else (parent.model_name, parent.model)
        if wanted.base_url or provider.lower() not in ("", main.provider.lower()):
            # Another server is sent nothing that was meant for the main one.
            main = ModelSettings(main.default, provider or "custom", idle_timeout=main.idle_timeout)
        elif wanted.api_key or wanted.key_env or wanted.key_command:
            main = replace(main, api_key="", key_env="", key_command="")
        chosen = replace(main, default=wanted.model or main.default, **own)
        try:
            return "", self._build_model(replace(settings, model=chosen), "")
        except ConfigError as error:
            raise ToolError(f"The model that `delegation` names cannot be used. {error}") from None

    def _approver(self, root: Turn, index: int) -> Approver | None:
        """A child asks whoever its topmost parent would ask, and is refused where that one would be."""
        return partial(self._ask, root, root.approver, index) if root.approver else None

    async def _ask(
        self, root: Turn, approver: Approver, index: int, _child: Turn, request: Request, concern: Concern
    ) -> Choice:
        if self._settings.now.delegation.subagent_auto_approve and root.role.approves:
            return "once"
        # The goal is not shown, since the model could word it to look like a part of the question.
        return await approver(
            root, request, replace(concern, reason=f"{concern.reason} (subtask {index + 1})")
        )


def _as_guarded_as_parent(
    child: Turn, while_tools_run: Callable[[], AbstractAsyncContextManager[object]]
) -> AbstractAsyncContextManager[object]:
    """Begin a round of the child's tools. The person may have sent /yolo or /yolo off since the last one."""
    if root := child.parent:
        child.unguarded = root.unguarded = (
            root.is_unguarded_now() if root.is_unguarded_now else root.unguarded
        )
    return while_tools_run()


def _record(child: Child, request_id: str, result: ChildResult | None = None) -> Write:
    record = ChildRecord(child.turn.id, child.index, request_id, result)
    return stored.put_child(child.caller.session.id, child.turn.session.id, record)


def _about(child: Child) -> dict[str, Any]:
    caller = child.caller
    return {
        "parent_session_id": caller.session.id,
        "parent_turn_id": f"{caller.uow.scope.turn_id or caller.id:x}",
        "child_session_id": child.turn.session.id,
        "child_subagent_id": f"{child.turn.id:x}",
        "child_role": child.task.role,
    }


async def _emit_for_caller(child: Child, event: Event) -> None:
    """Log the event under the calling turn, where `hermes trace` looks, but in the child's transaction."""
    uow = child.turn.uow
    own, uow.scope = uow.scope, child.caller.uow.scope
    try:
        await uow.emit(event)
    finally:
        uow.scope = own


def _last_words(turn: Turn) -> str:
    said = (each.content for each in reversed(turn.session.messages) if each.role == "assistant")
    return next(filter(None, said), "")


def _why(turn: Turn, ended: TurnResult) -> str:
    if ended.outcome == "max_turns":
        return f"It used up its {turn.max_iterations} steps. `delegation.max_iterations` sets the limit."
    return ended.text or "It was stopped."
