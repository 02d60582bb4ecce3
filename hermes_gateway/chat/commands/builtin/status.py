"""/status: the conversation's session and model, and what the agent is doing in it."""

from msgspec import Struct

from hermes_gateway.agent.models import ModelClients
from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.delegations import Delegations
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.questions import ChatQuestions
from hermes_gateway.chat.sessions.workers import SessionWorkers


class StatusCommands(Struct, frozen=True):
    """The command that describes a conversation, even while a turn runs in it."""

    sessions: SessionManager
    workers: SessionWorkers
    approvals: ChatApprovals
    questions: ChatQuestions
    models: ModelClients
    delegations: Delegations

    @command("status", "Show this conversation's state", urgent=True)
    async def status(self, call: Invocation) -> str:
        row, waiting = self.sessions.peek(call.session_key), self.workers.waiting(call.session_key)
        chosen = (row and row.model) or self.sessions.chat_settings(call.source).model
        model = self.models.for_platform(call.source.platform, chosen)
        doing = "waiting for approval" if self.approvals.is_asking(call.session_key) else "working"
        if self.questions.unanswered_in(call.session_key):
            doing = "waiting for an answer"
        lines = [
            f"Session: `{row.id}`, {row.next_seq} messages" if row else "Session: none yet",
            f"Model: `{model.name}`",
            f"Now: {doing}, with {waiting - 1} more queued" if waiting else "Now: idle",
        ]
        if children := self.delegations.keys_of(call.session_key):
            lines.append(f"Subtasks running: {len(children)}")
        return "\n".join(lines)
