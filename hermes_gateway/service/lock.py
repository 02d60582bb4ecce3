"""One gateway for each home folder. The kernel holds the lock, so no crash can leave it stale."""

import fcntl
import os
from pathlib import Path

from hermes_gateway.config.paths import Home


class AlreadyRunning(Exception):
    """Another gateway has this home folder. The text says how to stop it."""


def hold_lock(home: Home) -> None:
    """Lock the home folder until this process ends or is replaced, or raise `AlreadyRunning`."""
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    refuse_beside_hermes_agent(home)
    descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise AlreadyRunning(
            f"A gateway is already running for {home.root} (process {holder(home)}). "
            "Stop it with `hermes gateway stop`, or run with --replace."
        ) from None
    os.pwrite(descriptor, f"{os.getpid():<19}\n".encode(), 0)
    # A hook's forked child would otherwise keep the lock after the gateway is gone.
    file = open(descriptor, "rb", buffering=0)  # noqa: SIM115
    os.register_at_fork(after_in_child=file.close)


def refuse_beside_hermes_agent(home: Home) -> None:
    if _is_locked(home.root / "gateway.lock"):
        raise AlreadyRunning(
            f"A hermes-agent gateway is running for {home.root}, and two cannot share a bot. "
            "Stop it first, with its own `hermes gateway stop`."
        )


def holder(home: Home) -> int | None:
    """Return the running gateway's process id, or None. The file's number counts only while it is locked."""
    return int(home.lock.read_bytes().strip() or 0) if _is_locked(home.lock) else None


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
