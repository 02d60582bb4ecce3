"""OpenAI's Chat Completions, as the many servers that copy it speak it."""

import json
from typing import Any, ClassVar

import msgspec
from aiohttp import ClientSession
from msgspec import Struct

from hermes_gateway.models.base import Message, Request, ToolSchema, Usage
from hermes_gateway.models.clients.answer import Answer, PartialCall, sendable_arguments
from hermes_gateway.models.clients.images import Images, text_and_images
from hermes_gateway.models.clients.streaming import REASONING_OFF, Json, StreamingModel, Tools
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.failures import Refusal
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.reasoning_effort import Form, nearest_levels

#: What Gemini documents for calls that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(StreamingModel):
    """The client for `api_mode: chat_completions`."""

    QUIRKS: ClassVar = {
        "max_completion_tokens": "max_completion_tokens",
        "no temperature": "temperature",
        "no stream_options": "stream_options",
        "no answer schema": "response_format|json_schema",
        REASONING_OFF: "reasoning_effort",
        "needs reasoning_content": r"reasoning_content.{0,80}(be passed|missing)|Missing.{0,9}reasoning_c",
        "needs signatures": "thought_signature",
    }

    def __init__(self, endpoint: Endpoint, http: ClientSession) -> None:
        super().__init__(endpoint, Transport(endpoint, http, "chat/completions"))

    def _tool(self, tool: ToolSchema) -> Json:
        return {"type": "function", "function": tool}

    def _effort_forms(self, request: Request) -> list[Form]:
        levels = nearest_levels(request.reasoning.effort)
        if self.provider == "openrouter":
            return [Form(level, {"reasoning": {"effort": level}}) for level in levels]
        return [Form(level, {"reasoning_effort": level}) for level in levels]

    def _prepare(
        self, request: Request, images: Images, quirks: frozenset[str], tools: Tools
    ) -> tuple[Json, Answer]:
        fill = "needs reasoning_content" in quirks or "needs signatures" in quirks
        messages: list[Message | Json] = [
            self._rewrite(message, images, quirks) if message.extras or fill else message
            for message in request.messages
        ]
        if request.system:
            messages.insert(0, {"role": "system", "content": request.system})
        cap = "max_completion_tokens" if "max_completion_tokens" in quirks else "max_tokens"
        body: Json = {
            "model": self.name,
            "messages": messages,
            "tools": tools,
            "stream": True,
            "stream_options": None if "no stream_options" in quirks else {"include_usage": True},
            "temperature": None if "no temperature" in quirks else request.temperature,
            cap: request.max_tokens or self.max_tokens,
        }
        answer = _ChatAnswer()
        if tools and REASONING_OFF in quirks:
            body["reasoning_effort"] = answer.effort = "none"
        if request.answer_schema and "no answer schema" not in quirks:
            schema = {"name": "answer", "schema": request.answer_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if self.provider == "openrouter" and "claude" in self.name:
            body["cache_control"] = {"type": "ephemeral"}  # Claude caches only when asked.
        return body, answer

    def _rewrite(self, message: Message, images: Images, quirks: frozenset[str]) -> Message | Json:
        """Return the wire form of a message that cannot be sent as it is stored."""
        if message.role == "tool":
            return msgspec.structs.replace(message, extras=None)
        if message.role == "user":
            text, shown = text_and_images(message, images)
            parts: list[Json] = [{"type": "text", "text": text}] if text else []
            parts += [{"type": "image_url", "image_url": {"url": image.url}} for image in shown]
            return {"role": "user", "content": parts if shown else text}
        wire = {"role": "assistant", "content": message.content, **self._opaque(message)}
        signatures = wire.pop("extra_content", {})
        if "needs reasoning_content" in quirks:
            wire.setdefault("reasoning_content", "")
        if not signatures and "needs signatures" in quirks:
            signatures = {"0": _UNSIGNED}
        for position, call in enumerate(message.tool_calls):
            function = {"name": call.function.name, "arguments": sendable_arguments(call)}
            sent = {"id": call.id, "type": "function", "function": function}
            if signature := signatures.get(str(position)):
                sent["extra_content"] = signature
            wire.setdefault("tool_calls", []).append(sent)
        return wire


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    #: The same text under the name that OpenRouter, vLLM and Ollama use. No server wants it back.
    reasoning: Any = None
    reasoning_details: list[Json] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    #: From a server that does not stream.
    message: _Delta | None = None
    finish_reason: str | None = None


class _Details(Struct, frozen=True):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    model: str | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)
_NO_DETAILS = _Details()


