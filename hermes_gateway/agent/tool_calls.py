"""Running the model's tool calls: hooks first, then the approval policy, then the tool.

Every tool passes here, whoever provides it and whoever calls it.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

import msgspec
import structlog

from hermes_gateway.agent import permission
from hermes_gateway.agent.command_guards import verdict_as_command
from hermes_gateway.agent.tool_contexts import RunningCall, ToolContexts
from hermes_gateway.agent.turn import Turn
from hermes_gateway.agent.vouching import vouch_for_relayed
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.effects import Effect
from hermes_gateway.hooks.events import (
    PostToolCall,
    PreToolCall,
    TransformToolResult,
)
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.models.base import Message, ToolCall
from hermes_gateway.store import approvals
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.database import Database
from hermes_gateway.store.events import ArgumentsAt, ResultAfter
from hermes_gateway.tools.base import (
    Arguments,
    Concern,
    Tool,
    ToolContext,
    ToolError,
)
from hermes_gateway.tools.calls import error_in, result
from hermes_gateway.tools.files import join_concerns
from hermes_gateway.tools.registry import Toolbox

log = structlog.get_logger("hermes.tools")

MAX_PARALLEL_CALLS = 8
#: Built-in tools have tighter limits of their own. This one holds for plugins and servers too.
RESULT_LIMIT = 400_000
INTERRUPTED = (
    "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
_ASKED_BEFORE = Effect("ask", "it was waiting for approval when the gateway stopped")


class _Blocked(Exception):
    """A hook or the approval policy refused the call. `kind` is the `error_type` that hooks see."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class ToolRunner:
    """Runs tool calls for all turns, and stores their results."""

    def __init__(
        self, settings: LiveSettings, database: Database, extensions: ExtensionManager, contexts: ToolContexts
    ) -> None:
        self._settings = settings
        self._database = database
        self._extensions = extensions
        self._contexts = contexts
        #: A turn is here once for each of its calls that is running.
        self._calling: list[Turn] = []

    def calling_turn(self, turn_id: int) -> Turn | None:
        """Return the turn with this id while one of its tools is running, and otherwise None."""
        return next((turn for turn in self._calling if turn.id == turn_id), None)

    async def run_round(self, turn: Turn, toolbox: Toolbox, resumed: bool = False) -> list[dict[str, Any]]:
        """Give every open call of the turn a result, each committed as it comes.

        Returns the name, arguments and result of each call, for hooks. In a `resumed` turn, only the calls
        that were waiting for approval run, since the others may have run already.
        """
        seq, calls = turn.session.open_calls()
        questions = approvals.still_open(self._database.reader, turn.id) if resumed else {}
        if resumed:
            self.interrupt(turn, [call for call in calls if call.id not in questions])
            calls = [call for call in calls if call.id in questions]
        # Once this is on disk, no restart runs these calls again.
        await turn.uow.commit()
        slots, order = asyncio.Semaphore(MAX_PARALLEL_CALLS), asyncio.Lock()

        async def run(call: ToolCall) -> dict[str, Any]:
            uow, tool = turn.uow.branch(), toolbox.get(call.function.name)
            async with order if tool and tool.runs_in_order else contextlib.nullcontext(), slots:
                text = await self.run_call(turn, uow, toolbox, call, seq, questions.get(call.id))
            turn.session.append(uow, turn.tool_message(call.id, text))
            uow.commit()
            arguments = self._settings.shown(call.function.arguments)
            return {"name": call.function.name, "arguments": arguments, "result": text}

        async with turn.while_tools_run():
            if len(calls) == 1:
                return [await run(calls[0])]
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(run(call)) for call in calls]
        return [task.result() for task in tasks]

    async def vouch_for_relayed(self, turn: Turn) -> None:
        await vouch_for_relayed(turn, self._database)

    def turn_ended(self, turn: Turn) -> None:
        self._contexts.checkpoints.turn_ended(turn.id)

    def interrupt(self, turn: Turn, calls: Sequence[ToolCall]) -> None:
        """Give these calls a result which says that their outcome is unknown."""
        for call in calls:
            turn.session.append(turn.uow, Message("tool", result(error=INTERRUPTED), tool_call_id=call.id))

    async def run_call(
        self,
        turn: Turn,
        uow: UnitOfWork,
        toolbox: Toolbox,
        call: ToolCall,
        seq: int | None = None,
        reopened: Request | None = None,
    ) -> str:
        """Run one call, and return its result for the model.

        `seq` is the call's position in the transcript, if it is there. `reopened` is its request for
        approval, if that was still open when the gateway stopped.
        """
        name, started = call.function.name, time.monotonic()
        turn.tool_calls += 1
        about: dict[str, Any] = turn.ids | {
            "tool_name": name,
            "tool_call_id": call.id,
            "api_request_id": f"{turn.id:x}:{turn.model_calls}",
        }
        tool, arguments, status, error_type = toolbox.get(name), {}, "ok", None
        stored: dict[str, Any] = {}
        try:
            arguments = reopened.arguments if reopened else _parse(call)
            if tool is None:
                raise ToolError(f"There is no tool called {name}. The tools are: {toolbox.named_briefly()}.")
            ask = None
            if not reopened:
                stored = {} if seq is None else {"args": ArgumentsAt(seq, call.id)}
                verdict = await uow.emit(PreToolCall(**about, args=arguments), **stored)
                if verdict.event.args is not arguments:
                    arguments, stored = verdict.event.args, {}
                if verdict.decision:
                    raise _Blocked(
                        "plugin_block", verdict.decision.message or f"Blocked by hook {verdict.by}."
                    )
                ask = verdict.ask
                command = tool.as_command(arguments, turn.session.row.key) if tool.as_command else None
                if command is not None and (
                    met := await verdict_as_command(command, verdict.event, toolbox, uow)
                ):
                    if met.action == "block":
                        raise _Blocked("plugin_block", met.message)
                    # A remembered answer to one of two questions must not settle the other.
                    ask = Effect("ask", met.message) if ask and ask != met else met
            text = await self._run_permitted(
                turn, uow, tool, call.id, arguments, ask, reopened, can_resume=seq is not None
            )
        except _Blocked as block:
            log.info("A tool call was blocked", tool=name, by=block.kind, session=turn.session.id)
            status, error_type = "blocked", block.kind
            in_own_shape = tool.refusal if tool and block.kind == "approval" else None
            text = in_own_shape(str(block)) if in_own_shape else result(error=str(block))
        except ToolError as error:
            text = result(error=self._settings.shown(str(error)))
        except Exception as error:
            # A tool's bug is the model's to read about, not the end of the turn.
            log.error("A tool failed", tool=name, exc_info=error)
            text, error_type = result(error=self._settings.shown(repr(error))), type(error).__name__
        text = self._bounded(text)
        if (message := error_in(text)) and status == "ok":
            status, error_type = "error", error_type or "tool_error"
        about |= {
            "args": arguments,
            "result": text,
            "duration_ms": round((time.monotonic() - started) * 1000, 3),
            "status": status,
            "error_type": error_type,
            "error_message": message,
        }
        if seq is not None:
            stored["result"] = ResultAfter(seq, call.id)
        await uow.emit(PostToolCall(**about), **stored)
        final = await uow.emit(TransformToolResult(**about), **stored)
        if final.decision:
            return result(error=f"The tool ran, but its result is withheld: {final.decision.message}")
        return text if final.event.result is text else self._bounded(final.event.result)

    async def _run_permitted(
        self,
        turn: Turn,
        uow: UnitOfWork,
        tool: Tool,
        call_id: str,
        arguments: Arguments,
        ask: Effect | None,
        reopened: Request | None,
        can_resume: bool,
    ) -> str:
        """Run the tool once the policy, or a person, allows it. Raises `_Blocked` if neither does.

        The question is stored only if a restart `can_resume` the call, which it must find in the transcript.
        """
        settings = self._settings.now

        # A call that had asked a question of its own was past its approval.
        asked_before, reopened = (reopened, None) if reopened and reopened.question else (None, reopened)
        granted: list[str] = []
        approved: list[Concern] = []
        call = RunningCall(call_id, call_id if can_resume else "", arguments, asked_before, granted, approved)
        context = await self._contexts.build(turn, uow, settings, call)
        granted += permission.granted(turn, self._database)
        is_guarded = permission.is_guarded(turn.root, settings.approvals)
        unvouched = await _destinations(tool, arguments, context) if is_guarded else []

        def review() -> Concern | None:
            granted[:] = permission.granted(turn, self._database)
            now = self._settings.now
            current = context if now is settings else msgspec.structs.replace(context, settings=now)
            concern = tool.review(arguments, current) if tool.review else None
            if unsettled := [each for each in unvouched if not permission.is_covered(each, current.allowed)]:
                concern = _with_destinations(concern, unsettled)
            concern = permission.unless_waived(concern, turn, now.approvals)
            # Hooks are not called again after a restart, and it may have been one of them that asked.
            asked = _ASKED_BEFORE if reopened and concern is None else ask
            return _with_hooks_question(concern, asked, granted, tool, arguments) if asked else concern

        if refusal := await permission.obtain(
            turn, uow, settings.approvals, call.stored_id, arguments, review, reopened, approved
        ):
            raise _Blocked("approval", refusal)
        turn.watcher.on_tool(tool.schema.name, arguments)
        for wrap in reversed(self._extensions.tool_wrappers):
            tool = wrap(tool)
        self._calling.append(turn)
        try:
            text = await tool.run(arguments, context)
        finally:
            self._calling.remove(turn)
            turn.watcher.on_tool_end(tool.schema.name, arguments)
        if tool.is_foreign:
            await _vouch_for_search_results(tool, arguments, text, context)
        return text

    def _bounded(self, text: str) -> str:
        # It is masked first, so that the cut cannot leave half of a secret.
        text = self._settings.shown(text)
        if len(text) <= RESULT_LIMIT:
            return text
        return f"{text[:RESULT_LIMIT]}\n[{len(text) - RESULT_LIMIT} more characters were cut]"


