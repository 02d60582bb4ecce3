"""Anthropic's Messages API, with prompt caching.

A thinking block is valid only after the very system prompt, tools and messages that came before it,
and the gateway changes those: it trims history, reloads tools, and adds hook context to the current
message alone. So a reply with thinking keeps a digest of what came before it, and a count of the
earlier replies whose thinking was sent along. While the newest digest holds, that same run is sent
again. Once it fails none is, and the next reply's count of zero leaves them out for good.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
from aiohttp import ClientSession
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.models.base import Message, Request, ToolSchema, Usage
from hermes_gateway.models.clients.answer import Answer, PartialCall, sendable_arguments
from hermes_gateway.models.clients.images import Images, text_and_images
from hermes_gateway.models.clients.streaming import Json, StreamingModel, Tools
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.failures import Refusal
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.reasoning_effort import Form, nearest_levels

#: The API requires a cap, and thinking counts towards it.
DEFAULT_MAX_TOKENS = 16_384

_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 6000, "high": 12_000}
_CACHE = {"type": "ephemeral"}
_UNSAFE_IN_ID = re.compile(r"[^A-Za-z0-9_-]")
_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class AnthropicMessages(StreamingModel):
    """The client for `api_mode: anthropic_messages`."""

    QUIRKS: ClassVar = {
        "no temperature": "temperature",
        "no answer schema": r"output_config|output.format",
        "no old reasoning": r"bound to a different|`(redacted_)?thinking`",
    }

    def __init__(self, endpoint: Endpoint, http: ClientSession) -> None:
        path = "messages" if endpoint.base_url.endswith("/v1") else "v1/messages"
        # The version that the servers which copy this API know too.
        headers = {"anthropic-version": "2023-06-01"}
        # Short-lived keys are OAuth tokens, which are refused as an x-api-key.
        key_header = "authorization" if endpoint.key_command else "x-api-key"
        super().__init__(endpoint, Transport(endpoint, http, path, headers, key_header))

    def _tool(self, tool: ToolSchema) -> Json:
        schema: Json = {"type": "object"} | tool.parameters
        # Alternatives are refused at the top of a schema, so their properties are offered side by side.
        for keyword in ("oneOf", "anyOf", "allOf"):
            for branch in schema.pop(keyword, ()):
                offered = branch.get("properties", {}) if isinstance(branch, dict) else {}
                schema["properties"] = offered | schema.get("properties", {})
        return {"name": tool.name, "description": tool.description, "input_schema": schema}

    def _effort_forms(self, request: Request) -> list[Form]:
        """Newer models take only adaptive thinking with an effort, and older ones only a budget."""
        wanted = request.reasoning.effort
        if wanted in ("", "none"):
            return [Form(wanted, {"thinking": {"type": "disabled"}})] if wanted else []
        thinking = {"type": "adaptive"} | ({"display": "summarized"} if request.reasoning.is_shown else {})
        forms = [
            Form(level, {"thinking": thinking, "output_config": {"effort": level}})
            for level in nearest_levels(wanted)
            if level not in ("minimal", "ultra")
        ]
        # The answer needs room under the same cap.
        budget = min(_THINKING_BUDGETS.get(wanted, 32_000), self._cap(request) * 3 // 4)
        return [*forms, Form(wanted, {"thinking": {"type": "enabled", "budget_tokens": budget}})]

    def _cap(self, request: Request) -> int:
        return request.max_tokens or self.max_tokens or DEFAULT_MAX_TOKENS

    def _prepare(
        self, request: Request, images: Images, quirks: frozenset[str], tools: Tools
    ) -> tuple[Json, Answer]:
        turns = _turns(request.messages, images)
        thoughts = [
            (at, kept)
            for at, message in enumerate(request.messages)
            if message.extras and (kept := self._opaque(message))
        ]
        newest, kept = thoughts[-1] if thoughts else (0, {})
        digest = hashlib.sha256(outside_json.encode([request.system, tools]))
        digest.update(_encode_lines(turns[:newest]))
        holds = kept.get("after") == digest.hexdigest() and "no old reasoning" not in quirks
        thoughts = thoughts[-1 - kept["earlier"] :] if holds else []
        digest.update(_encode_lines(turns[newest:]))
        _mark_for_caching(request.messages, turns)
        for at, kept in thoughts:
            for position, block in kept["blocks"]:
                turns[at].content.insert(position, block)
        system = [{"type": "text", "text": request.system, "cache_control": _CACHE}]
        body: Json = {
            "model": self.name,
            "max_tokens": self._cap(request),
            "system": system if request.system.strip() else None,
            "tools": tools,
            "messages": _alternating(turns),
            "temperature": None if "no temperature" in quirks else request.temperature,
            "stream": True,
        }
        if request.answer_schema and "no answer schema" not in quirks:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.answer_schema}}
        return body, _MessagesAnswer({"after": digest.hexdigest(), "earlier": len(thoughts)})


_encode_lines = msgspec.json.Encoder().encode_lines


class _Turn(Struct, gc=False):
    role: str
    content: list[Json]


def _turns(messages: Sequence[Message], images: Images) -> list[_Turn]:
    """Return one turn for each message, without thinking blocks."""
    turns = []
    ids: dict[str, str] = {}
    used: set[str] = set()
    for message in messages:
        if message.role == "tool":
            call_id, text = ids.get(message.tool_call_id), message.content or ""
            turns.append(_Turn("user", [{"type": "tool_result", "tool_use_id": call_id, "content": text}]))
            continue
        text, shown = text_and_images(message, images)
        blocks: list[Json] = []
        for kind, data in shown:
            blocks.append({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
        if text.strip():
            blocks.append({"type": "text", "text": text})
        for call in message.tool_calls:
            # Other providers' ids may hold other characters, and may recur in a later turn.
            safe = _UNSAFE_IN_ID.sub("_", call.id)
            ids[call.id] = safe = f"{safe}_{len(used)}" if safe in used else safe
            used.add(safe)
            arguments = msgspec.Raw(sendable_arguments(call))
            blocks.append({"type": "tool_use", "id": safe, "name": call.function.name, "input": arguments})
        turns.append(_Turn(message.role, blocks or [{"type": "text", "text": "(empty)"}]))
    return turns


def _alternating(turns: list[_Turn]) -> list[_Turn]:
    """Join turns of one role that follow each other."""
    joined: list[_Turn] = []
    for turn in turns:
        if joined and joined[-1].role == turn.role:
            joined[-1].content += turn.content
        else:
            joined.append(turn)
    return joined


def _mark_for_caching(messages: Sequence[Message], turns: list[_Turn]) -> None:
    """Mark the end, and the ends of the last two turns, which stay the same when hook context changes."""
    ends = (at - 1 for at in range(len(messages) - 1, 0, -1) if messages[at].role == "user")
    for at in (len(messages) - 1, *itertools.islice(ends, 2)):
        turns[at].content[-1]["cache_control"] = _CACHE


class _Delta(Struct, gc=False):
    text: str = ""
    partial_json: str = ""
    thinking: str = ""
    signature: str = ""
    stop_reason: str | None = None


class _Start(Struct):
    model: str = ""
    usage: Json = {}


class _Event(Struct):
    type: str
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Start | None = None
    usage: Json | None = None


_EVENT = msgspec.json.Decoder(_Event)


class _MessagesAnswer(Answer):
    """Reads the events of Messages. `binding` holds the digest and count that are kept with thinking."""

    def __init__(self, binding: Json) -> None:
        super().__init__()
        self._binding = binding
        self._calls: dict[int, PartialCall] = {}
        self._thoughts: dict[int, tuple[Json, list[str]]] = {}
        self._counts: dict[str, Any] = {}
        #: Some proxies put a call's arguments into its first event, and stream none.
        self._whole_inputs: dict[int, str] = {}

    def read(self, event: bytes) -> None:
        if event == b"[DONE]":  # Proxies add it.
            return
        read = self._decode(_EVENT, event)
        if read.type == "content_block_delta" and read.delta:
            self._extend(read.index, read.delta)
        elif read.type == "content_block_start" and read.content_block:
            self._begin(read.index, read.content_block)
        elif read.type == "message_start" and read.message:
            self.model = read.message.model
            self._count(read.message.usage)
        elif read.type == "message_delta":
            if read.delta and read.delta.stop_reason:
                self.finish_reason = _FINISH_REASONS.get(read.delta.stop_reason, "stop")
            self._count(read.usage or {})
        elif read.type == "message_stop":
            self.ended = True
        elif read.type == "error":
            raise Refusal(event)

    def close(self) -> None:
        for block, pieces in self._thoughts.values():
            if block["type"] == "thinking":
                block["thinking"] = "".join(pieces)
                self.add_readable_reasoning(block["thinking"])
        for index, given in self._whole_inputs.items():
            if not any(self._calls[index].arguments):
                self._calls[index].arguments = [given]
        super().close()

    def _begin(self, index: int, block: Json) -> None:
        texts = msgspec.convert(
            [block.get(key) or "" for key in ("id", "name", "thinking", "text")], list[str]
        )
        call_id, name, thinking, text = texts
        if block.get("type") == "tool_use":
            self._calls[index] = PartialCall(call_id, name)
            self.calls.append(self._calls[index])
            self._whole_inputs[index] = self._counted(
                json.dumps(block.get("input") or {}, ensure_ascii=False)
            )
        elif block.get("type") in ("thinking", "redacted_thinking"):
            # This is its position among the blocks that go back, where all text is one block.
            position = len(self._thoughts) + len(self.calls) + self.has_text
            self._thoughts[index] = block, [thinking] if self._has_room_for(thinking) else []
            self.opaque |= self._binding
            self.opaque.setdefault("blocks", []).append([position, block])
        elif text:
            self.add_text(text)

    def _extend(self, index: int, delta: _Delta) -> None:
        if delta.text:
            self.add_text(delta.text)
        elif index in self._calls:
            self._calls[index].arguments.append(self._counted(delta.partial_json))
        elif index in self._thoughts:
            block, pieces = self._thoughts[index]
            if self._has_room_for(delta.thinking):
                pieces.append(delta.thinking)
            if delta.signature:
                block["signature"] = delta.signature

    def _count(self, usage: Json) -> None:
        self._counts |= {name: count for name, count in usage.items() if count}
        fresh, read, written, output = (
            msgspec.convert(self._counts.get(f"{name}_tokens", 0), int)
            for name in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        self.usage = Usage(fresh + read + written, output, read, written)
