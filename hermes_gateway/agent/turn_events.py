"""What hooks, the event log and the log are told as a turn begins, steps and ends."""

import asyncio
import time
from typing import Any

import structlog

from hermes_gateway.agent.turn import Turn, TurnResult
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.hooks import events
from hermes_gateway.models.base import Message, Model, ModelError
from hermes_gateway.store import sessions
from hermes_gateway.store.events import HistoryBefore, TextAt

log = structlog.get_logger("hermes.agent")

EXCERPT = 500


async def begin(turn: Turn, secrets: Secrets, model: Model, resumed: bool, is_first: bool) -> None:
    """Emit a turn's opening events, and collect the notes that hooks add to its message.

    A resumed turn has had its opening events, but needs those notes again.
    """
    session, uow, platform = turn.session, turn.uow, turn.source.platform
    if turn.in_chat and not resumed:
        message, logged = _excerpt(secrets, turn.text, turn.first_seq)
        await uow.emit(events.AgentStart(**_about_chat(turn), message=message), message=logged)
    if is_first and not resumed:
        await uow.emit(events.OnSessionStart(session_id=session.id, model=model.name, platform=platform))
    outcome = await uow.emit(
        events.PreLlmCall(
            **turn.ids,
            model=model.name,
            platform=platform,
            user_message=turn.text,
            conversation_history=session.public_messages,
            is_first_turn=is_first,
            sender_id=turn.source.user_id,
        ),
        user_message=TextAt(turn.first_seq or 0),
        conversation_history=HistoryBefore(session.row.next_seq),
    )
    if outcome.decision:
        raise ModelError(outcome.decision.message)
    turn.notes += outcome.notes


def step(turn: Turn, iteration: int, last_round: list[dict[str, Any]]) -> None:
    """Announce the next call to the model, with the results of the last round of tools."""
    step = events.AgentStep(
        platform=turn.source.platform,
        user_id=turn.source.user_id,
        session_id=turn.session.id,
        iteration=iteration,
        tool_names=[each["name"] for each in last_round],
        tools=last_round,
    )
    turn.uow.notify(step, tools=[{key: text[:200] for key, text in each.items()} for each in last_round])


async def verify(turn: Turn, model: Model, message: Message, attempt: int) -> str:
    """Return what hooks want done before a turn that wrote files may end, or "" if it may end."""
    if not turn.changed_paths:
        return ""
    event = events.PreVerify(
        session_id=turn.session.id,
        platform=turn.source.platform,
        model=model.name,
        attempt=attempt,
        final_response=message.content or "",
        changed_paths=sorted(set(turn.changed_paths)),
    )
    return "\n\n".join((await turn.uow.emit(event, final_response=TextAt(turn.session.row.next_seq))).notes)


async def end(turn: Turn, secrets: Secrets, model_name: str, result: TurnResult) -> None:
    """Emit a turn's closing events, and store and log its summary."""
    uow, source, outcome = turn.uow, turn.source, result.outcome
    if turn.in_chat:
        message, logged_message = _excerpt(secrets, turn.text, turn.first_seq)
        response, logged_response = _excerpt(secrets, result.text, result.seq)
        await uow.emit(
            events.AgentEnd(**_about_chat(turn), message=message, response=response),
            message=logged_message,
            response=logged_response,
        )
    await uow.emit(
        events.OnSessionEnd(
            **turn.ids,
            model=model_name,
            platform=source.platform,
            completed=outcome == "answered",
            interrupted=outcome in ("stopped", "timeout"),
            failed=outcome == "failed",
            turn_exit_reason=outcome,
        )
    )
    summary = sessions.TurnRow(
        turn.id,
        turn.session.id,
        source.platform,
        source.user_id,
        turn.started_at,
        round((time.time() - turn.started_at) * 1000, 1),
        outcome,
        model_name,
        turn.model_calls,
        turn.tool_calls,
        sum(each.prompt_tokens for each in turn.usage),
        sum(each.output_tokens for each in turn.usage),
        sum(each.cache_read_tokens for each in turn.usage),
    )
    uow.stage(sessions.add_turn(summary))
    # Two rounds of the loop from now the reply is being synced, so the line costs it no time.
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.call_soon, _log_summary, summary, source.chat_id)


def _excerpt(secrets: Secrets, text: str, seq: int | None) -> tuple[str, str | TextAt]:
    """Return the start of a text for hooks, and its form in the event log.

    The text is masked first, so that the cut cannot leave half of a secret.
    """
    masked = secrets.mask(text)
    excerpt = masked[:EXCERPT]
    return excerpt, TextAt(seq, EXCERPT) if masked is text and seq is not None else excerpt


def _log_summary(turn: sessions.TurnRow, chat: str) -> None:
    log.info(
        f"Turn {turn.outcome}",
        turn=f"{turn.id:x}",
        platform=turn.platform,
        chat=chat,
        user=turn.user_id,
        session=turn.session_id,
        ms=turn.duration_ms,
        model_calls=turn.model_calls,
        tool_calls=turn.tool_calls,
        tokens_in=turn.prompt_tokens,
        tokens_out=turn.output_tokens,
    )


def _about_chat(turn: Turn) -> dict[str, Any]:
    source = turn.source
    return {
        "platform": source.platform,
        "user_id": source.user_id,
        "chat_id": source.chat_id,
        "thread_id": source.thread_id,
        "chat_type": source.chat_type,
        "session_id": turn.session.id,
    }
