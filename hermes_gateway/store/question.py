"""A question that a tool puts to the person, and which of its choices a typed answer names."""

import re
import unicodedata

from msgspec import Struct

MAX_CHOICES = 4


class Question(Struct, frozen=True, omit_defaults=True):
    text: str
    #: Each is one line. The person may answer with other words all the same.
    choices: tuple[str, ...] = ()

    @property
    def keys(self) -> str:
        """The character that picks each choice.

        They are digits, unless one could be read as a choice's own words, as "2" could for "2 hours".
        """
        digits = "1234"[: len(self.choices)]
        if any(not set(digits).isdisjoint(re.findall(r"\d+", _plain(each))) for each in self.choices):
            return "ABCD"[: len(self.choices)]
        return digits

    def listed_choices(self) -> list[str]:
        return [f"{key}) {choice}" for key, choice in zip(self.keys, self.choices, strict=True)]

    def choice_named_by(self, answer: str) -> str | None:
        """Return the choice whose words or key are the whole answer, if there is one."""
        if len(answer) > max(map(len, self.choices), default=0) + 20 or not self.choices:
            return None
        if answer.strip() in self.choices:
            return answer.strip()
        wanted = _plain(answer)
        for names in (self.choices, self.keys, self.listed_choices()):
            for name, choice in zip(names, self.choices, strict=True):
                if wanted and _plain(name) == wanted:
                    return choice
        return None


def _plain(text: str) -> str:
    """Drop what keyboards and habits add: full-width forms, capitals, brackets and a full stop."""
    return unicodedata.normalize("NFKC", text).casefold().strip().lstrip("(").rstrip(".)。")
