"""/approve, /deny, /yolo and /approvals: deciding what the agent may do."""

import re

from msgspec import Struct

from hermes_gateway.agent.turn import Choice
from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.outbound.quoting import fenced
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.store import approvals as stored_approvals
from hermes_gateway.store.database import Database

_CHOICES: dict[str, Choice] = {"once": "once", "session": "session", "always": "always"}


class ApprovalCommands(Struct, frozen=True):
    """The commands that answer the agent's requests for approval, or change when it asks."""

    database: Database
    approvals: ChatApprovals
    sessions: SessionManager
    workers: SessionWorkers

    @command("approve", "Allow what the agent asked", args_hint="[session|always]", urgent=True)
    async def approve(self, call: Invocation) -> str:
        words = call.args.lower().split()
        if words and words[0] in _CHOICES:
            return self.approvals.answer(call, _CHOICES[words[0]], words[1:])
        return self.approvals.answer(call, "once", words)

    @command("deny", "Refuse what the agent asked", urgent=True)
    async def deny(self, call: Invocation) -> str:
        # Any words other than a question's id are the user's reason, and the refusal must still count.
        return self.approvals.answer(call, "deny", re.findall(r"^[0-9a-f]{8}$", call.args.strip()))

    @command("yolo", "Stop or start asking you for approvals", args_hint="[on|off]", urgent=True)
    async def yolo(self, call: Invocation) -> str:
        """It applies only to the sender's own turns, whoever else shares the conversation."""
        user, key, word = call.source.user_id, call.session_key, call.args.strip().lower()
        if not (call.role.approves and user):
            return "/yolo is only for people who may approve."
        if word not in ("", "on", "off"):
            return "Send /yolo, /yolo on or /yolo off."
        users = self.sessions.unguarded.setdefault(key, set())
        is_on = word == "on" if word else user not in users
        if (turn := self.workers.running_turn(key)) and turn.source.user_id == user:
            turn.unguarded = is_on
        if not is_on:
            users.discard(user)
            return "Approvals are asked for again."
        users.add(user)
        return "Your turns in this conversation now run without asking, until /yolo off, /new or a restart."

    @command("approvals", "List or revoke standing approvals", args_hint="[revoke pattern]", urgent=True)
    async def standing_approvals(self, call: Invocation) -> str:
        standing = stored_approvals.granted(self.database.reader)
        verb, _, pattern = call.args.strip().partition(" ")
        if verb.lower() in ("", "list"):
            if not standing:
                return "There are no standing approvals."
            listed, hint = fenced("\n".join(standing)), "`/approvals revoke` with one of them takes it back."
            return f"Allowed without asking:\n\n{listed}\n\n{hint}"
        if not call.role.is_owner:
            return "Only an owner can revoke a standing approval."
        if verb.lower() != "revoke" or pattern.strip() not in standing:
            return "Send `/approvals revoke` with one of the lines that /approvals lists."
        call.uow.stage(stored_approvals.revoke(pattern.strip()))
        return "Revoked."
