"""OpenAI's Responses API. Nothing is stored at OpenAI: reasoning travels with the history, encrypted."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec
from aiohttp import ClientSession
from msgspec import Struct

from hermes_gateway.models.base import Message, Request, ToolSchema, Usage
from hermes_gateway.models.clients.answer import Answer, PartialCall, sendable_arguments
from hermes_gateway.models.clients.images import Images, text_and_images
from hermes_gateway.models.clients.streaming import Json, StreamingModel, Tools
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.failures import Refusal
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.reasoning_effort import Form, nearest_levels


class Responses(StreamingModel):
    """The client for `api_mode: codex_responses`."""

    QUIRKS: ClassVar = {
        "no temperature": "temperature",
        "no answer schema": r"text\.format|json_schema",
        "no reasoning": "[Ee]ncrypted content is not supported",
        "no old reasoning": "invalid_encrypted_content|of type 'reasoning'",
    }

    def __init__(self, endpoint: Endpoint, http: ClientSession) -> None:
        super().__init__(endpoint, Transport(endpoint, http, "responses"))

    def _tool(self, tool: ToolSchema) -> Json:
        # Strict, the default, would make every optional argument required.
        return {"type": "function", "strict": False, **msgspec.structs.asdict(tool)}

    def _effort_forms(self, request: Request) -> list[Form]:
        levels = nearest_levels(request.reasoning.effort)
        plain = [Form(level, {"reasoning": {"effort": level}}) for level in levels]
        if not request.reasoning.is_shown:
            return plain
        # Some accounts are refused summaries.
        summarised = [Form(level, {"reasoning": {"effort": level, "summary": "auto"}}) for level in levels]
        return [*summarised, *plain] or [Form("", {"reasoning": {"summary": "auto"}})]

    def _prepare(
        self, request: Request, images: Images, quirks: frozenset[str], tools: Tools
    ) -> tuple[Json, Answer]:
        echo = "no old reasoning" not in quirks
        body: Json = {
            "model": self.name,
            "instructions": request.system or None,
            "input": [item for message in request.messages for item in self._items(message, images, echo)],
            "tools": tools,
            "include": None if "no reasoning" in quirks else ["reasoning.encrypted_content"],
            "max_output_tokens": request.max_tokens or self.max_tokens,
            "temperature": None if "no temperature" in quirks else request.temperature,
            "store": False,
            "stream": True,
        }
        if request.answer_schema and "no answer schema" not in quirks:
            schema = {"name": "answer", "schema": request.answer_schema, "strict": False}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        return body, _ResponsesAnswer()

    def _items(self, message: Message, images: Images, echo: bool) -> Iterator[Json]:
        if message.role == "tool":
            output = message.content or ""
            yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": output}
        elif message.role == "user":
            text, shown = text_and_images(message, images)
            parts = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in shown]
            yield {
                "role": "user",
                "content": [{"type": "input_text", "text": text}, *parts] if shown else text,
            }
        else:
            opaque = self._opaque(message)
            yield from opaque.get("reasoning", ()) if echo else ()
            if message.content:
                yield {"role": "assistant", "content": message.content, **opaque.get("message", {})}
            for call in message.tool_calls:
                function = {"name": call.function.name, "arguments": sendable_arguments(call)}
                yield {"type": "function_call", "call_id": call.id, **function}


class _Item(Struct):
    type: str = ""
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    summary: Any = []
    encrypted_content: str | None = None
    phase: str | None = None


class _Details(Struct):
    reason: str | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct):
    model: str | None = None
    error: Any = None
    incomplete_details: _Details | None = None
    usage: _Usage | None = None


class _Event(Struct):
    type: str = "error"
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None


_EVENT = msgspec.json.Decoder(_Event)


class _ResponsesAnswer(Answer):
    """Reads the events of the Responses API."""

    #: An item of the output has begun and not ended.
    _is_in_item = False

    def read(self, event: bytes) -> None:
        if event == b"[DONE]":  # Proxies add it.
            self.ended = True
            return
        read = self._decode(_EVENT, event)
        if read.type in ("response.output_text.delta", "response.refusal.delta"):
            self.add_text(str(read.delta or ""))
        elif read.type in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.add_readable_reasoning(read.delta)
        elif read.type == "response.reasoning_summary_part.added":
            self.add_readable_reasoning("\n\n")
        elif read.type == "response.output_item.added" and read.item:
            self._is_in_item = True
            if read.item.type == "message" and self.has_text:
                self.add_text("\n\n")
        elif read.type == "response.output_item.done" and read.item:
            self._is_in_item = False
            self._keep(read.item)
        elif read.type in ("response.completed", "response.incomplete") and read.response:
            self._finish(read.response)
        elif read.type == "response.failed":
            raise Refusal(json.dumps(read.response and read.response.error).encode())
        elif read.type == "error":
            raise Refusal(event)

    def _has_end_mark(self) -> bool:
        return self.ended and not self._is_in_item

    def _keep(self, item: _Item) -> None:
        if item.type == "function_call":
            arguments = self._counted(item.arguments or "")
            self.calls.append(PartialCall(item.call_id or "", item.name or "", [arguments]))
        elif (
            item.type == "reasoning" and item.encrypted_content and self._has_room_for(item.encrypted_content)
        ):
            # With its id, the server would look for it, and for the item after it, among stored ones.
            kept = {key: getattr(item, key) for key in ("type", "summary", "encrypted_content")}
            self.opaque.setdefault("reasoning", []).append(kept)
        elif item.phase:
            self.opaque["message"] = {"phase": item.phase}

    def _finish(self, response: _Response) -> None:
        reason = response.incomplete_details and response.incomplete_details.reason
        self.finish_reason = (
            "content_filter" if reason == "content_filter" else "length" if reason else "stop"
        )
        self.model, self.ended = response.model or "", True
        usage = response.usage or _Usage()
        prompt, output = usage.input_tokens_details or _Details(), usage.output_tokens_details or _Details()
        self.usage = Usage(
            usage.input_tokens or 0,
            usage.output_tokens or 0,
            prompt.cached_tokens or 0,
            prompt.cache_write_tokens or 0,
            output.reasoning_tokens or 0,
        )
