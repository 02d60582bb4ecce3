"""Whether a tool call in an answer's text is meant to run, or is only being shown.

A call runs if it ends the answer, outside any code block, and nothing suggests that it is an example.
It is *marked* if a token such as `<tool_call>` opens it, and only then may other text come before it.
"""

import html
import json
import re
from typing import Any

from msgspec import Struct

from hermes_gateway.models.base import Function, Request
from hermes_gateway.models.tool_calls.call_formats import broken_call, read_calls
from hermes_gateway.models.tool_calls.call_markers import CALL_MARKER, OPENING_CALL, has_own_notation
from hermes_gateway.models.tool_calls.code_spans import outside_code
from hermes_gateway.outside_json import fix_surrogates

_MARKER = re.compile(CALL_MARKER)
_FENCE = re.compile(r"\s*+```(?:json|xml|python)?\n")
#: The word for an example in many languages, but not in a name such as example.com.
_EXAMPLE = (
    r"(?:e[xjs][ae]mp[li]|beispiel|voorbeeld)\w*+(?![./]\w)"
    r"|пример|示例|例如|例子|例えば|예시|ví dụ|contoh|örnek"
)
_CALL = r"(?:tool|function)[ _-]?call"
#: Searched in what the model says before a call. It matches the last sentence, or a quotation's margin.
_INTRODUCES_EXAMPLE = re.compile(
    rf"(?:{_EXAMPLE}|e\.g\.|for instance|like (?:this|so)|looks? like|syntax|\bhow\b.*{_CALL}"
    r"|\bwould (?:be|look|send|write|emit))(?:(?![.!?] ).)*+\s*\Z"
    r"|^(?:>| {4}|\t).*\Z",
    re.I | re.M,
)
_ASKS_ABOUT_CALLS = re.compile(_CALL, re.I)
_ASKS_TO_BE_SHOWN = re.compile(rf"{_EXAMPLE}|(?:would|'d) (?:you )?(?:send|call|write|look)", re.I)
_ASKS_FOR_JSON = re.compile(r"(?<![\w./-])json\b(?! files?\b)", re.I)
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
#: Spacing, quotes, escapes, and the numbers that `read_file` puts before lines.
_LAYOUT = re.compile(r"""\\++[nrt]?|[\s"']++|(?<!\d)\d++\|""")


class Reading(Struct, frozen=True):
    """An answer's text, split into prose and tool calls."""

    text: str
    calls: list[Function] = []
    #: A tool whose call was left as text because it may be an example or a quotation.
    not_run: str = ""


def read_text_calls(text: str, request: Request, model: str, is_cut: bool) -> Reading:
    """Split an answer into its prose and the calls that are meant to run.

    `is_cut` says that the model did not stop by its own choice, so that its last call may be partial.
    """
    fence = _FENCE.match(text)
    marker = next(outside_code(_MARKER, text), None)
    if not (marker or fence or re.match(OPENING_CALL, text)):
        return Reading(text)
    # A marker may also stand inside the arguments of an unmarked call.
    if marker and re.match(OPENING_CALL, text) and read_calls(text)[0]:
        marker = None
    if marker:
        prose, written, fence = text[: marker.start()].rstrip(), text[marker.start() :], None
        if _is_in_example(text[: marker.start()], written) or (prose and not has_own_notation(model)):
            return Reading(text)
    else:
        prose, written = "", text[fence.end() if fence else 0 :]
    calls, rest = read_calls(written)
    # A marked call of an unknown tool is passed on if it stands alone, so that the model hears of its slip.
    if (prose or not marker) and not all(request.tool_named(name) for name, _ in calls):
        return Reading(text)
    if _was_asked_for(request, bool(marker)):
        return Reading(text)
    if quoted := _first_quoted(calls, written, request):
        return Reading(text, not_run="" if fence or rest else quoted)
    if calls and not (rest or fence):
        return Reading(
            prose, [Function(name, json.dumps(given, ensure_ascii=False)) for name, given in calls]
        )
    if not fence and (marker or is_cut) and request.tool_named(name := broken_call(rest, is_cut)):
        # These arguments are no JSON, so nothing runs and the model is told to try again.
        return Reading(prose, [Function(name, written)])
    return Reading(text, not_run=calls[0][0] if calls and not (prose or (fence and rest)) else "")


def _is_in_example(before: str, written: str) -> bool:
    # A fence after the call gives away a code block inside another, whose start looked like an end.
    return bool(_INTRODUCES_EXAMPLE.search(before[-300:])) or written.rstrip().endswith("```")


def _was_asked_for(request: Request, is_marked: bool) -> bool:
    """Whether the person wants to see such text as the answer."""
    asked = next((it.content or "" for it in reversed(request.messages) if it.role == "user"), "")
    if is_marked:
        return bool(_ASKS_TO_BE_SHOWN.search(asked) and _ASKS_ABOUT_CALLS.search(asked))
    return bool(request.answer_schema or _ASKS_FOR_JSON.search(asked) or _ASKS_TO_BE_SHOWN.search(asked))


def _first_quoted(calls: list[tuple[str, dict[str, Any]]], written: str, request: Request) -> str:
    """The tool of a call that stands in the same notation in anything that the model was given, if any.

    A model that puts an instruction into its own notation has decided to follow it, and is not quoting.
    """
    given = (request.system, *(it.content or "" for it in request.messages if it.role != "assistant"))
    written = _without_layout(written)
    for name in dict.fromkeys(name for name, _ in calls):
        # The name with the word before it, such as `name:look` or `function=look`, tells the notation.
        head = re.search(rf"(?:\w{{1,12}}\W{{1,2}})?{re.escape(name)}\(?", written)
        sources = [_without_layout(text) for text in given if name in text]
        sources = [source for source in sources if (head[0] if head else name) in source]
        for arguments in (arguments for called, arguments in calls if called == name):
            values = [_without_layout(value) for value in arguments.values() if isinstance(value, str)]
            if any(all(value in source for value in values) for source in sources):
                return name
    return ""


def _without_layout(text: str) -> str:
    """Normalise a text so that it equals its copy in a tool's result, which is JSON of a file or a page."""
    unescaped = _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return _LAYOUT.sub("", html.unescape(fix_surrogates(unescaped)))
