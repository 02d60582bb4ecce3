"""/new, /sessions, /resume, /title and /model: choosing a chat's conversation, and its settings."""

import time

from msgspec import Struct

from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.session import Session
from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.outbound.quoting import quoted
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import ModelError
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store.database import Database
from hermes_gateway.store.sessions import SessionRow

MAX_LISTED = 20
#: The most characters in a title or in a model's name.
MAX_NAME_LENGTH = 200


class ConversationCommands(Struct, frozen=True):
    """The commands that start, list, name and reopen conversations, and choose their model."""

    settings: LiveSettings
    database: Database
    sessions: SessionManager
    models: ModelClients

    @command("new", "Start a new conversation", aliases=("reset",), changes_conversation=True)
    async def new(self, call: Invocation) -> str:
        if self.settings.now.approvals.destructive_slash_confirm and call.args.strip().lower() != "yes":
            return "This starts a new conversation. Send /new yes to go ahead."
        await self.sessions.start_over(call.uow, call.source, call.session_key)
        return "Started a new conversation."

    @command("sessions", "List this chat's conversations", urgent=True)
    async def list_sessions(self, call: Invocation) -> str:
        return self._listing(call)

    @command("resume", "Go back to a conversation", args_hint="number|title|id", changes_conversation=True)
    async def resume(self, call: Invocation) -> str:
        """Only this session key's own conversations are searched, so nobody can open another person's."""
        key, wanted = call.session_key, " ".join(call.args.split())
        if not wanted:
            return self._listing(call)
        row = self._numbered(call).get(wanted) or stored_sessions.named(self.database.reader, key, wanted)
        if row is None:
            return "This chat has no such conversation. /sessions lists them."
        if row.ended_at is not None:
            if current := self.sessions.peek(key):
                await self.sessions.end(call.uow, current, "resumed_other", row.id)
            call.uow.stage(stored_sessions.reopen(row.id, time.time()))
            call.uow.scope.session_id = row.id
        return f"Continuing {self._label(row)}."

    @command("title", "Show or set this conversation's title", args_hint="[title]", changes_conversation=True)
    async def title(self, call: Invocation) -> str:
        title = " ".join(call.args.split())
        if not title:
            row = self.sessions.peek(call.session_key)
            return (
                f"Title: {quoted(row.title)}" if row and row.title else "No title yet. Send /title with one."
            )
        if len(title) > MAX_NAME_LENGTH:
            return f"A title has at most {MAX_NAME_LENGTH} characters."
        row = self._row_to_change(call)
        row.title = title
        call.uow.stage(stored_sessions.update(row))
        return f"Title: {quoted(title)}"

    @command(
        "model",
        "Show or change this conversation's model",
        args_hint="[name|default]",
        changes_conversation=True,
    )
    async def model(self, call: Invocation) -> str:
        source, name, row = call.source, call.args.strip(), self.sessions.peek(call.session_key)
        if len(name.split()) > 1 or len(name) > MAX_NAME_LENGTH:
            return "Send /model with one name, such as `provider:model`, or /model default."
        chosen = "" if name.lower() == "default" else name or (row.model if row else "")
        try:
            default = self.sessions.chat_settings(source).model
            client = self.models.for_platform(source.platform, chosen or default)
        except ModelError as error:
            return f"That model cannot be used. {error}"
        if not name:
            return f"This conversation uses `{client.name}`."
        row = self._row_to_change(call)
        row.model = chosen
        call.uow.stage(stored_sessions.update(row))
        return f"This conversation now uses `{client.name}`."

    def _numbered(self, call: Invocation) -> dict[str, SessionRow]:
        """Return the latest conversations by the numbers that /sessions shows."""
        rows = stored_sessions.of_key(self.database.reader, call.session_key, MAX_LISTED)
        return {str(number): row for number, row in enumerate(rows, 1)}

    def _listing(self, call: Invocation) -> str:
        lines = []
        for number, row in self._numbered(call).items():
            day = time.strftime("%Y-%m-%d", time.localtime(row.active_at))
            mark = " (current)" if row.ended_at is None else ""
            lines.append(f"{number}. {self._label(row)}, {day}{mark}")
        return "\n".join([*lines, "", "/resume with a number goes back to one."]) if lines else "None yet."

    def _label(self, row: SessionRow) -> str:
        """Return the conversation's title, or else the start of its first message."""
        opening = stored_sessions.transcript(self.database.reader, row.id, 0, 1)
        return quoted(self.settings.shown(row.title or (opening[0].content if opening else "") or ""))

    def _row_to_change(self, call: Invocation) -> SessionRow:
        """Return the current session's row, and begin a session if there is none."""
        # A cached session would keep the old values.
        self.sessions.forget(call.session_key)
        row = self.sessions.peek(call.session_key)
        return row or Session.begin(call.uow, call.source, call.session_key).row
