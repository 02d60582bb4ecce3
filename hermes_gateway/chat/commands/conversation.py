"""Commands that change what a conversation holds, or which one is current."""

import time
from functools import partial

from hermes_gateway.agent.session import Session
from hermes_gateway.chat.commands.more import Parts
from hermes_gateway.chat.commands.registry import Invocation
from hermes_gateway.chat.outbound.excerpt import excerpt
from hermes_gateway.chat.sessions.manager import is_shared
from hermes_gateway.models.base import Message, ModelError
from hermes_gateway.store import sessions as stored
from hermes_gateway.store.inbox import Prompt
from hermes_gateway.store.sessions import SessionRow

LISTED = 20
LONGEST_NAME = 200


async def retry(parts: Parts, call: Invocation) -> str | Prompt:
    """The new turn has the rights of whoever asks for it, so it must be their own words."""
    session = parts.sessions.take(call.session_key)
    last = (
        next((each for each in reversed(session.messages) if each.role == "user"), None) if session else None
    )
    if not (session and last):
        return "There is nothing to retry."
    if is_shared(call.source, call.session_key):
        said = await parts.database.scan(partial(stored.last_said, session_id=session.id))
        if said != (call.source.user_id, last.content):
            return "In a shared conversation you can retry only the latest message, and only if it is yours."
    _take_back(session, call, 1)
    return Prompt(last.content or "", last.extras.images if last.extras else (), is_worded=True)


async def undo(parts: Parts, call: Invocation) -> str:
    word = call.args.strip() or "1"
    if not (word.isdecimal() and len(word) < 7 and int(word)):
        return "Send /undo, or /undo with a number such as 2."
    session = parts.sessions.take(call.session_key)
    if not (taken := session and _take_back(session, call, int(word))):
        return "There is nothing to undo."
    which = f"The last {len(taken)} exchanges are" if taken[1:] else "The last exchange is"
    first = _quoted(parts.settings.shown(taken[0].content or ""))
    return f"{which} taken back, from {first}. What tools did stays done."


async def model(parts: Parts, call: Invocation) -> str:
    source, name, row = call.source, call.args.strip(), parts.sessions.peek(call.session_key)
    if len(name.split()) > 1 or len(name) > LONGEST_NAME:
        return "Send /model with one name, such as `provider:model`, or /model default."
    chosen = "" if name.lower() == "default" else name or (row.model if row else "")
    try:
        default = parts.sessions.chat_settings(source).model
        client = parts.models.for_platform(source.platform, chosen or default)
    except ModelError as error:
        return f"That model cannot be used. {error}"
    if name:
        row = _row_to_change(parts, call)
        row.model = chosen
        call.uow.stage(stored.update(row))
    return f"This conversation {'now ' * bool(name)}uses `{client.name}`."


async def title(parts: Parts, call: Invocation) -> str:
    if not (name := " ".join(call.args.split())):
        row = parts.sessions.peek(call.session_key)
        return f"Title: {_quoted(row.title)}" if row and row.title else "No title yet. Send /title with one."
    if len(name) > LONGEST_NAME:
        return f"A title has at most {LONGEST_NAME} characters."
    row = _row_to_change(parts, call)
    row.title = name
    call.uow.stage(stored.update(row))
    return f"Title: {_quoted(name)}"


async def sessions(parts: Parts, call: Invocation) -> str:
    lines = [
        f"{number}. {_label(parts, row)}, {time.strftime('%Y-%m-%d', time.localtime(row.active_at))}"
        f"{' (current)' * (row.ended_at is None)}"
        for number, row in enumerate(stored.of_key(parts.database.reader, call.session_key, LISTED), 1)
    ]
    return "\n".join([*lines, "", "/resume with a number goes back to one."]) if lines else "None yet."


async def resume(parts: Parts, call: Invocation) -> str:
    """Only among this session key's own conversations, so nobody can open another person's."""
    if not (wanted := " ".join(call.args.split())):
        return await sessions(parts, call)
    reader, key = parts.database.reader, call.session_key
    listed = {str(number): row for number, row in enumerate(stored.of_key(reader, key, LISTED), 1)}
    if (row := listed.get(wanted) or stored.named(reader, key, wanted)) is None:
        return "This chat has no such conversation. /sessions lists them."
    if row.ended_at is not None:
        if current := parts.sessions.peek(key):
            await parts.sessions.end(call.uow, current, "resumed_other", row.id)
        call.uow.stage(stored.reopen(row.id, time.time()))
        call.uow.scope.session_id = row.id
    return f"Continuing {_label(parts, row)}."


def _take_back(session: Session, call: Invocation, count: int) -> list[Message]:
    """Hide the last exchanges from the model, and return their user messages. The transcript stays whole.

    The session is not released afterwards, so the next turn reads it back as it is committed.
    """
    messages = session.messages
    if starts := [at for at, each in enumerate(messages) if each.role == "user"][-count:]:
        session.show_instead(call.uow, messages[: starts[0]])
    return [messages[at] for at in starts]


def _row_to_change(parts: Parts, call: Invocation) -> SessionRow:
    parts.sessions.forget(call.session_key)
    return parts.sessions.peek(call.session_key) or Session.begin(call.uow, call.source, call.session_key).row


def _label(parts: Parts, row: SessionRow) -> str:
    opening = stored.transcript(parts.database.reader, row.id, 0, 1)
    return _quoted(parts.settings.shown(row.title or (opening[0].content if opening else "") or ""))


def _quoted(text: str) -> str:
    return f"`{excerpt(text) or '(no words)'}`"
