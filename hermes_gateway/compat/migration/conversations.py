"""Importing hermes-agent's conversations. Running it again takes only what is new."""

import json
from collections import Counter
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.agent.tool_calls import INTERRUPTED
from hermes_gateway.compat.migration import state_db
from hermes_gateway.compat.migration.state_db import Record
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.models.base import Function, Message, ToolCall
from hermes_gateway.store import sessions, state
from hermes_gateway.store.schema import Write, connect, transact
from hermes_gateway.store.sessions import SessionRow
from hermes_gateway.tools.calls import result

_OWNER = "migrate"
#: How hermes-agent marks content that is a list of parts.
_PARTS = "\0json:"


def import_conversations(home: Home, dry_run: bool) -> Counter[str]:
    """Import what is new, and return counts.

    `sessions` and `messages` count what was imported. `known` counts the sessions that had nothing new, and
    `diverged` those that have been continued here since.
    """
    counts: Counter[str] = Counter()
    database = connect(home.database) if home.database.exists() or not dry_run else None
    for record, rows in state_db.conversations(home.root / "state.db"):
        rows = [row for row in rows if row["role"] in ("user", "assistant", "tool")]
        done = (database and state.get(database, _OWNER, record["id"])) or 0
        ours = sessions.by_id(database, record["id"]) if database else None
        if len(rows) <= done:
            counts["known"] += bool(rows)
        elif (ours.next_seq if ours else 0) != done:
            counts["diverged"] += 1
        else:
            counts.update(sessions=1, messages=len(rows) - done)
            if database and not dry_run:
                row = _session(record)
                is_taken = sessions.current(database, row.key) is not None
                opening = [] if ours else _session_writes(row, record, is_taken)
                transact(database, [*opening, *_message_writes(row, rows, done)])
    return counts


def _session(record: Record) -> SessionRow:
    origin = _json(record.get("origin_json")) or record
    kind = origin.get("chat_type") or "dm"
    facts: dict[str, Any] = {
        key: str(origin.get(key) or "")
        for key in ("chat_id", "user_id", "thread_id", "user_name", "chat_name")
    }
    facts["chat_type"] = kind if kind in ("dm", "forum") else "group"
    platform = record["source"] or "cli"
    key = record.get("session_key") or f"{platform}:{record['id']}"
    if kind == "thread" and (channel := origin.get("parent_chat_id")):
        # In hermes-agent a Discord thread is a chat of its own, and here it belongs to its channel.
        key = key.replace(f":thread:{facts['chat_id']}:", f":group:{channel}:")
        facts["chat_id"] = str(channel)
    source = Source(platform, **facts)
    return SessionRow(record["id"], SessionKey(key), source, record["started_at"], record.get("title") or "")


def _session_writes(row: SessionRow, record: Record, is_taken: bool) -> list[Write]:
    """Return the writes that add a session. A chat's newest open one stays open, unless it has one here."""
    if record.get("ended_at") or is_taken or not record.get("session_key"):
        ended_at = record.get("ended_at") or row.started_at
        return [sessions.add(row), sessions.end(row.id, ended_at, "imported")]
    return [sessions.add(row)]


def _message_writes(session: SessionRow, rows: list[Record], done: int) -> list[Write]:
    messages = [_message(row) for row in rows]
    writes = [
        sessions.append(
            session.id, seq, rows[seq]["timestamp"] or session.started_at, msgspec.json.encode(message)
        )
        for seq, message in enumerate(messages)
        if seq >= done
    ]
    shown = _well_formed(
        [message for message, row in zip(messages, rows, strict=True) if row.get("active", 1)]
    )
    if done or shown != messages:
        writes.append(sessions.set_context(session.id, len(messages), shown))
    return [*writes, state.put(_OWNER, session.id, len(messages))]


def _message(row: Record) -> Message:
    content = str(row["content"] or "")
    if content.startswith(_PARTS):
        parts = _json(content.removeprefix(_PARTS))
        parts = parts if isinstance(parts, list) else [parts]
        content = "\n".join(
            str(each.get("text", "[an attachment]")) for each in parts if isinstance(each, dict)
        )
    calls = tuple(
        ToolCall(str(call["id"]), Function(str(function.get("name")), _arguments(function.get("arguments"))))
        for call in _json(row.get("tool_calls")) or ()
        if isinstance(call, dict) and call.get("id") and isinstance(function := call.get("function"), dict)
    )
    return Message(row["role"], content or (None if calls else ""), calls, row.get("tool_call_id") or "")


def _arguments(given: object) -> str:
    return given if isinstance(given, str) else json.dumps(given or {})


def _well_formed(messages: list[Message]) -> list[Message]:
    """Return the messages as a strict server wants them: a user first, none blank, one result per call."""
    kept: list[Message] = []
    unanswered_calls: list[str] = []
    for message in [*messages, None]:
        if message and message.role == "tool":
            if message.tool_call_id in unanswered_calls:
                unanswered_calls.remove(message.tool_call_id)
                kept.append(message)
            continue
        kept += [
            Message("tool", result(error=INTERRUPTED), tool_call_id=call_id) for call_id in unanswered_calls
        ]
        unanswered_calls = []
        if message and (message.tool_calls or (message.content or "").strip()):
            if not kept and message.role != "user":
                kept.append(Message("user", "(the conversation so far)"))
            kept.append(message)
            unanswered_calls = [call.id for call in message.tool_calls]
    return kept


def _json(text: object) -> Any:
    try:
        return outside_json.decode(text) if isinstance(text, str) else None
    except msgspec.DecodeError:
        return None
