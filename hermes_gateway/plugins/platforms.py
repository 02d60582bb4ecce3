"""`ctx.register_platform`: checking what a plugin's platform needs, and building its adapter."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import structlog
from msgspec import Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.extensions.loaders import load_errors
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.extensions.signatures import keywords_of
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT
from hermes_gateway.platforms import registry
from hermes_gateway.platforms.base import BasePlatformAdapter, Host
from hermes_gateway.plugins.bridge import PluginAdapter, ThreadHost
from hermes_gateway.plugins.interfaces import ForeignAdapterBuilder, GatewayState
from hermes_gateway.plugins.plugin import Plugin
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.platforms")


class PlatformRegistration(Struct, frozen=True, kw_only=True):
    """The arguments of `ctx.register_platform`."""

    name: str
    adapter_factory: Callable[..., Any]
    check: Callable[[], object] | None
    validate_config: Callable[[Any], object] | None
    required_env: tuple[str, ...]
    install_hint: str
    extra: dict[str, Any]


class PluginPlatform:
    """A platform that a plugin has registered. The gateway builds its adapter once, while it starts."""

    def __init__(
        self,
        plugin: Plugin,
        registration: PlatformRegistration,
        *,
        gateway: GatewayState | None,
        faults: Faults,
        build_foreign_adapter: ForeignAdapterBuilder,
    ) -> None:
        self.name = registration.name
        self._plugin = plugin
        self._registration = registration
        self._gateway = gateway
        self._faults = faults
        self._build_foreign_adapter = build_foreign_adapter

    def report_problems(self) -> None:
        """Report why the platform will not run, and a variable of the plugin's that will not be read."""
        plugin, name = self._plugin, self.name
        if name in registry.SPECS:
            plugin.report(f"the platform {name} is built in, so this plugin's is not used.")
        elif name not in plugin.settings.now.platforms:
            plugin.report(
                f"its platform is off. Run `hermes config set platforms.{name}.enabled true`, then restart."
            )
        elif self._gateway and self._gateway.has_started:
            plugin.report(f"this version of the platform {name} needs `hermes gateway restart`.")
        ours = f"{name}_allowed_users".upper().replace("-", "_")
        theirs = self._registration.extra.get("allowed_users_env")
        if theirs and theirs != ours and os.environ.get(theirs):
            plugin.report(f"{theirs} is not read. Rename it to {ours}.")

    async def build(self, settings: PlatformSettings, host: Host) -> BasePlatformAdapter:
        """Build the adapter on a thread of its own. Any failure is a `ConfigError`, so others still start."""
        loop_thread, thread_host = LoopThread(self.name), ThreadHost(host)
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT):
                inner, loop = await loop_thread.run(
                    lambda: (self._make_adapter(settings, thread_host), asyncio.get_running_loop())
                )
        except Exception as error:
            loop_thread.close()
            if isinstance(error, ConfigError):
                raise
            extension = self._plugin.extension
            why = load_errors.explain(extension, error)
            raise ConfigError(f"The plugin {extension.name} could not build it: {why}") from None
        self._plugin.on_release.append(self._ask_for_restart)
        return PluginAdapter(settings, host, inner, loop_thread, loop)

    def _make_adapter(self, settings: PlatformSettings, host: Host) -> BasePlatformAdapter:
        registration, factory = self._registration, self._registration.adapter_factory
        missing = [name for name in registration.required_env if not os.environ.get(name)]
        not_set = f" {', '.join(missing)} is not set in .env." if missing else ""
        if registration.check and not registration.check():
            text = f"Its plugin says that it cannot run.{not_set} {registration.install_hint}"
            raise ConfigError(text.strip())
        # Our adapters take the settings and a host. Those written for hermes-agent take one config.
        required_parameters = sum(keywords_of(factory)[0].values())
        if required_parameters == 2:
            self._validate(not_set, settings)
            adapter: BasePlatformAdapter = factory(settings, host)
            return adapter
        max_length = registration.extra.get("max_message_length") or 0
        validate = partial(self._validate, not_set)
        return self._build_foreign_adapter(settings, host, factory, validate, max_length)

    def _validate(self, not_set: str, config: object) -> None:
        """The plugin's `validate_config` decides. Without one, every required variable must be set."""
        validate = self._registration.validate_config
        is_valid = validate(config) if validate else not not_set
        if not is_valid:
            raise ConfigError(f"Its plugin does not accept the settings in platforms.{self.name}.{not_set}")

    def _ask_for_restart(self) -> None:
        if self._gateway and self._gateway.is_ready:
            text = f"The plugin of {self.name} changed, but its adapter runs until `hermes gateway restart`."
            log.warning(text)
            self._faults.report(f"platform:{self.name}", text)
