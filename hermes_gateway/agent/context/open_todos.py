"""Showing the model the open items of its to-do list again, after its history was shortened."""

from collections.abc import Sequence

from hermes_gateway.agent.history import last_question
from hermes_gateway.models.base import Message
from hermes_gateway.tools.builtin.todo import Item

HEADING = "[The open items of your own todo list at this point. It is background, not a new request.]"
MAX_NOTE_BYTES = 4000
_MAX_LINE_CHARS = 200


def with_open_todos(
    before: Sequence[Message], after: list[Message], items: Sequence[Item], room: int
) -> list[Message]:
    """Return the shortened history with one note of the open items, of about `room` bytes at most.

    The note goes where the history was cut. Results of `todo` that come earlier may be out of date, and
    the last of those that come later agrees with it.
    """
    cut_at = next((at for at, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), 0)
    messages = list(map(_without_note, after))
    if note := _note(items, min(room, MAX_NOTE_BYTES)):
        later = (at for at in range(cut_at, len(messages)) if messages[at].role == "user")
        at = next(later, last_question(messages))
        extras = messages[at].extras
        messages[at] = messages[at].with_extras(notes=(*(extras.notes if extras else ()), note))
    return messages


def _without_note(message: Message) -> Message:
    if not (message.extras and message.extras.notes):
        return message
    return message.with_extras(notes=tuple(it for it in message.extras.notes if not it.startswith(HEADING)))


def _note(items: Sequence[Item], room: int) -> str:
    # Finished items are left out, since a model that reads them tends to do them again.
    open_items = [each for each in items if each.status in ("pending", "in_progress")]
    lines = [HEADING]
    for count, item in enumerate(open_items):
        line = f"- {item.id} ({item.status}): {' '.join(item.content.split())}"
        line = line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS]}…"
        room -= len(line.encode())
        if room < 0 and count:
            lines.append(f"- and {len(open_items) - count} more. Call `todo` to read them.")
            break
        lines.append(line)
    return "\n".join(lines) if open_items else ""
