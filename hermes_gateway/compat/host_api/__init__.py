"""The top-level modules that extensions written for hermes-agent import, as thin views of our own parts.

They lie in `modules/`, which is put on the import path at run time, so installing this package
never adds a top-level `gateway` or `tools` to anyone's environment.
"""

from __future__ import annotations

import asyncio
import importlib
import os
import site
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.causes import CauseTracker, blocked
from hermes_gateway.extensions.runtime.cross_thread import blocking

if TYPE_CHECKING:
    from hermes_gateway.app import Gateway
    from hermes_gateway.app.core import Core
    from hermes_gateway.plugins.context import PluginContext

T = TypeVar("T")

MODULES = os.path.join(os.path.dirname(__file__), "modules")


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
    _host = Host(core, gateway, CauseTracker(core, gateway))
    child_causes.pass_on()
    extend_import_path(core.settings.now.home.libraries)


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


def extend_import_path(libraries: Path) -> None:
    """Ours go first, in case hermes-agent is installed. Added libraries go last, so none replaces ours."""
    if MODULES not in sys.path:
        sys.path.insert(0, MODULES)
    if libraries.is_dir():
        site.addsitedir(str(libraries))


async def retry_failed() -> dict[str, list[str]]:
    """Load again whatever failed to load, now that a library has been added."""
    core, gateway = host().core, host().gateway
    assert gateway is not None
    extend_import_path(core.settings.now.home.libraries)
    importlib.invalidate_caches()
    return await gateway.reloader.reload(retry_failed=True)
