"""Commands about when and how a turn runs."""

from hermes_gateway.chat.commands.more import Parts
from hermes_gateway.chat.commands.registry import Invocation
from hermes_gateway.store.inbox import Prompt

MOST_IN_BACKGROUND = 3


async def queue(parts: Parts, call: Invocation) -> str | Prompt:
    return Prompt(call.args) if call.args else "Send /queue with the text to queue."


async def steer(parts: Parts, call: Invocation) -> str | Prompt:
    return Prompt(call.args, steers=True) if call.args else "Send /steer with what the agent should know."


async def background(parts: Parts, call: Invocation) -> str | Prompt:
    if not call.args:
        return "Send /background with the task."
    if len(parts.workers.on_the_side(call.session_key)) >= MOST_IN_BACKGROUND:
        return f"{MOST_IN_BACKGROUND} tasks are running already. Wait for one, or send /stop."
    key = call.session_key.for_background_task(call.id)
    return Prompt(call.args, session_key=key.text, notice="Started in the background.")


async def yolo(parts: Parts, call: Invocation) -> str:
    """For the sender's own turns only, whoever else shares the conversation."""
    user, key = call.source.user_id, call.session_key
    if not (call.role.approves and user):
        return "/yolo is only for people who may approve."
    was_on = user in parts.sessions.unguarded.get(key, ())
    if (is_on := {"": not was_on, "on": True, "off": False}.get(call.args.strip().lower())) is None:
        return "Send /yolo, /yolo on or /yolo off."
    users = parts.sessions.unguarded.setdefault(key, set())
    (users.add if is_on else users.discard)(user)
    if (turn := parts.workers.running.get(key)) and turn.source.user_id == user:
        turn.unguarded = is_on
    if is_on:
        return "Your turns in this conversation now run without asking, until /yolo off, /new or a restart."
    return "Approvals are asked for again."
