"""Reading the event log for people: pages of events and turns, and one turn as a waterfall."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from hermes_gateway.hooks import catalog
from hermes_gateway.service.control.abridged import abridged
from hermes_gateway.store import events, hook_calls, turns
from hermes_gateway.store.events import LoggedEvent
from hermes_gateway.store.sessions import TurnRow
from hermes_gateway.store.sqlite.connection import Connection
from hermes_gateway.workbench.samples import WorkbenchError

MAX_TRACED = 5000

Json = dict[str, Any]
Show = Callable[[str], str]


class PageLimits(msgspec.Struct, frozen=True):
    """The size of one page of events."""

    shown: int = 100
    #: A page looks through at most this many events, since their names have no index.
    searched: int = 100_000


DEFAULT_LIMITS = PageLimits()


def matching(connection: Connection, patterns: Sequence[str], ids: range, limit: int) -> list[LoggedEvent]:
    """Return the events that fit the patterns, newest first.

    With several patterns, the result may also hold slash commands that fit none.
    """
    names = [name for name in catalog.EVENTS if any(catalog.matches(each, name) for each in patterns)]
    of_commands = [each for each in patterns if each.startswith("command:") or catalog.is_glob(each)]
    commands = "*" if len(of_commands) > 1 else "".join(of_commands)
    return events.latest(connection, ids, names, commands, limit)


def event_page(
    connection: Connection, pattern: str, before: int, show: Show, limits: PageLimits = DEFAULT_LIMITS
) -> Json:
    """Return one page of `events`. Its `older` is the `before` of the next page, or 0 if there is none."""
    end = before or events.newest_id(connection) + 1
    ids = range(max(0, end - limits.searched), end)
    found = matching(connection, [pattern], ids, limits.shown)
    older = found[-1].id if len(found) == limits.shown else ids.start
    oldest = events.after(connection, 0, 1)
    return {
        "events": [
            {"type": "event", "at": it.at, "event": it.name, "turn": f"{it.turn_id:x}" if it.turn_id else ""}
            | {"platform": it.platform, "chat_id": it.chat_id, "payload": _payload(connection, it, show)}
            for it in found
        ],
        "older": older if oldest and older > oldest[0].id else 0,
    }


def turn_page(connection: Connection, before: str, show: Show, limit: int = 50) -> list[Json]:
    rows = turns.up_to(connection, _turn_id(before) - 1 if before else turns.LAST, limit)
    return [_summary(row) | {"message": _user_message(connection, row.id, show)} for row in rows]


def trace(connection: Connection, turn: str, show: Show) -> Json:
    """Return a turn's timeline, by default the latest finished one. Times are ms from its first span."""
    rows = turns.up_to(connection, _turn_id(turn) if turn else turns.LAST, 1)
    if not turn and not rows:
        raise WorkbenchError('No turn has finished yet. `hermes fake say "hello"` makes one.')
    turn_id = _turn_id(turn) if turn else rows[0].id
    if not (logged := events.of_turn(connection, turn_id, MAX_TRACED)):
        raise WorkbenchError(f"The log has no turn {turn_id:x}. `hermes trace --list` shows the latest ones.")
    spans = [span for event in logged for span in _spans(connection, event, show)]
    spans += [
        _span("hook", name, start, seconds, result, event)
        for name, event, start, seconds, result in hook_calls.spans_of(connection, turn_id)[:MAX_TRACED]
    ]
    spans.sort(key=lambda span: span["start_ms"])
    zero = spans[0]["start_ms"] if spans else logged[0].at * 1000
    for span in spans:
        span["start_ms"] = round(span["start_ms"] - zero, 3)
    about = {"turn": f"{turn_id:x}", "platform": logged[0].platform, "user_id": logged[0].user_id}
    about |= _summary(rows[0]) if rows and rows[0].id == turn_id else {"outcome": "no answer yet"}
    return about | {
        "message": _user_message(connection, turn_id, show),
        "started_at": zero / 1000,
        "total_ms": round(max((span["start_ms"] + span["ms"] for span in spans), default=0), 3),
        "spans": spans,
    }


def _turn_id(text: str) -> int:
    if not re.fullmatch(r"[0-9a-fA-F]{1,15}", text):
        raise WorkbenchError(
            "A turn's id is hexadecimal, as in the log. `hermes trace --list` shows the latest ones."
        )
    return int(text, 16)


def _summary(row: TurnRow) -> Json:
    fields = msgspec.structs.asdict(row)
    return {"turn": f"{fields.pop('id'):x}", **fields}


def _payload(connection: Connection, event: LoggedEvent, show: Show) -> Json:
    payload: Json = abridged(events.expand(connection, event, with_history=False), show)
    return payload


def _user_message(connection: Connection, turn_id: int, show: Show) -> str:
    for event in events.of_turn(connection, turn_id, 12):
        if event.name.startswith("command:"):
            return f"/{event.name.removeprefix('command:')}"
        if event.name == "pre_llm_call":
            return str(_payload(connection, event, show)["user_message"] or "")
    return ""


def _span(kind: str, name: str, start: float, seconds: float, result: str, detail: str) -> Json:
    times = {"start_ms": start * 1000, "ms": round(max(seconds, 0) * 1000, 3)}
    return {"kind": kind, "name": name, **times, "result": result, "detail": detail}


def _spans(connection: Connection, event: LoggedEvent, show: Show) -> Iterator[Json]:
    if event.name in ("post_api_request", "api_request_error"):
        it = msgspec.json.decode(event.payload)
        if usage := it.get("usage"):
            result, detail = "ok", f"{usage['prompt_tokens']} tokens in, {usage['output_tokens']} out"
        else:
            result, detail = "error", abridged(it["error"]["message"], show)
        yield _span("model", it["model"], it["started_at"], it["api_duration"], result, detail)
    elif event.name == "post_tool_call":
        it = _payload(connection, event, show)
        seconds = it["duration_ms"] / 1000
        detail = it["error_message"] or msgspec.json.encode(it["args"]).decode()
        yield _span("tool", it["tool_name"], event.at - seconds, seconds, it["status"], detail[:300])
    elif event.name == "subagent_start":
        it = _payload(connection, event, show)
        yield _span(
            "event", event.name, event.at, 0, "ok", f"{it['child_subagent_id']} {it['child_goal'][:300]}"
        )
    elif event.name == "subagent_stop":
        it = _payload(connection, event, show)
        seconds, result = it["duration_ms"] / 1000, it["child_status"].replace("completed", "ok")
        name, detail = it["child_subagent_id"], it["child_summary"][:300]
        yield _span("child", name, event.at - seconds, seconds, result, detail)
    elif event.name == "message:sent":
        it = msgspec.json.decode(event.payload)
        seconds = it["duration_ms"] / 1000
        yield _span("delivery", it["platform"], event.at - seconds, seconds, "ok", it["origin"])
    elif event.name in ("message:inbound", "pre_approval_request") or event.name.startswith("command:"):
        yield _span("event", event.name, event.at, 0, "ok", "")
    elif event.name == "post_approval_response":
        yield _span("event", event.name, event.at, 0, "ok", msgspec.json.decode(event.payload)["choice"])
