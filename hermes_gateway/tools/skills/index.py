"""The list of skills in the system prompt, which is paid for with every request and so has a fixed budget."""

from collections.abc import Collection, Sequence

from hermes_gateway import outside_json
from hermes_gateway.tools.skills.front_matter import Skill

#: The most that the list takes in a request, as JSON.
MAX_INDEX_BYTES = 4900

_HEADING = "Skills. When one fits the task, read it first with skill_view."
#: Each is tried in turn: how many characters of the descriptions of a person's own skills and of the bundled
#: ones are shown. With 0 a skill is only named, and with None it is only counted.
_DESCRIPTION_LENGTHS = (
    *((250, bundled) for bundled in (100, 60, 50, 40, 30, 0)),
    *((own, 0) for own in (160, 120, 80, 60)),
    *((own, None) for own in (60, 45, 30)),
)


def index_of(skills: Sequence[Skill], bundled_names: Collection[str], can_search: bool) -> str:
    """Return the list. To fit, the skills that came with hermes-agent give way before a person's own."""
    if not skills:
        return ""
    own = [skill for skill in skills if skill.name not in bundled_names]
    bundled = [skill for skill in skills if skill.name in bundled_names]
    for own_length, bundled_length in _DESCRIPTION_LENGTHS:
        lines = [_HEADING, *_lines(own, own_length)]
        if bundled_length is not None:
            lines += _lines(bundled, bundled_length)
        elif bundled:
            lines.append(_more(len(bundled), can_search))
        if _size(index := "\n".join(lines)) <= MAX_INDEX_BYTES:
            return index
    return _names_only([*own, *bundled], can_search)


def _lines(skills: Sequence[Skill], length: int) -> list[str]:
    if length:
        return [f"- {skill.name}: {_shortened(skill.description, length)}".rstrip(": ") for skill in skills]
    return [", ".join(skill.name for skill in skills)] if skills else []


def _names_only(skills: Sequence[Skill], can_search: bool) -> str:
    names, room = [], MAX_INDEX_BYTES - _size(f"{_HEADING}\n\n{_more(len(skills), can_search)}")
    for skill in skills:
        if (room := room - _size(f"{skill.name}, ")) < 0:
            break
        names.append(skill.name)
    left_out = len(skills) - len(names)
    return "\n".join((_HEADING, ", ".join(names), _more(left_out, can_search) if left_out else "")).rstrip()


def _more(count: int, can_search: bool) -> str:
    how = "skills_list and a query" if can_search else "skill_view, with words as the name"
    return f"There are {count} more. Search for one that fits with {how}."


def _shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    # Half a word misleads, but a language without spaces has to be cut somewhere.
    whole_words = text[: length + 1].rpartition(" ")[0]
    return (whole_words if len(whole_words) > length // 2 else text[:length]).rstrip(" ,;:(")


def _size(text: str) -> int:
    return len(outside_json.encode(text)) - len('""')
