"""Short-lived keys, printed by a command that the operator named under `key_command`."""

import asyncio
import base64
import contextvars
import functools
import re
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from hermes_gateway import outside_json
from hermes_gateway.config.secrets import remember_secret
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.limits import DEFAULT_LIMITS
from hermes_gateway.system.child_process import run_child
from hermes_gateway.system.tasks import start_task

MAX_OUTPUT_BYTES = 64 << 10
#: Seconds for which a key is used when nothing tells when it expires.
DEFAULT_LIFETIME = 300.0
#: A key is replaced this many seconds before it expires, or halfway through a shorter life.
RENEWAL_MARGIN = 60.0

_KEY_FIELDS = ("access_token", "accessToken", "token")
_EXPIRY_FIELDS = ("expires_on", "expires_at", "expiry", "expiresOn")


class KeyCommand:
    """Runs the command when a key is needed, and keeps the key until it expires or a server refuses it."""

    def __init__(
        self,
        command: str,
        environment: Mapping[str, str],
        folder: Path,
        timeout: float = DEFAULT_LIMITS.key_command_timeout,
    ) -> None:
        self._command = command
        self._environment = environment
        self._folder = folder
        self._timeout = timeout
        self._key = ""
        #: These follow the wall clock, which goes on while the machine is suspended.
        self._fetched_at = self._renew_at = 0.0
        self._running: asyncio.Task[str] | None = None

    async def key(self) -> str:
        """Return a valid key, or raise `ModelError`. Concurrent callers share one run of the command."""
        if self._key and self._fetched_at <= time.time() < self._renew_at:
            return self._key
        if self._running is None or self._running.done():
            self._running = start_task(self._fetch(), context=contextvars.Context())
            # A failure is retrieved even when every caller has been cancelled.
            self._running.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._running)

    def discard(self, refused: str) -> None:
        """Forget a key that a server refused, unless another call has already replaced it."""
        if refused == self._key:
            self._key = ""

    async def _fetch(self) -> str:
        try:
            done = await run_child(
                ("/bin/sh", "-c", self._command),
                env=self._environment,
                cwd=self._folder,
                timeout=self._timeout,
                max_bytes=MAX_OUTPUT_BYTES,
            )
        except OSError as error:
            raise _failure(f"could not be started ({error.strerror})") from None
        if done.timed_out:
            raise _failure(f"did not end within {self._timeout:g} s")
        if done.code:
            raise _failure(f"ended with exit code {done.code}")
        printed = done.stdout.strip()
        fields = _object_in(printed.encode())
        key = next((str(fields[name]) for name in _KEY_FIELDS if fields.get(name)), "") if fields else printed
        key = key.removeprefix("Bearer ")
        if not re.fullmatch(r"[!-~]+", key):
            raise _failure("must print the key alone, or JSON with an access_token, and did not")
        remember_secret(key)
        now = time.time()
        life = _lifetime(fields, key, now)
        self._key, self._fetched_at, self._renew_at = key, now, now + max(life - RENEWAL_MARGIN, life / 2)
        return key


@functools.lru_cache(maxsize=32)
def shared_key_command(
    command: str, environment: frozenset[tuple[str, str]], folder: Path, timeout: float
) -> KeyCommand:
    """Return the one `KeyCommand` for all clients that name this command, so its key outlasts a reload."""
    return KeyCommand(command, dict(environment), folder, timeout)


def _failure(problem: str) -> ModelError:
    # What the command wrote may hold a credential, so none of it is shown.
    return ModelError(f"The key_command in config.yaml {problem}. Run it in a terminal to see why.")


def _lifetime(fields: Mapping[str, Any], key: str, now: float) -> float:
    """Return the seconds until the key expires, by the command's JSON or else by the key's JWT claim."""
    try:
        if "expires_in" in fields:
            return float(fields["expires_in"])
        expiry = next((fields[name] for name in _EXPIRY_FIELDS if fields.get(name)), None)
        expiry = str(expiry or _object_in(base64.urlsafe_b64decode(key.split(".")[1] + "=="))["exp"])
        is_number = expiry.replace(".", "", 1).isdecimal()
        return (float(expiry) if is_number else datetime.fromisoformat(expiry).timestamp()) - now
    except (LookupError, TypeError, ValueError):
        return DEFAULT_LIFETIME


def _object_in(document: bytes) -> dict[str, Any]:
    try:
        return outside_json.decode(document, dict[str, Any])
    except ValueError:
        return {}
