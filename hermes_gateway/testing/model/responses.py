"""OpenAI's Responses API for the mock model, as it behaves when nothing is stored."""

from collections.abc import Iterator, Mapping

from hermes_gateway.testing.model.script import Dialect, Json, Seen, Step, pieces, require


class ResponsesDialect(Dialect):
    """The Responses API. It insists that the encrypted reasoning of a tool call is sent back with it."""

    path = "/v1/responses"

    def __init__(self) -> None:
        self._reasoning_of_call: dict[str, str] = {}

    def parse(self, body: Json, headers: Mapping[str, str]) -> Seen:
        require(None not in body.values() and "max_tokens" not in body, "a null, or an unknown parameter")
        messages: list[Json] = []
        reasoning = None
        for item in body["input"]:
            kind = item.get("type", "message")
            require(body.get("store", True) or "id" not in item, "items are not kept when store is false")
            if kind == "reasoning":
                require(isinstance(item["summary"], list), "reasoning needs a summary")
                reasoning = item["encrypted_content"]
            elif kind == "function_call":
                given = self._reasoning_of_call.get(item["call_id"], reasoning)
                require(given == reasoning, "a function_call came without its reasoning")
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            elif kind == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
            else:
                content = item["content"]
                content = content if isinstance(content, str) else list(map(_chat_part, content))
                messages.append({"role": item["role"], "content": content})
        return Seen(body, body.get("instructions", ""), messages, [t["name"] for t in body.get("tools", ())])

    def events(self, step: Step, calls: list[tuple[str, str, str]], seen: Seen) -> Iterator[Json | str]:
        for number, event in enumerate(self._events(step, calls, seen)):
            if step.without_finish_reason and event["type"] == "completed":
                yield "[DONE]"
            else:
                yield event | {"type": f"response.{event['type']}", "sequence_number": number}

    def _events(self, step: Step, calls: list[tuple[str, str, str]], seen: Seen) -> Iterator[Json]:
        items: list[Json] = []
        if step.reasoning is not None:
            items.append({"type": "reasoning", "id": "rs_1", "summary": []})
            self._reasoning_of_call |= {call[0]: f"sealed:{step.reasoning}" for call in calls}
            if "reasoning.encrypted_content" in seen.body.get("include", ()):
                items[0]["encrypted_content"] = f"sealed:{step.reasoning}"
        part: Json = {"type": "output_text", "text": step.text, "annotations": []}
        if step.text:
            message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            items.append(message | {"content": [part]})
        for call_id, name, arguments in calls:
            call = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id}
            items.append(call | {"name": name, "arguments": arguments})
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": seen.body["model"]}
        yield {"type": "created", "response": head | {"status": "in_progress", "output": []}}
        for index, item in enumerate(items):
            position = {"output_index": index, "item_id": item["id"], "content_index": 0}
            unfilled = {key: item[key][:0] for key in ("content", "arguments") if key in item}
            yield {"type": "output_item.added", "output_index": index, "item": item | unfilled}
            if item["type"] == "reasoning" and seen.body.get("reasoning", {}).get("summary"):
                summary = {"output_index": index, "item_id": item["id"], "summary_index": 0}
                yield summary | {
                    "type": "reasoning_summary_part.added",
                    "part": {"type": "summary_text", "text": ""},
                }
                for piece in pieces(step.reasoning or "", step.seed):
                    yield summary | {"type": "reasoning_summary_text.delta", "delta": piece}
            if item["type"] == "message":
                yield position | {"type": "content_part.added", "part": part | {"text": ""}}
                for piece in pieces(step.text or "", step.seed):
                    yield position | {"type": "output_text.delta", "delta": piece, "logprobs": []}
            for piece in pieces(item.get("arguments", ""), step.seed):
                yield position | {"type": "function_call_arguments.delta", "delta": piece}
            yield {"type": "output_item.done", "output_index": index, "item": item}
        status = "incomplete" if step.truncated else "completed"
        usage = {"input_tokens": seen.tokens, "output_tokens": 10, "total_tokens": seen.tokens + 10}
        details = {"reason": "max_output_tokens"} if step.truncated else None
        outcome = {"status": status, "output": items, "usage": usage, "incomplete_details": details}
        yield {"type": status, "response": head | outcome}


def _chat_part(part: Json) -> Json:
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    require(part["type"] in ("input_text", "output_text"), f"unknown type of content {part['type']}")
    return {"type": "text", "text": part["text"]}
