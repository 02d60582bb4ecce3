"""How long to wait before trying again."""

import random


def backoff(failures: int, first: float = 0.5, longest: float = 30.0) -> float:
    """Return the seconds to wait after this many failures in a row.

    The wait doubles from `first` up to `longest`, and is then shortened at random by up to a quarter.
    """
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.75, 1.0)
