"""Building an adapter for each platform that is switched on. One that cannot be built stops no other."""

from __future__ import annotations

from typing import TYPE_CHECKING

import structlog

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import SessionKey
from hermes_gateway.platforms import registry
from hermes_gateway.platforms.base import BasePlatformAdapter

if TYPE_CHECKING:
    from hermes_gateway.app.gateway import Gateway

log = structlog.get_logger("hermes.gateway")


async def build_adapters(gateway: Gateway) -> None:
    problems = {}
    of_plugins = {each.name: each for each in gateway.core.extensions.provided("platforms")}
    for name, settings in gateway.settings.now.platforms.items():
        try:
            if name == "webhook":
                gateway.adapters[name] = _webhooks(gateway, settings)
            elif name in of_plugins and name not in registry.ADAPTERS:
                gateway.adapters[name] = await of_plugins[name].build(settings, gateway.host(name))
            elif name not in registry.ADAPTERS:
                raise ConfigError(
                    f"{gateway.settings.now.home.config}: there is no platform called {name}. There is "
                    f"{', '.join(registry.ADAPTERS)}. Switch it off, or install a plugin that provides it."
                )
            elif name != "fake":
                gateway.adapters[name] = registry.adapter_class(name)(settings, gateway.host(name))
        except ConfigError as error:
            problems[name] = error
    if problems and len(problems) == len(gateway.settings.now.platforms):
        raise ConfigError("\n".join(map(str, problems.values())))
    for name, problem in problems.items():
        log.error(f"{name} is not started: {problem}", platform=name)
        gateway.core.faults.report(f"platform:{name}", str(problem))
    gateway.adapters["fake"] = gateway.fake


def _webhooks(gateway: Gateway, settings: PlatformSettings) -> BasePlatformAdapter:
    from hermes_gateway.platforms.webhook.adapter import WebhookAdapter

    def backlog(session_key: SessionKey) -> int:
        return gateway.workers.depth(session_key) + gateway.outbox.depth

    host, core = gateway.host(settings.name), gateway.core
    adapter = WebhookAdapter(settings, host, gateway.ingress, gateway.messenger, core.faults, backlog)
    gateway.reloader.listeners.append(adapter.checks.due.set)
    core.extensions.listeners.append(adapter.checks.due.set)
    gateway.spawn(adapter.checks.run(core.tools, gateway.control.recovered))
    return adapter
