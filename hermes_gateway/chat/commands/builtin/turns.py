"""/stop, /queue, /steer and /background: directing what the agent works on."""

from msgspec import Struct

from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.approvals import ChatApprovals
from hermes_gateway.chat.sessions.delegations import Delegations
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.envelope import SessionKey
from hermes_gateway.store.inbox import Prompt

MAX_BACKGROUND_TASKS = 3


class TurnCommands(Struct, frozen=True):
    """The commands that stop a turn, or choose when a message gets one."""

    workers: SessionWorkers
    outbox: Outbox
    approvals: ChatApprovals
    delegations: Delegations

    @command("stop", "Stop what the agent is doing", urgent=True, reply_overtakes=True)
    async def stop(self, call: Invocation) -> str:
        """An owner can stop anybody's turn, and everyone else only their own."""
        key, only_of = call.session_key, None if call.role.is_owner else call.source.user_id
        has_dropped = self.outbox.drop_answers(call.source.address, call.source.user_id, call.uow)
        has_stopped = self.workers.stop_turn(key, only_of)
        children = self.delegations.stop(key, only_of)
        # A background command's question does not end with any turn.
        has_denied = self.approvals.deny_all(key, only_of)
        if has_dropped:
            return "Stopped. The rest of the answer is not sent."
        if children:
            return f"Stopped, with {children} subtask{'s' * (children > 1)}."
        if has_stopped:
            return "Stopped."
        if has_denied:
            return "Denied the open question. The background command that asked goes on."
        background_keys = self.workers.background_keys(key)
        stopped = [each for each in self._background_tasks(key) if self.workers.stop_turn(each, only_of)]
        if stopped:
            return "Stopped what ran in the background."
        if background_keys or self.workers.depth(key):
            return "That is someone else's work, which only they or an owner can stop."
        return "Nothing is running."

    @command("queue", "Say something once the agent is done", aliases=("q",), args_hint="text")
    async def queue(self, call: Invocation) -> str | Prompt:
        if not call.args:
            return "Send /queue with the text to queue."
        return Prompt(call.args)

    @command("steer", "Say something to the agent while it works", args_hint="text", urgent=True)
    async def steer(self, call: Invocation) -> str | Prompt:
        if not call.args:
            return "Send /steer with what the agent should know."
        return Prompt(call.args, steers=True)

    @command("background", "Run a task on the side", aliases=("bg",), args_hint="text", urgent=True)
    async def background(self, call: Invocation) -> str | Prompt:
        if not call.args:
            return "Send /background with the task."
        if len(self._background_tasks(call.session_key)) >= MAX_BACKGROUND_TASKS:
            return f"{MAX_BACKGROUND_TASKS} tasks are running already. Wait for one, or send /stop."
        key = call.session_key.for_background_task(call.id)
        asked_in = call.uow.scope.session_id
        return Prompt(call.args, session_key=key.text, notice="Started in the background.", asked_in=asked_in)

    def _background_tasks(self, key: SessionKey) -> list[SessionKey]:
        """Return the keys of the conversation's /background tasks, without those of its children."""
        children = self.delegations.keys_of(key)
        return [each for each in self.workers.background_keys(key) if each not in children]
