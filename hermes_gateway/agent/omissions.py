"""What can be changed in a request that a model refuses, from the mildest step to the harshest."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

from hermes_gateway.agent.history import Step, is_withheld, last_question
from hermes_gateway.agent.session import size_of
from hermes_gateway.agent.skill_preload import skill_in
from hermes_gateway.models.base import Extras, Message

STEPS: tuple[Step, ...] = get_args(Step)
_NO_EXTRAS = Extras()


class Omission(NamedTuple):
    """One step, and the positions of the messages that it concerns. With none, it changes the request."""

    step: Step
    positions: frozenset[int] = frozenset()


def possible(messages: Sequence[Message], has_tools: bool, taken: Sequence[Omission]) -> list[Omission]:
    """Return the steps that would change this request further. The user's last message is always sent."""
    messages, question = marked(messages, taken), last_question(messages)
    shown = [at for at, each in enumerate(messages) if not is_withheld(each)]
    # The server has accepted all that came before the model's last message.
    accepted = max((at for at in shown if messages[at].role == "assistant"), default=-1)
    starts = [at for at in shown if at < min(question, accepted) and messages[at].role == "user"]

    def having(step: Step, part: Callable[[Extras], object]) -> list[int]:
        extras = {at: messages[at].extras or _NO_EXTRAS for at in shown}
        return [at for at, each in extras.items() if part(each) and step not in each.withheld]

    half = _middle(messages, starts, [at for at in shown if at <= accepted])
    positions: dict[Step, list[int]] = {
        "provider data": having("provider data", lambda extras: extras.opaque or extras.writer),
        "old results": [at for at in shown if at < accepted and messages[at].role == "tool"],
        "older half": [at for at in shown if at < half],
        "images": having("images", lambda extras: extras.images),
        "unanswered": [at for at in shown if at > accepted and at != question],
        "last exchange": [at for at in shown if starts and starts[-1] <= at < question],
        "notes": having("notes", lambda extras: extras.notes),
        "earlier": [at for at in shown if at < question],
    }
    applies: dict[Step, bool] = {"plain chat": True, "background": True, "tools": has_tools}
    found = (Omission(step, frozenset(positions.get(step, ()))) for step in STEPS)
    return [each for each in found if (each.positions or applies.get(each.step)) and each not in taken]


def _middle(messages: Sequence[Message], starts: Sequence[int], shown: Sequence[int]) -> int:
    """Return the start of the first exchange with half of the bytes before it, or else of the last one."""
    remaining, is_start = sum(size_of(messages[at]) for at in shown) // 2, set(starts)
    for at in shown:
        if remaining <= 0 and at in is_start:
            return at
        remaining -= size_of(messages[at])
    return starts[-1] if starts else 0


def marked(messages: Sequence[Message], omissions: Sequence[Omission]) -> list[Message]:
    """Return the messages with the marks of these omissions, and no other marks."""
    result = list(messages)
    for at, message in enumerate(messages):
        steps = tuple(dict.fromkeys(each.step for each in omissions if at in each.positions))
        if steps != (message.extras or _NO_EXTRAS).withheld:
            result[at] = message.with_extras(withheld=steps)
    return result


def in_force(messages: Sequence[Message], whole_request: Iterable[str]) -> list[Omission]:
    """Return the omissions that are marked on these messages, and those that change the whole request."""
    positions: dict[str, set[int]] = {step: set() for step in whole_request}
    for at, message in enumerate(messages):
        for step in (message.extras or _NO_EXTRAS).withheld:
            positions.setdefault(step, set()).add(at)
    return [Omission(step, frozenset(positions[step])) for step in STEPS if step in positions]


def described(omissions: Sequence[Omission], messages: Sequence[Message]) -> str:
    """Describe what was left out, for the user. The text is empty if only the request's form changed."""
    steps = {each.step for each in omissions}
    hidden = [each for each in marked(messages, omissions) if is_withheld(each)]
    results = sum(each.role == "tool" for each in hidden)
    parts = [
        _counted(len(hidden) - results, "earlier message"),
        _counted(results, "tool result"),
        *_notes_in(omissions, messages),
        "my memory, my list of skills and the names in this chat" if "background" in steps else "",
        "my tools" if "tools" in steps else "",
        "the images" if "images" in steps else "",
    ]
    return " and ".join(filter(None, parts))


def _notes_in(omissions: Sequence[Omission], messages: Sequence[Message]) -> list[str]:
    """Name the notes that are left out. Those that go with one turn only are in no message."""
    positions = sorted(at for each in omissions if each.step == "notes" for at in each.positions)
    notes = [note for at in positions for note in (messages[at].extras or _NO_EXTRAS).notes or ("",)]
    others = "what hooks and memory added to the messages"
    return list(dict.fromkeys(f"the skill {name}" if name else others for name in map(skill_in, notes)))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' if count > 1 else ''}" if count else ""
