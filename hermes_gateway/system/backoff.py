"""Waits between attempts."""

import random


def backoff(failures: int, first: float = 0.5, longest: float = 30.0) -> float:
    """Seconds to wait after this many failures in a row: doubling, capped, and jittered by a quarter."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.75, 1.0)
