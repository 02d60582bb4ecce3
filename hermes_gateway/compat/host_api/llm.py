"""Single model calls for extensions, in the shapes of OpenAI's client that they are written for."""

import asyncio
import re
from collections.abc import Coroutine, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import replace

from hermes_gateway import outside_json
from hermes_gateway.agent.session import size_of
from hermes_gateway.compat.host_api import host, wait_for
from hermes_gateway.config.model import ModelSettings
from hermes_gateway.config.roles import OWNER
from hermes_gateway.envelope import Source
from hermes_gateway.extensions.runtime.cross_thread import on_loop
from hermes_gateway.hooks.call import Scope, cause
from hermes_gateway.hooks.catalog import event_named
from hermes_gateway.models.base import Message, Model, ModelError, Reply, Request, ToolSchema, Usage
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.resolve import Resolver


def main_endpoint() -> Endpoint | None:
    core = host().core
    resolver = Resolver(core.settings.now, dict(core.extensions.provided("model_providers")))
    choice = resolver.renamed("")
    return resolver.endpoint(choice) if resolver.is_configured(choice) else None


def choose_model(wanted: Mapping[str, Any]) -> Model:
    """On the gateway's loop. What is not given is as configured, but a key never goes to another URL."""
    core, main = host().core, main_endpoint()
    name, provider, url, key = (
        str(wanted.get(it) or "") for it in ("model", "provider", "base_url", "api_key")
    )
    is_elsewhere = url and (main is None or url.rstrip("/") != main.base_url)
    if not is_elsewhere and key in ("", main.api_key if main else ""):
        is_other = not url and provider not in ("", "auto", "main", main.provider if main else "")
        if is_other and not name:
            raise ModelError(f"Name a model of {provider} too.")
        return core.models.for_platform("", f"{provider}:{name}" if is_other else name)
    now = core.settings.now
    choice = ModelSettings(
        name or (main.name if main else ""),
        "custom" if url or not provider else provider,
        url or (main.base_url if main and provider in ("", main.provider) else ""),
        key,
        api_mode=wanted.get("api_mode") or ("" if is_elsewhere or main is None else main.api_mode),
    )
    environment = now.environment | {"CUSTOM_BASE_URL": ""}
    alone = replace(now, model=choice, environment=environment, fallback_providers=(), fallback_model=())
    model = build_model(alone, core.http)
    assert model is not None
    return model


def read_messages(messages: Sequence[Mapping[str, Any]]) -> tuple[str, list[Message]]:
    """The system prompt, and the rest."""
    system, rest = [], []
    for message in outside_json.whole_throughout([*map(dict, messages)]):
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
    """From text, an assistant's message, or a whole response, as dicts or as objects."""
    plain = msgspec.to_builtins(
        {"content": response} if isinstance(response, str) else response, enc_hook=vars
    )
    choice = plain["choices"][0] if "choices" in plain else {"message": plain}
    [message] = read_messages([choice["message"] | {"role": "assistant"}])[1]
    counts = plain.get("usage") or {}
    usage = Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)
    return Reply(message, choice.get("finish_reason") or "stop", usage, plain.get("model") or model)


async def _complete(wanted: Mapping[str, Any]) -> tuple[Model, Reply]:
    """It is paid for by whoever caused it. No cap refuses a guard or a filter, which would then fail."""
    core, gateway, chain = host().core, host().gateway, cause.get()
    scope = chain[-1].scope if chain else Scope()
    payer = scope.source or Source("extension")
    if not (chain and (event := event_named(chain[-1].event)) and event.kind in ("decide", "transform")):
        core.budget.check_payer(payer, scope.role or (gateway and gateway.access.role_of(payer)) or OWNER)
    model, request = choose_model(wanted), read_request(wanted)
    async with asyncio.timeout(wanted.get("timeout")):
        reply = await model.complete(request)
    size = len(request.system) + sum(map(size_of, request.messages))
    await core.database.commit(core.budget.charge(payer, [reply.usage], size))
    return model, reply


def call_llm(task: str | None = None, **wanted: Any) -> Any:
    return write_response(wait_for(_complete(wanted))[1])


async def async_call_llm(task: str | None = None, **wanted: Any) -> Any:
    return write_response((await on_loop(host().core.loop, _complete(wanted)))[1])


async def _plain(messages: Sequence[Mapping[str, Any]], **wanted: Any) -> Any:
    model, reply = await _complete(wanted | {"messages": messages})
    usage = write_response(reply).usage
    return SimpleNamespace(
        text=reply.message.content or "", model=reply.model, provider=model.provider, usage=usage
    )


async def _structured(
    messages: Sequence[Mapping[str, Any]] = (),
    *,
    instructions: str = "",
    input: str | Sequence[Mapping[str, Any]] = "",
    system_prompt: str = "",
    **wanted: Any,
) -> Any:
    """`parsed` is None if the answer is not JSON."""
    schema = wanted.get("json_schema")
    shape = f"JSON that follows this schema: {msgspec.json.encode(schema).decode()}" if schema else "JSON."
    rules = [
        {"role": "system", "content": it}
        for it in (system_prompt, instructions, f"Answer only with {shape}")
        if it
    ]
    given = [{"role": "user", "content": input or instructions}] if input or not messages else []
    result = await _plain([*rules, *messages, *given], **wanted)
    try:
        result.parsed = outside_json.decode(re.sub(r"\A```\w*|```\Z", "", result.text.strip()))
    except msgspec.DecodeError:
        result.parsed = None
    return result


class Llm:
    """`ctx.llm`. These calls fire no events."""

    def complete(self, messages: Sequence[Mapping[str, Any]], **wanted: Any) -> Any:
        return wait_for(_plain(messages, **wanted))

    def acomplete(self, messages: Sequence[Mapping[str, Any]], **wanted: Any) -> Coroutine[Any, Any, Any]:
        return on_loop(host().core.loop, _plain(messages, **wanted))

    def complete_structured(self, *messages: Any, **wanted: Any) -> Any:
        return wait_for(_structured(*messages, **wanted))

    def acomplete_structured(self, *messages: Any, **wanted: Any) -> Coroutine[Any, Any, Any]:
        return on_loop(host().core.loop, _structured(*messages, **wanted))
