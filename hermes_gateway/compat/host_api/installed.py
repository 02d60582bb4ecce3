"""The one object through which the modules that extensions import reach the running gateway."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar, cast

from msgspec import Struct

from hermes_gateway.compat.host_api.import_path import extend_import_path
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.cause_tracker import CauseTracker, blocked
from hermes_gateway.extensions.runtime.cross_thread import blocking

if TYPE_CHECKING:
    from hermes_gateway.app import Gateway
    from hermes_gateway.app.core import Core
    from hermes_gateway.plugins.context import PluginContext

T = TypeVar("T")


class Host(Struct, frozen=True):
    core: Core
    #: None in `hermes chat`.
    gateway: Gateway | None
    causes: CauseTracker
    #: The key and the `ctx` of each plugin that is loading or loaded.
    plugins: list[tuple[str, PluginContext]] = []


_host: Host | None = None


def install(core: Core, gateway: Gateway | None) -> None:
    global _host
    if "causes" not in vars(core):
        install_isolated(core.settings, core.messenger)
        return
    _host = Host(core, gateway, core.causes)
    child_causes.pass_on()
    extend_import_path(core.settings.now.home.libraries)


class Sender(Protocol):
    """Sends an extension's own messages."""

    async def send(self, target: str, text: str, origin: str) -> dict[str, Any]: ...

    async def targets(self) -> list[str]: ...


class _IsolatedHost:
    """As much of `Host` as a hook can have in a process of its own."""

    def __init__(self, settings: LiveSettings, messenger: Sender) -> None:
        self.loop = asyncio.get_running_loop()
        self.settings = settings
        self.messenger = messenger
        self.gateway = None
        self.core = self

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(
            "An isolated hook can read settings and send messages, but cannot reach the agent, its tools or "
            "the adapters. Remove `isolation: process` from HOOK.yaml."
        )


def install_isolated(settings: LiveSettings, messenger: Sender) -> None:
    global _host
    _host = cast(Host, _IsolatedHost(settings, messenger))
    child_causes.pass_on()
    extend_import_path(settings.now.home.libraries)


def host() -> Host:
    if _host is None:
        raise RuntimeError("This works only inside `hermes gateway run` or `hermes chat`.")
    return _host


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Block on work of the gateway's that may call back into the extension that asks for it."""
    keys = {host().causes.caller()} if asyncio._get_running_loop() else set()
    token = blocked.set(blocked.get() | keys)
    try:
        return blocking(host().core.loop, work)
    finally:
        blocked.reset(token)


async def retry_failed() -> dict[str, list[str]]:
    """Load again whatever failed to load, now that a library has been added."""
    core, gateway = host().core, host().gateway
    assert gateway is not None
    extend_import_path(core.settings.now.home.libraries)
    importlib.invalidate_caches()
    return await gateway.reloader.reload(retry_failed=True)
