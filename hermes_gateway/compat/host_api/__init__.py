"""The top-level modules that extensions written for hermes-agent import, as thin views of our own parts.

They lie in `modules/`, which is put on the import path at run time, so installing this package
never adds a top-level `gateway` or `tools` to anyone's environment.
"""

from typing import Any

from hermes_gateway.compat.host_api.import_path import MODULES
from hermes_gateway.compat.host_api.installed import host, install_isolated

__all__ = ["MODULES", "host"]


def install(core: Any, _gateway: None) -> None:
    install_isolated(core.settings, core.messenger)