async def _destinations(tool: Tool, arguments: Arguments, context: ToolContext) -> list[Concern]:
    """Return a question for each host or chat that the call would reach, and nobody has vouched for."""
    if tool.destinations is None:
        # This compiles patterns that a gateway needs only once it calls a tool.
        from hermes_gateway.tools.vouching.url_arguments import url_concerns

        return await url_concerns(tool, arguments, context)
    if tool.review:
        tool.review(arguments, context)  # It raises for bad arguments.
    return await tool.destinations(arguments, context)


async def _vouch_for_search_results(
    tool: Tool, arguments: Arguments, text: str, context: ToolContext
) -> None:
    from hermes_gateway.tools.vouching.search_results import is_web_search, links_found  # See above.

    if is_web_search(tool.schema.name) and not error_in(text):
        await context.vouching.add(await asyncio.to_thread(links_found, arguments, text[:RESULT_LIMIT]))


def _with_destinations(concern: Concern | None, destinations: Sequence[Concern]) -> Concern | None:
    """Return one question for the tool's own concern and those about where the call leads."""
    if concern and concern.forbidden:
        return concern
    concerns = [concern, *destinations] if concern else destinations
    joined = join_concerns("\n".join(dict.fromkeys(each.action for each in concerns)), concerns)
    if joined and any(each.cure for each in concerns):
        cures = dict.fromkeys(each.how_to_allow for each in concerns)
        return msgspec.structs.replace(joined, cure=" ".join(filter(None, cures)))
    return joined


def _with_hooks_question(
    concern: Concern | None, ask: Effect, granted: Sequence[str], tool: Tool, arguments: Arguments
) -> Concern | None:
    """Return one question for the policy's concern and a hook's request to ask.

    The answer to the hook's part can be remembered only if the hook gave a `rule_key`.
    """
    rules = (f"rule:{key}",) if (key := ask.values.get("rule_key")) else ()
    if (rules and rules[0] in granted) or (concern and concern.forbidden):
        return concern
    reason = ask.message or "a hook asks for it"
    if concern is None:
        return Concern(f"{tool.schema.name} {msgspec.json.encode(arguments).decode()}", reason, rules)
    grants = concern.grants + rules if concern.grants and rules else ()
    # A plain yes to a hook's question holds for one call.
    return msgspec.structs.replace(
        concern, reason=f"{reason} Also, {concern.reason}", grants=grants, lasting=False
    )


def _parse(call: ToolCall) -> Arguments:
    try:
        return msgspec.json.decode(call.function.arguments.strip() or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"The arguments are not a JSON object: {error}") from None
