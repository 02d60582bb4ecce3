"""Finding the way in which a server takes a level of reasoning.

Models know different levels, and many know none. They say so only in a 400, in words of their own. So a
level has a list of *forms*, which are the fields of a request that ask for it or for the nearest level. The
forms are tried in order, the last being to ask for nothing, and the first that works is remembered.
"""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from hermes_gateway.models.base import Reasoning

#: For each level, those to try after it.
_NEAREST = {
    "none": ("minimal", "low"),
    "minimal": ("low",),
    "xhigh": ("high",),
    "max": ("xhigh", "high"),
    "ultra": ("max", "xhigh", "high"),
}
_ABOUT_REASONING = re.compile("reasoning|think|effort|adaptive|budget_tokens|level", re.IGNORECASE)


class Form(Struct, frozen=True):
    """The fields that ask for a level. With no level, the model is left to itself."""

    level: str = ""
    fields: dict[str, Any] = {}


def nearest_levels(level: str) -> tuple[str, ...]:
    return (level, *_NEAREST.get(level, ())) if level else ()


class EffortTrial:
    """Walks through the forms of one request."""

    def __init__(self, forms: Sequence[Form], known: dict[Reasoning, int], key: Reasoning) -> None:
        """`known` holds, for what each request asked, the position of the form that this server took."""
        self._forms = [*forms, Form()]
        self._known = known
        self._key = key
        self._at = min(known.get(key, 0), len(forms))

    @property
    def form(self) -> Form:
        return self._forms[self._at]

    def adapt(self, refusal: str) -> bool:
        """Move on to another form after a refusal, and return whether there is one worth trying."""
        is_named, is_proven = _ABOUT_REASONING.search(refusal), self._key in self._known
        if not self.form.fields or (is_proven and not is_named):
            return False
        # A form that has worked before is not at fault, and a refusal that names no cause gets one more try.
        self._at = self._at + 1 if is_named and not is_proven else len(self._forms) - 1
        return True

    def has_worked(self) -> None:
        self._known.setdefault(self._key, self._at)
