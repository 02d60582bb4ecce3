"""Telling systemd how the gateway is. Without systemd every call does nothing."""

import asyncio
import contextlib
import os
import socket
import time


class Notifier:
    """Sends the messages of the sd_notify protocol. Build only one, since it consumes the variables."""

    def __init__(self) -> None:
        # The variables are removed, or each child process would notify systemd in the gateway's name.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.supervised = bool(address)
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog = int(microseconds) / 1e6 if watched and microseconds.isdecimal() else 0

    def ready(self, summary: str) -> None:
        self._send("READY=1", _status(summary))

    def status(self, summary: str) -> None:
        self._send(_status(summary))

    def reloading(self) -> None:
        """Announce a reload. `ready` must follow, even when the reload fails."""
        self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1", _status("Stopping"))

    async def feed_watchdog(self) -> None:
        """Ping systemd's watchdog from the gateway's loop, so that a frozen loop is noticed."""
        while self._watchdog:
            self._send("WATCHDOG=1")
            await asyncio.sleep(self._watchdog / 3)

    def _send(self, *lines: str) -> None:
        if not self.supervised:
            return
        # If systemd cannot be reached it notices the silence itself.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.settimeout(0.5)
            connection.sendto("\n".join(lines).encode(errors="replace"), self._address)


def _status(summary: str) -> str:
    return "STATUS=" + " ".join(summary.split())[:500]
