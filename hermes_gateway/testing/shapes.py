"""JSON in shapes that nobody foresaw, for testing what reads a platform's messages."""

import random
from typing import Any

_SURPRISES: tuple[Any, ...] = (None, True, 7, 10**30, "words", [], {}, ["words"], {"new": [1]})


def damaged(value: Any, chance: random.Random) -> Any:
    """Return a copy of an object or a list in which some values are missing or of another type."""

    def changed(each: Any) -> Any:
        return chance.choice(_SURPRISES) if chance.random() < 0.1 else damaged(each, chance)

    if isinstance(value, dict):
        return {name: changed(each) for name, each in value.items() if chance.random() > 0.05}
    return [changed(each) for each in value] if isinstance(value, list) else value
