"""A reply as it is put together from a stream, whatever the API."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.models.base import Extras, Function, Message, ModelError, Reply, ToolCall, Usage

T = TypeVar("T")

#: Text, reasoning and arguments together, as UTF-8. An answer is copied several times on its way, and
#: this much still fits a machine with 256 MB.
MAX_CONTENT_BYTES = 3 << 20
_OPEN, _CLOSE = "<think>", "</think>"
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def is_json_object(text: str) -> bool:
    try:
        _decode_object(text)
    except (ValueError, RecursionError):
        return False
    return True


def sendable_arguments(call: ToolCall) -> str:
    """Servers parse the calls in a history, so one broken call would fail every later request."""
    return call.function.arguments if is_json_object(call.function.arguments) else "{}"


def _whole(value: Any) -> Any:
    """A copy of JSON data in which the halves of each character are joined, and a lone half is U+FFFD."""
    return outside_json.decode(json.dumps(value))


def _with_whole_keys(entries: dict[str, Any]) -> dict[str, Any]:
    return {outside_json.whole_characters(key): value for key, value in entries.items()}


class PartialCall(msgspec.Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []


class Answer(ABC):
    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.calls: list[PartialCall] = []
        self.opaque: dict[str, Any] = {}
        #: In the words of Chat Completions. It stays empty when the stream is cut.
        self.finish_reason = ""
        self.usage = Usage()
        self.model = ""
        #: The stream's last event has come.
        self.ended = False
        self._on_text = on_text
        self._size = 0
        self._text: list[str] = []
        self._held = ""
        self._thinking = False
        #: Some text that was read holds half of a surrogate pair.
        self._has_halves = False
        self._first_half = ""

    @abstractmethod
    def read(self, event: bytes) -> None:
        """Take in one event's data. Raises `Refusal` if it is an error."""

    def _decode(self, decoder: msgspec.json.Decoder[T], event: bytes) -> T:
        """Half of a character is kept for now, because its other half may open the next event."""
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
        """Every piece that the answer keeps passes here, so that its size is bounded."""
        self._size += len(piece.encode(errors="replace"))
        if self._size > MAX_CONTENT_BYTES:
            raise ModelError(f"Its answer is larger than {MAX_CONTENT_BYTES >> 20} MiB.")
        return piece

    def say(self, piece: str) -> None:
        if self._has_halves:
            piece, self._first_half = self._first_half + piece, ""
            if "\ud800" <= piece[-1:] <= "\udbff":
                piece, self._first_half = piece[:-1], piece[-1]
            piece = outside_json.whole_characters(piece)
        if self._text or (piece := self._past_thoughts(piece)):
            self._text.append(self._counted(piece))
            if self._on_text:
                self._on_text(piece)

    def _past_thoughts(self, piece: str) -> str:
        """Only a <think> block that opens the answer is reasoning. Later, the tag is the model's subject."""
        text, self._held = self._held + piece, ""
        while True:
            if self._thinking:
                _, closed, after = text.partition(_CLOSE)
                if not closed:
                    self._held = text[-len(_CLOSE) :]
                    return ""
                text, self._thinking = after, False
            start = text.lstrip()
            if start.startswith(_OPEN):
                text, self._thinking = start.removeprefix(_OPEN), True
            elif _OPEN.startswith(start):
                self._held = text[-200:]
                return ""
            else:
                return text.lstrip("\r\n")

    def reply(self, name: str, origin: str) -> Reply:
        if self._has_halves:
            if self._first_half:
                self._first_half = ""
                self.say("\ufffd")
            self.calls = [
                PartialCall(*_whole([it.id, it.name, ["".join(it.arguments)]])) for it in self.calls
            ]
            self.opaque, self.model, self.finish_reason = _whole(
                [self.opaque, self.model, self.finish_reason]
            )
        text = "".join(self._text) or ("" if self._thinking else self._held.strip())
        calls: dict[str, ToolCall] = {}
        # Any of the calls may be cut short when the model did not stop by its own choice.
        for call in self.calls if self.finish_reason not in ("length", "content_filter") else ():
            call_id = call.id if call.id and call.id not in calls else f"call_{os.urandom(12).hex()}"
            # Arguments are JSON inside JSON, so a half can also be an escape within them.
            arguments = outside_json.mended("".join(call.arguments).strip().encode()).decode() or "{}"
            calls[call_id] = ToolCall(call_id, Function(call.name or "unnamed", arguments))
        # A message with extras is rewritten for the wire, which a call with broken arguments needs.
        plain = not self.opaque and all(is_json_object(call.function.arguments) for call in calls.values())
        extras = None if plain else Extras(opaque=self.opaque or None, origin=origin)
        message = Message("assistant", text or (None if calls else ""), tuple(calls.values()), extras=extras)
        # A count that cannot be true would undo the daily caps, or be more than the database can hold.
        usage = self.usage if all(0 <= it < 2**32 for it in msgspec.structs.astuple(self.usage)) else Usage()
        return Reply(message, "tool_calls" if calls else self.finish_reason, usage, self.model or name)
