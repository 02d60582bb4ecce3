"""Limits the log lines about refused requests, so that their senders cannot flood the log."""

import time


class LogThrottle:
    """Counts refusals and allows one line in `seconds`, so that a flood cannot push out the rest."""

    def __init__(self, seconds: float = 1) -> None:
        self.count = 0
        self._seconds = seconds
        self._next_line = 0.0

    def add(self) -> bool:
        """Count a refusal, and return whether it should be logged."""
        self.count += 1
        if (now := time.monotonic()) < self._next_line:
            return False
        self._next_line = now + self._seconds
        return True
