"""Anthropic's Messages API for the mock model."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping

from hermes_gateway.testing.model.script import Dialect, Json, Seen, Step, pieces, require, text_of


class AnthropicDialect(Dialect):
    """The Messages API. It refuses a thinking block if anything before that block has changed."""

    path = "/v1/messages"

    def parse(self, body: Json, headers: Mapping[str, str]) -> Seen:
        require(headers.get("anthropic-version"), "anthropic-version is required")
        require(body["max_tokens"] > 0 and None not in body.values(), "invalid max_tokens, or a null")
        require("temperature" not in body, "temperature is not supported for this model")
        require(json.dumps(body).count('"cache_control": {') <= 4, "at most 4 blocks may have cache_control")
        for tool in body.get("tools", ()):
            schema = tool["input_schema"]
            require(schema["type"] == "object", "input_schema must be of an object")
            require(
                not schema.keys() & {"oneOf", "anyOf", "allOf"}, "alternatives at the top of input_schema"
            )
            for name in schema.get("properties", ()):
                require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match the pattern")
        messages: list[Json] = []
        ids: set[str] = set()
        previous = ""
        for at, turn in enumerate(body["messages"]):
            require(turn["role"] in ("user", "assistant") and turn["content"], f"messages.{at} is invalid")
            parts, calls = [], []
            for block in _blocks(turn["content"]):
                if block["type"] == "text":
                    require(block["text"].strip(), "text blocks must not be blank")
                    parts.append({"type": "text", "text": block["text"]})
                elif block["type"] == "image":
                    url = "data:{media_type};base64,{data}".format(**block["source"])
                    parts.append({"type": "image_url", "image_url": {"url": url}})
                elif block["type"] == "tool_use":
                    require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), "invalid tool_use id")
                    require(block["id"] not in ids, "tool_use ids must be unique")
                    ids.add(block["id"])
                    function = {"name": block["name"], "arguments": json.dumps(block["input"])}
                    calls.append({"id": block["id"], "type": "function", "function": function})
                elif block["type"] == "tool_result":
                    require(not parts, "tool_result blocks must come first")
                    result = {"role": "tool", "tool_call_id": block["tool_use_id"]}
                    messages.append(result | {"content": text_of(block)})
                else:
                    require("cache_control" not in block, "thinking cannot have cache_control")
                    own, _, before = block["signature"].partition(".")
                    bound = own == _sign(body, at, block["thinking"]) and previous in ("", before)
                    require(bound, f"messages.{at}: thinking is bound to a different conversation")
                    previous = own
            if parts or calls:
                only_text = all(part["type"] == "text" for part in parts)
                message = {
                    "role": turn["role"],
                    "content": text_of({"content": parts}) if only_text else parts,
                }
                messages.append(message | ({"tool_calls": calls} if calls else {}))
        system = text_of({"content": body.get("system")})
        return Seen(body, system, messages, [tool["name"] for tool in body.get("tools", ())])

    def events(self, step: Step, calls: list[tuple[str, str, str]], seen: Seen) -> Iterator[Json | str]:
        blocks: list[tuple[Json, list[Json]]] = []
        if step.reasoning is not None:
            turns = seen.body["messages"]
            sent = [b["signature"] for turn in turns for b in _blocks(turn["content"]) if "signature" in b]
            before = sent[-1].partition(".")[0] if sent else ""
            signature = f"{_sign(seen.body, len(turns), step.reasoning)}.{before}"
            deltas = [
                {"type": "thinking_delta", "thinking": piece} for piece in pieces(step.reasoning, step.seed)
            ]
            deltas.append({"type": "signature_delta", "signature": signature})
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if step.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(step.text, step.seed)]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for call_id, name, arguments in calls:
            deltas = [
                {"type": "input_json_delta", "partial_json": piece} for piece in pieces(arguments, step.seed)
            ]
            blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
        cached = seen.tokens // 2
        usage = {"input_tokens": seen.tokens - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": seen.body["model"]}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        yield {"type": "ping"}
        for index, (block, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        reason = "max_tokens" if step.truncated else "tool_use" if calls else "end_turn"
        stop = {"stop_reason": None if step.without_finish_reason else reason, "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}}
        yield {"type": "message_stop"}

    def error(self, message: str, kind: str, code: str = "") -> Json:
        return {"type": "error", "error": {"type": code or kind, "message": message}}

    def overflow(self, tokens: int, limit: int) -> Json:
        return self.error(f"prompt is too long: {tokens} tokens > {limit} maximum", "invalid_request_error")


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _sign(body: Json, turns: int, thinking: str) -> str:
    """Return a signature over `thinking` and all that precedes it: tools, system prompt and `turns` turns."""
    contents = [body.get("system", []), *(turn["content"] for turn in body["messages"][:turns])]
    blocks = [b | {"cache_control": None} for one in contents for b in _blocks(one) if "signature" not in b]
    signed = json.dumps([body.get("tools"), blocks, thinking], sort_keys=True)
    return hashlib.sha256(signed.encode()).hexdigest()
