"""A reply as it is put together from a stream, whatever the API."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.models.base import Extras, Function, Message, ModelError, Reply, Request, ToolCall, Usage
from hermes_gateway.models.inline_reasoning import (
    after_unopened_reasoning,
    without_opening_reasoning,
    without_tags,
)
from hermes_gateway.models.live_text import LiveText
from hermes_gateway.models.tool_calls.arguments import fit_arguments
from hermes_gateway.models.tool_calls.call_markers import has_own_notation, may_hold_call

T = TypeVar("T")

#: The most text and arguments in one answer, as UTF-8, and also the most reasoning that is kept of it.
#: An answer is copied several times on its way, and this much still fits a machine with 256 MB.
MAX_CONTENT_BYTES = 3 << 20
READABLE_REASONING_CHARS = 8000
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def is_json_object(text: str) -> bool:
    try:
        _decode_object(text)
    except (ValueError, RecursionError):
        return False
    return True


def sendable_arguments(call: ToolCall) -> str:
    """Return the call's arguments, or `{}` if they are broken, which would fail every later request."""
    return call.function.arguments if is_json_object(call.function.arguments) else "{}"


def _whole(value: Any) -> Any:
    """Return a copy of JSON data in which surrogate pairs are joined, and a lone surrogate is U+FFFD."""
    return outside_json.decode(json.dumps(value))


def _with_whole_keys(entries: dict[str, Any]) -> dict[str, Any]:
    return {outside_json.fix_surrogates(key): value for key, value in entries.items()}


class PartialCall(msgspec.Struct):
    """A tool call whose arguments are still arriving in pieces."""

    id: str = ""
    name: str = ""
    arguments: list[str] = []

    def function(self) -> Function:
        # Arguments are JSON inside JSON, so half of a character can also be an escape within them.
        written = outside_json.fix_surrogates("".join(self.arguments).strip())
        return Function(
            self.name or "unnamed", outside_json.repair_unicode(written.encode()).decode() or "{}"
        )


