"""Chat Completions for the mock model, and the rules for a history that every API shares."""

import json
import re
from collections.abc import Iterator, Mapping

from hermes_gateway.testing.model.schemas import check_gemini_schema
from hermes_gateway.testing.model.script import Dialect, Json, Seen, Step, pieces, require, text_of

_KEYS = {
    "user": {"role", "content", "name"},
    "assistant": {"role", "content", "tool_calls", "reasoning_content", "reasoning_details"},
    "tool": {"role", "content", "tool_call_id"},
}


def check_history(seen: Seen) -> None:
    """Raise `Invalid` if the tools' names, the order of roles, or the tool calls and results are wrong."""
    for name in seen.tools:
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"invalid tool name {name!r}")
    require(len(set(seen.tools)) == len(seen.tools), "tool names must be unique")
    require(seen.messages and seen.messages[0]["role"] == "user", "the first message must be the user's")
    require(seen.messages[-1]["role"] != "assistant", "the last message must not be the assistant's")
    waiting: set[str] = set()
    for index, message in enumerate(seen.messages):
        path, role, content = f"messages[{index}]", message["role"], message["content"]
        require(message.keys() <= _KEYS[role], f"{path} has unknown keys: {message.keys() - _KEYS[role]}")
        if role == "tool":
            require(message["tool_call_id"] in waiting, f"{path} answers no open tool call")
            require(isinstance(content, str), f"{path}: a tool's result must be text")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, f"tool calls before {path} have no result: {sorted(waiting)}")
        calls = message.get("tool_calls", ())
        require(calls or isinstance(content, list) or text_of(message).strip(), f"{path} is empty")
        waiting = {call["id"] for call in calls}
        require(calls != [] and len(waiting) == len(calls), f"{path}: each tool call needs its own id")
        for call in calls:
            require(call["type"] == "function", f"{path}: unknown type of tool call")
            require(isinstance(json.loads(call["function"]["arguments"]), dict), f"{path}: bad arguments")
    require(not waiting, f"tool calls have no result: {sorted(waiting)}")


class ChatDialect(Dialect):
    """The Chat Completions API. It insists that the reasoning of a tool call is sent back with it."""

    path = "/v1/chat/completions"

    def __init__(self) -> None:
        self._reasoning_of_call: dict[str, str] = {}

    def parse(self, body: Json, headers: Mapping[str, str]) -> Seen:
        require(None not in body.values(), "null is not a valid value")
        require(body.get("tools") != [], "tools must not be empty")
        for at, tool in enumerate(body.get("tools", ()) if "gemini" in body["model"] else ()):
            check_gemini_schema(
                tool["function"]["parameters"], f"tools[0].function_declarations[{at}].parameters"
            )
        messages = [{"content": None} | message for message in body["messages"]]
        system = messages.pop(0)["content"] if messages and messages[0]["role"] == "system" else ""
        for message in messages:
            for call in message.get("tool_calls", ()):
                if (given := self._reasoning_of_call.get(call["id"])) is not None:
                    echoed = message.get("reasoning_content") == given
                    require(echoed, "The reasoning_content in the thinking mode must be passed back.")
        return Seen(body, system, messages, [tool["function"]["name"] for tool in body.get("tools", ())])

    def events(self, step: Step, calls: list[tuple[str, str, str]], seen: Seen) -> Iterator[Json | str]:
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1}
        head["model"] = seen.body["model"]

        def chunk(finish_reason: str | None = None, **delta: object) -> Json:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        yield chunk(role="assistant", content=None)
        if step.reasoning is not None:
            self._reasoning_of_call |= {call[0]: step.reasoning for call in calls}
            yield from (chunk(reasoning_content=piece) for piece in pieces(step.reasoning, step.seed) or [""])
        yield from (chunk(content=piece) for piece in pieces(step.text or "", step.seed))
        for index, (call_id, name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": ""}
            yield chunk(
                tool_calls=[{"index": index, "id": call_id, "type": "function", "function": function}]
            )
            for piece in pieces(arguments, step.seed):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        if not step.without_finish_reason:
            yield chunk("length" if step.truncated else "tool_calls" if calls else "stop")
        if seen.body.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": seen.tokens, "completion_tokens": 10, "total_tokens": seen.tokens + 10}
            yield head | {"choices": [], "usage": usage}
        yield "[DONE]"
