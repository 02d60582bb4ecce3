"""The labels of a Word file's lists, such as `2.1` or `(b)`. The file holds only the rules for them."""

import re
from typing import Any

from hermes_gateway.tools.documents.word_package import NAMESPACES, qualified

_VALUE = qualified("w:val")
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def value_at(element: Any, path: str) -> str:
    """Return the `w:val` at a path below the element, or an empty string if either is missing."""
    found = None if element is None else element.find(path, NAMESPACES)
    return "" if found is None else str(found.get(_VALUE, ""))


class ListLabels:
    """Counts the items of all lists. It must be given every paragraph, in order."""

    def __init__(self, numbering: Any) -> None:
        self._lists = _children(numbering, "w:num", "w:numId")
        self._definitions = _children(numbering, "w:abstractNum", "w:abstractNumId")
        #: The latest number at each level. Lists with the same definition count on from each other.
        self._counts: dict[str, dict[int, int]] = {}

    def next(self, paragraph: Any, style: Any) -> str:
        """Return the paragraph's indent and label, or an empty string if it is in no list."""
        list_id, depth_text = (
            value_at(paragraph, path) or value_at(style, path)
            for path in ("w:pPr/w:numPr/w:numId", "w:pPr/w:numPr/w:ilvl")
        )
        if (instance := self._lists.get(list_id)) is None:
            return ""
        depth, name = int(depth_text or 0), value_at(instance, "w:abstractNumId")
        levels = _children(self._definitions.get(name), "w:lvl", "w:ilvl")
        level, indent = levels.get(str(depth)), "  " * depth
        if value_at(level, "w:numFmt") in ("", "bullet"):
            return f"{indent}- "
        counts = {at: count for at, count in self._counts.get(name, {}).items() if at <= depth}
        if (override := _children(instance, "w:lvlOverride", "w:ilvl").get(str(depth))) is not None:
            # Only the list's first item starts anew.
            instance.remove(override)
            if restart := value_at(override, "w:startOverride"):
                counts[depth] = int(restart) - 1
        counts[depth] = counts[depth] + 1 if depth in counts else int(value_at(level, "w:start") or 1)
        self._counts[name] = counts

        def number(placeholder: re.Match[str]) -> str:
            at = int(placeholder[1]) - 1
            rules = levels.get(str(at))
            return _written(counts.get(at, int(value_at(rules, "w:start") or 1)), value_at(rules, "w:numFmt"))

        label = re.sub(r"%(\d)", number, value_at(level, "w:lvlText"))
        return label and f"{indent}{label} "


def _children(parent: Any, tag: str, key: str) -> dict[str, Any]:
    return (
        {}
        if parent is None
        else {child.get(qualified(key)): child for child in parent.iterchildren(qualified(tag))}
    )


def _written(number: int, form: str) -> str:
    if form.endswith("Letter") and number > 0:
        rounds, place = divmod(number - 1, 26)
        text = chr(ord("a") + place) * (rounds + 1)
    elif form.endswith("Roman"):
        text = ""
        for letters, worth in _ROMAN.items():
            times, number = divmod(number, worth)
            text += letters * times
    else:
        text = str(number)
    return text.upper() if form.startswith("upper") else text
