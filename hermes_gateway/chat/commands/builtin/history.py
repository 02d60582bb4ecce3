"""/retry and /undo: taking back the latest exchanges of a conversation."""

from functools import partial

from msgspec import Struct

from hermes_gateway.agent.session import Session
from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.outbound.quoting import quoted
from hermes_gateway.chat.sessions.manager import SessionManager, is_shared
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import Message
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store.database import Database
from hermes_gateway.store.inbox import Prompt


class HistoryCommands(Struct, frozen=True):
    """The commands that hide exchanges from the model. The stored transcript stays whole."""

    settings: LiveSettings
    database: Database
    sessions: SessionManager

    @command("retry", "Answer the last message again")
    async def retry(self, call: Invocation) -> str | Prompt:
        session = self.sessions.take(call.session_key)
        messages = session.messages if session else []
        last = next((each for each in reversed(messages) if each.role == "user"), None)
        if not (session and last):
            return "There is nothing to retry."
        # The new turn has the rights of whoever asks for it, so it must answer their own words.
        if is_shared(call.source, call.session_key):
            latest = await self.database.scan(
                partial(stored_sessions.last_user_message, session_id=session.id)
            )
            if latest != (call.source.user_id, last.content):
                return (
                    "In a shared conversation you can retry only the latest message, and only if it is yours."
                )
        _take_back(session, call, 1)
        return Prompt(last.content or "", last.extras.images if last.extras else (), is_worded=True)

    @command("undo", "Take back the last exchange", args_hint="[count]", changes_conversation=True)
    async def undo(self, call: Invocation) -> str:
        word = call.args.strip() or "1"
        if not (word.isdecimal() and len(word) < 7 and int(word)):
            return "Send /undo, or /undo with a number such as 2."
        session = self.sessions.take(call.session_key)
        taken = _take_back(session, call, int(word)) if session else []
        if not taken:
            return "There is nothing to undo."
        which = f"The last {len(taken)} exchanges are" if len(taken) > 1 else "The last exchange is"
        first = quoted(self.settings.shown(taken[0].content or ""))
        return f"{which} taken back, from {first}. What tools did stays done."


def _take_back(session: Session, call: Invocation, count: int) -> list[Message]:
    """Hide the last `count` exchanges from the model, and return the user's message of each.

    The session is not released afterwards, so the next turn reads it back as it was committed.
    """
    messages = session.messages
    if starts := [at for at, each in enumerate(messages) if each.role == "user"][-count:]:
        session.show_instead(call.uow, messages[: starts[0]])
    return [messages[at] for at in starts]
