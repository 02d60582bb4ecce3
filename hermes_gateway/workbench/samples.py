"""Realistic sample payloads. The catalog gives each event's keys and types, and this module the values."""

import difflib
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.hooks import catalog, events
from hermes_gateway.hooks.events import Event

QUESTION = "How full is the disk?"
ANSWER = "The root file system is 41% full."
SESSION = "20260105_093000_5f3a9c1e"
_OUTPUT = "Filesystem  Size  Used Avail Use% Mounted on\n/dev/sda1    80G   33G   47G  41% /"
_RESULT = msgspec.json.encode({"output": _OUTPUT, "exit_code": 0, "error": None}).decode()
_ASKED = [{"role": "user", "content": QUESTION}]
_ANSWERED = {"role": "assistant", "content": ANSWER}
_MODEL = "example-model"

#: The sample value of each key. A key that is not here gets its default, or else the blank of its type.
_VALUES: dict[str, Any] = {
    **dict.fromkeys(("message", "user_message", "text"), QUESTION),
    **dict.fromkeys(("response", "response_text", "assistant_response", "final_response"), ANSWER),
    **dict.fromkeys(("session_id", "old_session_id", "task_id"), SESSION),
    **dict.fromkeys(("model", "response_model"), _MODEL),
    **dict.fromkeys(("conversation_history", "request_messages"), _ASKED),
    **dict.fromkeys(("is_first_turn", "completed", "retryable"), True),
    **dict.fromkeys(("api_call_count", "message_count", "compression_count", "parts"), 1),
    "new_session_id": "20260105_101500_8b21d7e4",
    "turn_id": "647a0c3e1b200",
    "api_request_id": "647a0c3e1b200:1",
    "message_id": "4711",
    "user_name": "owner",
    "origin": "reply",
    "reason": "new_session",
    "loaded": ["my-hook"],
    "iteration": 2,
    "tool_names": ["terminal"],
    "tools": [{"name": "terminal", "arguments": '{"command": "df -h"}', "result": _RESULT}],
    "tool_name": "terminal",
    "tool_call_id": "call_1",
    "args": {"command": "df -h"},
    "command": "df -h",
    "output": _OUTPUT,
    "result": _RESULT,
    "status": "ok",
    "duration_ms": 12.5,
    "changed_paths": ["notes.md"],
    "turn_exit_reason": "answered",
    "provider": "custom",
    "base_url": "https://models.example/v1",
    "api_mode": "chat_completions",
    "request": {"method": "POST", "body": {"model": _MODEL, "messages": _ASKED}},
    "tool_count": 9,
    "approx_input_tokens": 1200,
    "request_char_count": 4800,
    "api_duration": 0.8,
    "finish_reason": "stop",
    "assistant_message": _ANSWERED,
    "assistant_content_chars": len(ANSWER),
    "usage": {"input_tokens": 1200, "output_tokens": 12, "prompt_tokens": 1200, "total_tokens": 1212}
    | dict.fromkeys(("cache_read_tokens", "cache_write_tokens", "reasoning_tokens"), 0),
    "status_code": 503,
    "max_retries": 3,
    "description": "it is not known to be read-only",
    "pattern_key": "rm",
    "pattern_keys": ["rm"],
    "surface": "gateway",
    "choice": "once",
    "parent_session_id": SESSION,
    "parent_turn_id": "647a0c3e1b200",
    "child_session_id": "20260105_093002_c41e77a0",
    "child_subagent_id": "647a0c3e3f100",
    "child_role": "leaf",
    "child_goal": QUESTION,
    "child_summary": ANSWER,
    "child_status": "completed",
    "job_id": "5f3a9c1e8b21",
    "job_name": "Disk report",
    "due_at": "2026-01-05T09:00:00+00:00",
    "count": 1,
}
#: The values of keys that mean something else in one event than in the others.
_VALUES_BY_EVENT: dict[type[Event], dict[str, Any]] = {
    events.GatewayShutdown: {"reason": "stop"},
    events.MessageOutbound: {"text": ANSWER},
    events.PostLlmCall: {"conversation_history": [*_ASKED, _ANSWERED]},
    events.PostApiRequest: {"response": {"model": _MODEL, "finish_reason": "stop"}},
    events.ApiRequestError: {
        "reason": "ModelError",
        "error": {"type": "ModelError", "message": "Overloaded"},
    },
    events.SubagentStop: {"duration_ms": 1250},
    events.CronMissed: {"reason": "The gateway was not running."},
    events.PreApprovalRequest: {"command": "rm -r build"},
    events.PostApprovalResponse: {"command": "rm -r build"},
}
_ARGUMENTS = {"command": "df -h", "path": "notes.md", "urls": ["https://example.com/"]}
_BLANKS: dict[object, object] = {str: "", int: 0, float: 0.0, bool: False}
_JSON_BLANKS = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