class _ChatAnswer(Answer):
    """Reads the chunks of Chat Completions, or a whole completion from a server that does not stream."""

    def __init__(self) -> None:
        super().__init__()
        self._positions: dict[int | None, int] = {}
        self._reasoning: list[str] = []
        #: The pieces of each block in `reasoning_details`, with the block and the key that gets them.
        self._detail_texts: list[tuple[Json, str, list[str]]] = []
        #: The last event was the answer in one piece, or the usage, which servers send after all else.
        self._is_summed_up = False

    def read(self, event: bytes) -> None:
        if event == b"[DONE]":
            self.ended = True
            return
        chunk = self._decode(_CHUNK, event)
        if chunk.error:
            raise Refusal(event)
        self.model = chunk.model or self.model
        if chunk.usage:
            self._count(chunk.usage)
        if not chunk.choices:
            self._is_summed_up = self._is_summed_up or self.usage.output_tokens > 0
            return
        choice = chunk.choices[0]
        self._is_summed_up = choice.delta is None and choice.message is not None
        if delta := choice.delta or choice.message:
            if content := delta.content or delta.refusal:
                self.add_text(content if isinstance(content, str) else _text_of(content))
            if delta.reasoning_content is not None and self._has_room_for(delta.reasoning_content):
                self._reasoning.append(delta.reasoning_content)
            if thought := delta.reasoning_content or delta.reasoning:
                self.add_readable_reasoning(thought)
            if delta.reasoning_details:
                for detail in delta.reasoning_details:
                    self._add_detail(detail)
            if delta.tool_calls:
                for fragment in delta.tool_calls:
                    self._add_fragment(fragment)
        if choice.finish_reason:
            if choice.finish_reason in ("error", "insufficient_system_resource"):
                raise Refusal(b"it gave up in the middle of its answer")
            reason = choice.finish_reason.lower()
            self.finish_reason = "length" if reason in ("max_tokens", "model_length") else reason

    def close(self) -> None:
        if self._reasoning:
            self.opaque["reasoning_content"] = "".join(self._reasoning)
        for block, key, pieces in self._detail_texts:
            if any(pieces):
                block[key] = "".join(pieces)
        super().close()

    def _has_end_mark(self) -> bool:
        return self.ended or self._is_summed_up

    def _count(self, usage: _Usage) -> None:
        prompt = usage.prompt_tokens_details or _NO_DETAILS
        self.usage = Usage(
            usage.prompt_tokens or 0,
            usage.completion_tokens or 0,
            prompt.cached_tokens or 0,
            prompt.cache_write_tokens or 0,
            (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0,
        )

    def _add_fragment(self, fragment: _Call) -> None:
        function = fragment.function or _Function()
        position = self._positions.get(fragment.index)
        if position is not None and function.name:
            # Some servers give every call the same index, or none.
            known = self.calls[position]
            if known.name and (fragment.id != known.id if fragment.id else fragment.index is None):
                position = None
        if position is None:
            position = self._positions[fragment.index] = len(self.calls)
            self.calls.append(PartialCall())
        call = self.calls[position]
        call.id = call.id or fragment.id or ""
        call.name = call.name or function.name or ""
        if piece := function.arguments:
            text = piece if isinstance(piece, str) else json.dumps(piece, ensure_ascii=False)
            call.arguments.append(self._counted(text))
        if fragment.extra_content:
            self.opaque.setdefault("extra_content", {})[str(position)] = fragment.extra_content

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams one block of reasoning in pieces, and its signature holds for the whole."""
        if not self._has_room_for("".join(str(detail.get(key) or "") for key in ("text", "summary", "data"))):
            return
        details = self.opaque.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(detail.get("type")))
        same_block = all(last.get(field) == detail.get(field) for field in ("type", "index"))
        if key and same_block and not last.get("signature"):
            self._detail_texts[-1][2].append(str(detail.get(key) or ""))
            last.update({name: value for name, value in detail.items() if value})
        else:
            details.append(detail)
            if key:
                self._detail_texts.append((detail, key, [str(detail.get(key) or "")]))


def _text_of(parts: list[Json]) -> str:
    """Mistral sends content as typed parts, its thinking among them."""
    return "".join(str(part.get("text") or "") for part in parts if part.get("type") == "text")
