"""Single model calls for extensions, in the shapes of OpenAI's client that they are written for.

These calls fire no events. Their tokens are charged to whoever caused the extension to run.
"""

import asyncio
import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import aiohttp
import msgspec
from msgspec.structs import replace

from hermes_gateway import outside_json
from hermes_gateway.agent.budget import TokenBudget
from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.session import size_of
from hermes_gateway.compat.host_api.waiting import wait_for
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.model import ModelSettings
from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.envelope import Source
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.runtime.cross_thread import on_loop
from hermes_gateway.hooks.call import Scope, cause
from hermes_gateway.hooks.catalog import event_named
from hermes_gateway.models.base import Model, ModelError, Reply
from hermes_gateway.models.factory import build_model
from hermes_gateway.models.providers import Endpoint, Provider
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.plugins.openai_shapes import read_request, write_response
from hermes_gateway.store.database import Database


class ModelCalls:
    """Chooses the model that an extension asks for, calls it, and charges for the call."""

    def __init__(
        self,
        *,
        settings: LiveSettings,
        http: aiohttp.ClientSession,
        models: ModelClients,
        plugin_providers: Callable[[], Mapping[str, Provider]],
        budget: TokenBudget,
        database: Database,
        role_of: Callable[[Source], Role | None] | None,
    ) -> None:
        self._settings = settings
        self._http = http
        self._models = models
        self._plugin_providers = plugin_providers
        self._budget = budget
        self._database = database
        self._role_of = role_of

    def main_endpoint(self) -> Endpoint | None:
        """Return the endpoint of the configured model, or None if no model is configured."""
        resolver = Resolver(self._settings.now, self._plugin_providers())
        choice = resolver.renamed("")
        return resolver.endpoint(choice) if resolver.is_configured(choice) else None

    def choose_model(self, options: Mapping[str, Any]) -> Model:
        """Return a client for `model`, `provider`, `base_url`, `api_key` and `api_mode`, on the loop.

        An option that is left out is as configured, except that the configured key goes to no other URL.
        """
        main = self.main_endpoint()
        name, provider, url, key = (
            str(options.get(option) or "") for option in ("model", "provider", "base_url", "api_key")
        )
        is_other_url = url and (main is None or url.rstrip("/") != main.base_url)
        is_other_key = key not in ("", main.api_key if main else "")
        if not is_other_url and not is_other_key:
            is_other_provider = not url and provider not in (
                "",
                "auto",
                "main",
                main.provider if main else "",
            )
            if is_other_provider and not name:
                raise ModelError(f"Name a model of {provider} too.")
            return self._models.for_platform("", f"{provider}:{name}" if is_other_provider else name)
        choice = ModelSettings(
            name or (main.name if main else ""),
            "custom" if url or not provider else provider,
            url or (main.base_url if main and provider in ("", main.provider) else ""),
            key,
            api_mode=options.get("api_mode") or ("" if is_other_url or main is None else main.api_mode),
        )
        return self._build_without_fallbacks(choice)

    def _build_without_fallbacks(self, choice: ModelSettings) -> Model:
        now = self._settings.now
        # That variable would count over the URL that was asked for.
        environment = now.environment | {"CUSTOM_BASE_URL": ""}
        alone = replace(now, model=choice, environment=environment, fallback_providers=(), fallback_model=())
        model = build_model(alone, self._http)
        assert model is not None
        return model

    async def complete(self, options: Mapping[str, Any]) -> tuple[Model, Reply]:
        """Make one call, on the gateway's loop. `options` choose the model, and are the request's body."""
        chain = cause.get()
        scope = chain[-1].scope if chain else Scope()
        payer = scope.source or Source("extension")
        event = event_named(chain[-1].event) if chain else None
        # A guard or a filter would fail if it were refused, so spending caps do not apply to those.
        if event is None or event.kind not in ("decide", "transform"):
            role = scope.role or (self._role_of(payer) if self._role_of else None)
            self._budget.check_payer(payer, role or OWNER)
        model, request = self.choose_model(options), read_request(options)
        async with asyncio.timeout(options.get("timeout")):
            reply = await model.complete(request)
        size = len(request.system) + sum(map(size_of, request.messages))
        await self._database.commit(self._budget.charge(payer, [reply.usage], size))
        return model, reply


class PluginLlm:
    """`ctx.llm`. Each method blocks, and has a twin to await whose name starts with `a`."""

    def __init__(self, calls: ModelCalls, loop: asyncio.AbstractEventLoop, causes: CauseTracker) -> None:
        self._calls = calls
        self._loop = loop
        self._causes = causes

    def complete(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Any:
        """Return an object with `text`, `model`, `provider` and `usage`."""
        return wait_for(self._loop, self._causes, self._plain(messages, **options))

    def acomplete(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Coroutine[Any, Any, Any]:
        return on_loop(self._loop, self._plain(messages, **options))

    def complete_structured(self, *messages: Any, **options: Any) -> Any:
        """Ask for JSON. The result also has `parsed`, which is None if the answer is not JSON."""
        return wait_for(self._loop, self._causes, self._structured(*messages, **options))

    def acomplete_structured(self, *messages: Any, **options: Any) -> Coroutine[Any, Any, Any]:
        return on_loop(self._loop, self._structured(*messages, **options))

    async def _plain(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Any:
        model, reply = await self._calls.complete(options | {"messages": messages})
        usage = write_response(reply).usage
        return SimpleNamespace(
            text=reply.message.content or "", model=reply.model, provider=model.provider, usage=usage
        )

    async def _structured(
        self,
        messages: Sequence[Mapping[str, Any]] = (),
        *,
        instructions: str = "",
        input: str | Sequence[Mapping[str, Any]] = "",
        system_prompt: str = "",
        **options: Any,
    ) -> Any:
        schema = options.get("json_schema")
        shape = (
            f"JSON that follows this schema: {msgspec.json.encode(schema).decode()}" if schema else "JSON."
        )
        rules = [
            {"role": "system", "content": text}
            for text in (system_prompt, instructions, f"Answer only with {shape}")
            if text
        ]
        question = [{"role": "user", "content": input or instructions}] if input or not messages else []
        result = await self._plain([*rules, *messages, *question], **options)
        without_fence = re.sub(r"\A```\w*|```\Z", "", result.text.strip())
        try:
            result.parsed = outside_json.decode(without_fence)
        except msgspec.DecodeError:
            result.parsed = None
        return result
