"""Converting model requests and replies to and from the shapes of OpenAI's client.

Plugins' model providers and middleware are given these shapes, and answer in them.
"""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.models.base import Message, Reply, Request, ToolSchema, Usage


def read_messages(messages: Sequence[Mapping[str, Any]]) -> tuple[str, list[Message]]:
    """Return the system prompt, and the other messages."""
    system, rest = [], []
    for message in outside_json.fix_surrogates_deep([*map(dict, messages)]):
        content = message.get("content")
        if isinstance(content, list):
            if not all("text" in part for part in content):
                raise ValueError("Only text can be sent to the model this way.")
            content = "\n".join(part["text"] for part in content)
        if message.get("role") in ("system", "developer"):
            system.append(content or "")
        else:
            given = {
                key: message[key]
                for key in ("role", "tool_calls", "tool_call_id", "extras")
                if message.get(key)
            }
            rest.append(msgspec.convert(given | {"content": content}, Message))
    return "\n\n".join(system), rest


def read_request(body: Mapping[str, Any]) -> Request:
    system, messages = read_messages(body["messages"])
    functions = [each.get("function", each) for each in body.get("tools") or ()]
    tools = tuple(
        ToolSchema(it["name"], it.get("description", ""), it.get("parameters", {})) for it in functions
    )
    return Request(
        system, messages, tools, body.get("max_tokens"), body.get("temperature"), body.get("json_schema")
    )


def write_request(model: str, request: Request) -> dict[str, Any]:
    body = {
        "model": model,
        "messages": [{"role": "system", "content": request.system}, *request.messages],
        "tools": [{"type": "function", "function": tool} for tool in request.tools],
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "json_schema": request.answer_schema,
    }
    return msgspec.json.decode(msgspec.json.encode(body), type=dict[str, Any])


def write_response(reply: Reply) -> Any:
    """Return an object that can be read like a `ChatCompletion`."""
    calls = [
        SimpleNamespace(
            id=it.id, type="function", function=SimpleNamespace(**msgspec.structs.asdict(it.function))
        )
        for it in reply.message.tool_calls
    ]
    message = SimpleNamespace(role="assistant", content=reply.message.content, tool_calls=calls or None)
    choice = SimpleNamespace(index=0, message=message, finish_reason=reply.finish_reason)
    used, made = reply.usage.prompt_tokens, reply.usage.output_tokens
    usage = SimpleNamespace(
        prompt_tokens=used,
        input_tokens=used,
        completion_tokens=made,
        output_tokens=made,
        total_tokens=used + made,
    )
    return SimpleNamespace(model=reply.model, choices=[choice], usage=usage)


def read_response(response: object, model: str) -> Reply:
    """Read a reply from text, an assistant's message or a whole response, as dicts or as objects."""
    plain = msgspec.to_builtins(
        {"content": response} if isinstance(response, str) else response, enc_hook=vars
    )
    choice = plain["choices"][0] if "choices" in plain else {"message": plain}
    [message] = read_messages([choice["message"] | {"role": "assistant"}])[1]
    counts = plain.get("usage") or {}
    usage = Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)
    return Reply(message, choice.get("finish_reason") or "stop", usage, plain.get("model") or model)
