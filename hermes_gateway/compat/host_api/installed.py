"""The one object through which the modules that extensions import reach the running gateway.

Those modules offer plain functions, which cannot be handed their parts. So each process installs one
`Host` before it loads any extension. Only `compat/` and the built-in hook may ask for it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, Protocol, cast

from msgspec import Struct

from hermes_gateway.compat.host_api.import_path import extend_import_path

if TYPE_CHECKING:
    from hermes_gateway.compat.host_api.agent_calls import AgentCalls
    from hermes_gateway.compat.host_api.model_calls import ModelCalls
    from hermes_gateway.config.live import LiveSettings
    from hermes_gateway.config.roles import Role
    from hermes_gateway.envelope import Source
    from hermes_gateway.extensions.cause_tracker import CauseTracker
    from hermes_gateway.extensions.manager import ExtensionManager
    from hermes_gateway.extensions.sender import Sender
    from hermes_gateway.hooks.registry import HookRegistry
    from hermes_gateway.hooks.unit_of_work import EventRecorder
    from hermes_gateway.platforms.base import BasePlatformAdapter
    from hermes_gateway.plugins.context import PluginContext
    from hermes_gateway.store.database import Database
    from hermes_gateway.store.known_ids import KnownIds
    from hermes_gateway.tools.registry import ToolRegistry


class RunningGateway(Protocol):
    """What a gateway has, and a command such as `hermes chat` lacks."""

    def adapters(self) -> dict[str, BasePlatformAdapter]:
        """Return the adapters of the platforms that are switched on, by name."""

    def role_of(self, source: Source) -> Role | None:
        """Return the sender's role, or None if they may not talk to the bot. It needs the gateway's loop."""

    def run_checklist(self, checklist: str) -> None:
        """Start an unattended run of the text of BOOT.md, which reports to the home channel."""


class Host(Struct, frozen=True, kw_only=True):
    """The parts that the modules in `modules/` use."""

    loop: asyncio.AbstractEventLoop
    settings: LiveSettings
    messenger: Sender
    gateway: RunningGateway | None

    # A hook in a process of its own has none of the rest.
    causes: CauseTracker
    extensions: ExtensionManager
    hooks: HookRegistry
    recorder: EventRecorder
    database: Database
    known_ids: KnownIds
    tools: ToolRegistry
    #: These two are built on request, since few extensions call a model or the agent.
    model_calls: Callable[[], ModelCalls]
    agent_calls: Callable[[], AgentCalls]
    #: Given an extension's key, it returns the `ctx` of that plugin's newest version, if it is a plugin.
    plugin_context: Callable[[str], PluginContext | None]


class _IsolatedHost:
    """As much of `Host` as a hook can have in a process of its own."""

    def __init__(self, settings: LiveSettings, messenger: Sender) -> None:
        self.loop = asyncio.get_running_loop()
        self.settings = settings
        self.messenger = messenger
        self.gateway = None

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(
            "An isolated hook can read settings and send messages, but cannot reach the agent, its tools or "
            "the adapters. Remove `isolation: process` from HOOK.yaml."
        )


_host: Host | None = None


def install(new: Host) -> None:
    """Make hermes-agent's module names importable, and have them use these parts."""
    global _host
    _host = new
    extend_import_path(new.settings.now.home.libraries)


def install_isolated(settings: LiveSettings, messenger: Sender) -> None:
    """Do the same in the process of an isolated hook, from that process's running loop."""
    install(cast(Host, _IsolatedHost(settings, messenger)))


def host() -> Host:
    if _host is None:
        raise RuntimeError("This works only inside `hermes gateway run` or `hermes chat`.")
    return _host
