"""The variables of a confined command."""

import contextlib
import os
from collections.abc import Mapping

#: These name sockets and sessions of the machine, which a command cannot reach.
_UNREACHABLE = (
    *("SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DBUS_", "NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "TMUX", "CREDENTIALS_DIRECTORY", "HERMES_GATEWAY_PID"),
)
#: Where in the command's own cache each tool keeps what it fetches. Most others follow `XDG_CACHE_HOME`.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "CARGO_HOME": "",
    "GOCACHE": "/go-build",
    "GOMODCACHE": "/go/pkg/mod",
    "GOPATH": "/go",
    "npm_config_cache": "/npm",
    "PIP_CACHE_DIR": "/pip",
    "UV_CACHE_DIR": "/uv",
    "YARN_CACHE_FOLDER": "/yarn",
}


def confined_environment(outside: Mapping[str, str], proxy: Mapping[str, str], cache: str) -> dict[str, str]:
    """Return the environment for a command that finds its own cache at `cache`."""
    own = {name: cache + folder for name, folder in _CACHES.items()}
    own |= dict.fromkeys(("TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"), "/tmp")
    # uv would try hard links from its cache first, and warn that they cannot cross mounts.
    own["UV_LINK_MODE"] = "copy"
    # A tool's look for a newer version of itself would ask the person about a host.
    own |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "npm_config_update_notifier": "false"}
    replaced = {name.lower() for name in own}
    kept = {
        name: value
        for name, value in outside.items()
        # The address of the operator's proxy may hold a password.
        if not (name.startswith(_UNREACHABLE) or name.lower().endswith("_proxy") or name.lower() in replaced)
    }
    return {**kept, **own, **proxy}


def link_cargo_settings(outside: Mapping[str, str], user_home: str, cache_source: str) -> None:
    """Let Cargo find the person's settings, such as a mirror, although its home has moved into the cache."""
    settings = f"{outside.get('CARGO_HOME') or f'{user_home}/.cargo'}/config.toml"
    if os.path.exists(settings):
        with contextlib.suppress(OSError):
            os.symlink(settings, f"{cache_source}/config.toml")
