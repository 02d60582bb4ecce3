"""The calling end of the control socket. Blocking and light, so that commands start fast.

A request is one JSON line, `{"method", "params"}`. The answer is any number of `{"item": value}`
lines, then `{"done": true}` or `{"error": text}`.
"""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from typing import Any

from hermes_gateway.config.paths import Home


class ControlError(Exception):
    """The gateway refused the request, and the text says why."""


class NotRunning(ControlError):
    """No gateway is running for the home folder, or it stopped before it had answered."""


@contextlib.contextmanager
def socket_address(home: Home) -> Iterator[str]:
    """Yield the socket's path, or a short alias if it is too long for the 107 bytes of an address."""
    if len(os.fsencode(home.socket)) <= 100:
        yield str(home.socket)
        return
    folder = os.open(home.socket.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{home.socket.name}"
    finally:
        os.close(folder)


def stream(home: Home, method: str, *, timeout: float | None = None, **params: Any) -> Iterator[Any]:
    """Yield the items of the answer as they come. `timeout` is the longest wait for each, in seconds."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            with socket_address(home) as address:
                connection.connect(address)
            connection.sendall(json.dumps({"method": method, "params": params}).encode() + b"\n")
            for line in connection.makefile("rb"):
                answer = json.loads(line)
                if "error" in answer:
                    raise ControlError(answer["error"])
                if "done" in answer:
                    return
                yield answer["item"]
        except (FileNotFoundError, ConnectionError):
            raise NotRunning(
                f"No gateway is running for {home.root}. Start one with `hermes gateway run`."
            ) from None
        except (TimeoutError, BlockingIOError):
            raise ControlError("The gateway is running but does not answer. See `hermes logs`.") from None
    raise NotRunning("The gateway stopped before it had answered.")


def call(home: Home, method: str, *, timeout: float | None = 60, **params: Any) -> Any:
    """Call a method that answers with one item, and return that item."""
    (item,) = stream(home, method, timeout=timeout, **params)
    return item