class Answer(ABC):
    """Collects the events of one response, and builds the `Reply`. A subclass reads one API's events."""

    def __init__(self) -> None:
        self.calls: list[PartialCall] = []
        self.opaque: dict[str, Any] = {}
        #: It is named as in Chat Completions, and stays empty when the stream is cut.
        self.finish_reason = ""
        self.usage = Usage()
        self.model = ""
        #: The stream's last event has come.
        self.ended = False
        #: This is given the text as it comes, if somebody is watching.
        self.live: LiveText | None = None
        #: Known after `reply`: the text began with reasoning that had only a closing tag.
        self.had_unopened_reasoning = False
        #: Known after `reply`: the tool whose call was left in the text, since it may be an example.
        self.call_not_run = ""
        #: The start of the reasoning, as far as the server sends it in readable form.
        self._readable_reasoning = ""
        #: The level of reasoning that the request asked for.
        self.effort = ""
        self._size = self._reasoning_size = 0
        self._text: list[str] = []
        #: Some text that was read holds half of a surrogate pair.
        self._has_halves = False
        self._first_half = ""

    @abstractmethod
    def read(self, event: bytes) -> None:
        """Take in one event's data. Raises `Refusal` if it is an error."""

    def _decode(self, decoder: msgspec.json.Decoder[T], event: bytes) -> T:
        """Decode an event. A lone surrogate is kept, because its other half may open the next event."""
        try:
            return decoder.decode(event)
        except (msgspec.DecodeError, UnicodeError):
            shape: Any = decoder.type
            outside_json.decode(event, shape)  # It raises if the event has any other fault.
        self._has_halves = True
        fields = json.loads(event.decode(errors="replace"), object_hook=_with_whole_keys)
        read: T = msgspec.convert(fields, shape)
        return read

    def _counted(self, piece: str) -> str:
        """Add a piece of text or arguments to the answer's size, and return it. Raises past the limit."""
        self._size += len(piece) if piece.isascii() else len(piece.encode(errors="replace"))
        if self._size > MAX_CONTENT_BYTES:
            raise ModelError(f"Its answer is larger than {MAX_CONTENT_BYTES >> 20} MiB.")
        return piece

    def _has_room_for(self, reasoning: str) -> bool:
        """Count a piece of reasoning, and return whether to keep it. Past the limit, none is kept."""
        self._reasoning_size += len(reasoning.encode(errors="replace"))
        return self._reasoning_size <= MAX_CONTENT_BYTES

    def add_readable_reasoning(self, piece: object) -> None:
        if isinstance(piece, str) and (room := READABLE_REASONING_CHARS - len(self._readable_reasoning)):
            self._readable_reasoning += piece[:room]

    def add_text(self, piece: str) -> None:
        if self._has_halves:
            piece, self._first_half = self._first_half + piece, ""
            if "\ud800" <= piece[-1:] <= "\udbff":
                piece, self._first_half = piece[:-1], piece[-1]
            piece = outside_json.fix_surrogates(piece)
        # This runs for every token, so the usual case is counted without a call.
        if piece.isascii() and (size := self._size + len(piece)) <= MAX_CONTENT_BYTES:
            self._size = size
        else:
            self._counted(piece)
        self._text.append(piece)
        if self.live:
            self.live.add(piece)

    @property
    def has_text(self) -> bool:
        return any(piece.strip() for piece in self._text)

    def close(self) -> None:
        """Finish after the last event. `finish_reason` is then empty only if the stream was cut."""
        if self._reasoning_size > MAX_CONTENT_BYTES:
            self.opaque = {}
        if self._has_halves:
            if self._first_half:
                self._first_half = ""
                self.add_text("\ufffd")
            self.calls = [
                PartialCall(*_whole([it.id, it.name, ["".join(it.arguments)]])) for it in self.calls
            ]
            self.opaque, self.model, self.finish_reason = _whole(
                [self.opaque, self.model, self.finish_reason]
            )
        # Proxies also mark the end of a stream that broke behind them, which half a call gives away.
        if not self.finish_reason and self._has_end_mark() and (self.calls or self.has_text):
            is_whole = all(is_json_object(call.function().arguments) for call in self.calls)
            self.finish_reason = "stop" if is_whole else ""

    def _has_end_mark(self) -> bool:
        """Return whether the server showed, other than by a finish reason, that it had no more to send."""
        return self.ended

    def reply(self, request: Request, name: str, origin: str, expects_reasoning: bool = False) -> Reply:
        """Build the reply, with reasoning removed from the text and calls in the text made real.

        `expects_reasoning` says that the model's last answers had reasoning with only a closing tag.
        """
        # Any of the calls may be cut short when the model did not stop by its own choice.
        is_cut = self.finish_reason in ("length", "content_filter")
        text = self._without_reasoning(request, name, expects_reasoning)
        written: list[Function] = []
        if request.tools and may_hold_call(text):
            # Its many patterns take milliseconds to compile, and most servers parse calls themselves.
            from hermes_gateway.models.tool_calls.text_calls import read_text_calls

            reading = read_text_calls(text, request, name, is_cut)
            text, written, self.call_not_run = reading.text, reading.calls, reading.not_run
        text = text if text.strip() else ""
        if self.live:
            self.live.finish(text)
        # Some servers parse a call and leave its text in the answer as well.
        made = self.calls or [PartialCall("", call.name, [call.arguments]) for call in written]
        calls = _tool_calls(() if is_cut else made, request)
        # A message with extras is rewritten for the wire, which a call with broken arguments needs.
        plain = not self.opaque and all(is_json_object(call.function.arguments) for call in calls)
        extras = None if plain else Extras(opaque=self.opaque or None, origin=origin)
        message = Message("assistant", text or (None if calls else ""), calls, extras=extras)
        finish_reason = "tool_calls" if calls else self.finish_reason
        reasoning = _whole(self._readable_reasoning) if request.reasoning.is_shown else ""
        return Reply(
            message, finish_reason, self.plausible_usage(), self.model or name, reasoning, self.effort
        )

    def plausible_usage(self) -> Usage:
        """Return the usage, or none if it cannot be true and would undo the caps or overflow the database."""
        return self.usage if all(0 <= it < 2**32 for it in msgspec.structs.astuple(self.usage)) else Usage()

    def _without_reasoning(self, request: Request, model: str, is_expected: bool) -> str:
        whole = text = "".join(self._text)
        if has_own_notation(model):
            answer = after_unopened_reasoning(text, request.messages, is_expected=is_expected)
            # A closing tag with nothing after it is more likely what was asked for.
            if answer is not None and (answer.strip() or self.calls):
                text, self.had_unopened_reasoning = answer, True
        text = without_opening_reasoning(text, request.messages)
        if request.reasoning.is_shown:
            self.add_readable_reasoning(without_tags(whole.rstrip().removesuffix(text.strip())))
        return text


def _tool_calls(made: Sequence[PartialCall], request: Request) -> tuple[ToolCall, ...]:
    calls: dict[str, ToolCall] = {}
    for call in made:
        call_id = call.id if call.id and call.id not in calls else f"call_{os.urandom(12).hex()}"
        function = call.function()
        if tool := request.tool_named(function.name):
            function = Function(tool.name, fit_arguments(function.arguments, tool.parameters))
        calls[call_id] = ToolCall(call_id, function)
    return tuple(calls.values())