class WorkbenchError(ValueError):
    """A request to the workbench is wrong. The text says how to correct it."""


def did_you_mean(word: str, known: Any) -> str:
    """Return a sentence that suggests the closest known word, or "" if none is close."""
    near = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f' Did you mean "{near[0]}"?' if near else ""


def event_called(name: str) -> type[Event]:
    """Return the class of the event with this name, or raise `WorkbenchError`."""
    if event := catalog.event_named(name):
        return event
    fitting = ", ".join(each for each in catalog.EVENTS if catalog.matches(name, each))
    raise WorkbenchError(catalog.why_never_fires(name) or f"{name} is a pattern. Name one event: {fitting}.")


def arguments_for(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return sample values for the required arguments of a tool with this JSON schema."""

    def value(name: str, about: Mapping[str, Any]) -> object:
        blank = _ARGUMENTS.get(name, _JSON_BLANKS.get(str(about.get("type")), "example"))
        return next(iter(about.get("enum") or ()), blank)

    known = parameters.get("properties") or {}
    return {name: value(name, known.get(name, {})) for name in parameters.get("required") or ()}


def sample(name: str, source: Source, *changes: Mapping[str, Any]) -> Event:
    """Build a sample event with `changes` applied. A key of those may be a path, such as `args.command`."""
    event, now = event_called(name), time.time()
    known = _VALUES | _VALUES_BY_EVENT.get(event, {}) | {"started_at": now - 0.8, "ended_at": now}
    known |= {key: getattr(source, key) for key in ("platform", "chat_id", "user_id", "chat_type")}
    known |= {"platforms": [source.platform], "sender_id": source.user_id}
    known["session_key"] = SessionKey.of_chat(Source(source.platform, source.chat_id)).text
    if event is events.Command:
        typed = "new" if catalog.is_glob(name) else name.removeprefix("command:")
        known |= {"command": typed, "raw_command": typed, "args": ""}
    payload = {
        field.name: known[field.name] if field.name in known else _blank(field)
        for field in msgspec.structs.fields(event)
    }
    for change in changes:
        for path, value in change.items():
            if (key := path.partition(".")[0]) not in payload:
                raise WorkbenchError(
                    f'{name} has no key "{key}".{did_you_mean(key, payload)} It has: {", ".join(payload)}.'
                )
            payload = _with(payload, path.split("."), value)
    try:
        return msgspec.convert(payload, event)
    except msgspec.ValidationError as error:
        raise WorkbenchError(
            f"That is no {name}: {error}. `hermes hooks events {name}` gives the types."
        ) from None


def _blank(field: msgspec.structs.FieldInfo) -> object:
    if not field.required:
        return field.default
    return [] if field.type == list[str] else _BLANKS.get(field.type)


def _with(values: Any, path: list[str], value: object) -> dict[str, Any]:
    old: dict[str, Any] = values if isinstance(values, dict) else {}
    return old | {path[0]: _with(old.get(path[0]), path[1:], value) if path[1:] else value}
