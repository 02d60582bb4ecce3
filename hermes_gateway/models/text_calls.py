"""Whether a tool call in an answer's text is meant to run, or is only being shown.

A call runs if it ends the answer, outside any code block, and nothing suggests that it is an example.
It is *marked* if a token such as `<tool_call>` opens it, and only then may other text come before it.
"""

import json
import re

from msgspec import Struct

from hermes_gateway.models.base import Function, Request
from hermes_gateway.models.call_markers import CALL_MARKER, OPENING_CALL
from hermes_gateway.models.code_spans import first_outside_code

_MARKER = re.compile(CALL_MARKER)
_FENCE = re.compile(r"\s*+```(?:json|xml|python)?\n")
_INTRODUCES_EXAMPLE = re.compile(
    r"(?:example|e\.g\.|for instance|like (?:this|so)|looks? like|\bwould\b|syntax|示例|例如).*\s*\Z"
    r"|^(?:>| {4}|\t).*\Z",
    re.I | re.M,
)
_ASKS_ABOUT_CALLS = re.compile(r"(?:tool|function)[ _-]?call", re.I)
_ASKS_TO_BE_SHOWN = re.compile(r"example(?!\.\w)|示例|(?:would|'d) (?:you )?(?:send|call|write|look)", re.I)
_ASKS_FOR_JSON = re.compile(r"(?<![\w./-])json\b", re.I)
_NAMED = re.compile(r'(?:"name": ?"|<function=|invoke name=")([\w-]+)')


class Reading(Struct, frozen=True):
    """An answer's text, parted into what is said and what is called."""

    text: str
    calls: list[Function] = []
    #: A tool whose call opens the answer in a form that may be an example, so that it was left as text.
    not_run: str = ""


def read_text_calls(text: str, request: Request, is_cut: bool = False) -> Reading:
    """`is_cut` says that the model did not stop by its own choice, so that its last call may be partial."""
    if not request.tools:
        return Reading(text)
    fence = _FENCE.match(text)
    if fence or re.match(OPENING_CALL, text):
        start, is_marked = 0, False
    elif marker := first_outside_code(_MARKER, text):
        start, is_marked = marker.start(), True
    else:
        return Reading(text)
    from hermes_gateway.models.call_formats import ends_like_a_call, read_calls

    said, written = text[:start], text[fence.end() if fence else start :]
    calls, rest = read_calls(written)
    offered = {tool.name for tool in request.tools}
    # A marked call of an unknown tool is passed on if it stands alone, so that the model hears of its slip.
    if not ((is_marked and not said.strip()) or all(name in offered for name, _ in calls)):
        return Reading(text)
    if _is_shown(said, written, request, is_marked):
        return Reading(text)
    if calls and not (rest or fence):
        return Reading(
            said.rstrip(), [Function(name, json.dumps(given, ensure_ascii=False)) for name, given in calls]
        )
    named = _NAMED.search(rest[:200])
    if not fence and named and named[1] in offered and (is_cut or (is_marked and ends_like_a_call(rest))):
        # These arguments are no JSON, so nothing runs and the model is told to try again.
        return Reading(said.rstrip(), [Function(named[1], written)])
    return Reading(text, not_run=calls[0][0] if calls and not (said.strip() or (fence and rest)) else "")


def _is_shown(said: str, written: str, request: Request, is_marked: bool) -> bool:
    """Whether the model introduces an example, was asked for one, or repeats what it has just read."""
    if _INTRODUCES_EXAMPLE.search(said[-300:]) or (request.answer_schema and not is_marked):
        return True
    core = _bare(written).strip("`")
    for message in reversed(request.messages):
        content = message.content or ""
        if message.role != "assistant" and core in _bare(content):
            return True
        if message.role == "user":
            asks_for_json = _ASKS_FOR_JSON.search(content)
            if is_marked:
                return bool(_ASKS_TO_BE_SHOWN.search(content) and _ASKS_ABOUT_CALLS.search(content))
            return bool(asks_for_json or _ASKS_TO_BE_SHOWN.search(content))
    return False


def _bare(text: str) -> str:
    """Without spacing or escapes, as a tool's result is JSON in which a file's quotes are escaped."""
    return "".join(text.replace("\\n", "").replace("\\", "").split())
