"""Whether commands can be confined on this machine, and if not, why and how to change that."""

import asyncio
import contextlib
import functools
import math
import os
import platform
import sys
import time
from pathlib import Path

from msgspec import Struct

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.program import Program
from hermes_gateway.tools.sandbox.bubblewrap import Bubblewrap, system_program
from hermes_gateway.tools.sandbox.network.namespace import create_namespace
from hermes_gateway.tools.sandbox.seccomp import CPUS

#: A probe that failed is repeated after this long, so that a cure takes effect without a restart.
RETRY_SECONDS = 60
_PROBE_SECONDS = 30
#: By the `ID` or `ID_LIKE` of /etc/os-release.
_INSTALLERS = {
    "debian": "apt install",
    "ubuntu": "apt install",
    "fedora": "dnf install",
    "rhel": "dnf install",
    "arch": "pacman -S",
    "suse": "zypper install",
    "alpine": "apk add",
}
_IN_CONTAINER = (
    "A container's default profile forbids the namespaces that bubblewrap needs. Either rely on the "
    "container, or start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`, which weakens the container itself."
)
_APPARMOR = (
    "AppArmor restricts user namespaces here. Allow them for bubblewrap: write `abi <abi/4.0>, profile bwrap "
    "/usr/bin/bwrap flags=(unconfined) { userns, }` to /etc/apparmor.d/bwrap, disable any other profile for "
    "it, and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)
_UNDER_SYSTEMD = (
    "Remove these from the service's unit and its drop-ins, if they are there: RestrictNamespaces, "
    "RestrictAddressFamilies, SystemCallFilter, ProtectProc, ProcSubset, ProtectKernelTunables, "
    "ProtectKernelLogs and ProtectHostname. Then restart it."
)


class SandboxStatus(Struct, frozen=True):
    """What a probe found. `reason` is a clause and `cure` whole sentences. Both are empty if it works."""

    works: bool
    reason: str = ""
    cure: str = ""


#: The last probe's result, and when it expires. It is a fact about the machine, so the process shares it.
_known: tuple[SandboxStatus, float] | None = None


async def probe(settings: Settings) -> SandboxStatus:
    """Say whether a command runs in a real sandbox. It is tried once, and again only after a failure."""
    global _known
    if not settings.terminal.sandbox:
        return SandboxStatus(False, "`terminal.sandbox` is false", "Remove that setting from config.yaml.")
    async with _lock_for(asyncio.get_running_loop()):
        if _known is None or time.monotonic() >= _known[1]:
            status = await _examine()
            _known = status, math.inf if status.works else time.monotonic() + RETRY_SECONDS
        return _known[0]


def forget_probe() -> None:
    """Make the next call try again, because a sandbox has failed to start."""
    global _known
    _known = None


@functools.lru_cache(maxsize=1)
def _lock_for(_loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def _examine() -> SandboxStatus:
    if platform.system() != "Linux":
        return SandboxStatus(False, "the sandbox needs Linux", "Run the gateway on Linux, or in a Linux VM.")
    if (cpu := platform.machine()) not in CPUS or sys.maxsize < 2**32:
        reason = f"the sandbox has no system call filter for this system's programs ({cpu})"
        return SandboxStatus(False, reason, "Use a 64-bit system on x86_64 or aarch64.")
    for program, package in (("bwrap", "bubblewrap"), ("nsenter", "util-linux")):
        if not system_program(program):
            return SandboxStatus(False, f"{program} is not installed", _how_to_install(package))
    try:
        error = await _try_sandbox()
    except OSError as failure:
        error = str(failure)
    if not error:
        return SandboxStatus(True)
    if "Unknown option" in error:
        reason = f"this bubblewrap is too old ({error})"
        return SandboxStatus(False, reason, f"Update it. {_how_to_install('bubblewrap')}")
    return SandboxStatus(False, f"bubblewrap cannot start a sandbox ({error})", _how_to_allow_namespaces())


async def _try_sandbox() -> str:
    """Return the error, or an empty string. Each kind of option that commands use is tried."""
    with contextlib.closing(await create_namespace()) as network:
        with Bubblewrap() as bubblewrap:
            bubblewrap.add("--ro-bind", "/", "/")
            bubblewrap.add_system()
            bubblewrap.add("--perms", "0755", "--tmpfs", "/tmp")
            bubblewrap.bind("/etc", "/tmp/etc", writable=False)
            child = bubblewrap.start(Program(("/bin/sh", "-c", ":")), network.argv)
        finished = await child.wait(_PROBE_SECONDS)
    if finished.code == 0:
        return ""
    return " ".join(finished.stderr.split())[:300] or f"it ended with code {finished.code}"


def _how_to_install(package: str) -> str:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for name in (release["ID"], *release.get("ID_LIKE", "").split()):
            if name in _INSTALLERS:
                return f"Run `sudo {_INSTALLERS[name]} {package}`."
    return f"Install your system's package {package}."


def _how_to_allow_namespaces() -> str:
    if any(_system_file(path) is not None for path in ("/.dockerenv", "/run/.containerenv")):
        return _IN_CONTAINER
    if _sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR
    for name, value in (("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15000)):
        if _sysctl(name) == "0":
            return f"Run `sudo sysctl {name}={value}`, and put that setting in /etc/sysctl.d to keep it."
    if "INVOCATION_ID" in os.environ:
        return _UNDER_SYSTEMD
    return "Allow this user to make user namespaces. `bwrap --unshare-all --ro-bind / / true` tests that."


def _sysctl(name: str) -> str | None:
    return _system_file(f"/proc/sys/{name.replace('.', '/')}")


def _system_file(path: str) -> str | None:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return None
