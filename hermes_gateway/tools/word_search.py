"""Ranking short descriptions, such as those of tools and skills, by the words of a query."""

import math
import re
from collections.abc import Mapping

MAX_QUERY_WORDS = 32
#: Words that begin alike count as one, which joins `remind` with `reminders` without a stemmer.
_STEM_LENGTH = 5
_CAMEL_HUMP = r"(?<=[a-z])(?=[A-Z])"
#: Chinese and Japanese have no spaces, so each of their characters is a word.
#: Compiling this takes milliseconds, so it is left to the first search.
_WORD = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+"


def best_matches(query: str, descriptions: Mapping[str, str]) -> list[str]:
    """Return the names whose name or description has a word of the query, the best first.

    A rare word counts for more than a common one, and a word of the name counts three times.
    """
    named = {name: set(_stems(name)) for name in descriptions}
    described = {name: set(_stems(text)) for name, text in descriptions.items()}
    scores: dict[str, float] = {}
    for stem in list(dict.fromkeys(_stems(query)))[:MAX_QUERY_WORDS]:
        hits = [name for name in descriptions if stem in named[name] or stem in described[name]]
        for name in hits:
            rarity = math.log(1 + len(descriptions) / len(hits))
            scores[name] = scores.get(name, 0) + rarity * (3 if stem in named[name] else 1)
    # Among equals, the shortest name has the fewest words that were not asked for.
    return sorted(scores, key=lambda name: (-scores[name], len(name)))


def _stems(text: str) -> list[str]:
    words = re.findall(_WORD, re.sub(_CAMEL_HUMP, " ", text).casefold())
    return [word.removesuffix("s")[:_STEM_LENGTH] or word for word in words]
