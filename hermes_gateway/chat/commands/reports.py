"""Commands that tell how things stand."""

from functools import partial

from hermes_gateway import __version__
from hermes_gateway.agent.budget import account_of, personal_cap, today
from hermes_gateway.chat.commands.more import Parts
from hermes_gateway.chat.commands.registry import Invocation
from hermes_gateway.chat.sessions.approvals import fenced
from hermes_gateway.store import approvals as stored_approvals
from hermes_gateway.store import sessions
from hermes_gateway.store import usage as stored_usage


async def version(parts: Parts, call: Invocation) -> str:
    return f"hermes-gateway {__version__}"


async def usage(parts: Parts, call: Invocation) -> str:
    settings, reader, lines = parts.settings.now, parts.database.reader, []
    if row := parts.sessions.peek(call.session_key):
        turns = await parts.database.scan(partial(sessions.turns_of, session_id=row.id))
        for name, some in (("Last turn", turns[-1:]), ("This conversation", turns)) if turns else ():
            read, written = sum(t.prompt_tokens for t in some), sum(t.output_tokens for t in some)
            lines.append(f"{name}: {read:,} tokens in, {written:,} out")
    day = today(settings)
    spent = stored_usage.tokens_of(reader, day, account_of(call.source))
    lines.append(f"You, today: {_out_of(spent, personal_cap(call.role, settings))}")
    if call.role.is_owner:
        spent = stored_usage.tokens_of_all(reader, day)
        lines.append(f"Everyone, today: {_out_of(spent, settings.limits.daily_tokens)}")
    return "\n".join(lines)


async def approvals(parts: Parts, call: Invocation) -> str:
    standing = stored_approvals.granted(parts.database.reader)
    verb, _, pattern = call.args.strip().partition(" ")
    if verb.lower() in ("", "list"):
        cure = "`/approvals revoke` with one of them takes it back."
        listed = fenced("\n".join(standing))
        return (
            f"Allowed without asking:\n\n{listed}\n\n{cure}"
            if standing
            else "There are no standing approvals."
        )
    if not call.role.is_owner:
        return "Only an owner can revoke a standing approval."
    if verb.lower() != "revoke" or pattern.strip() not in standing:
        return "Send `/approvals revoke` with one of the lines that /approvals lists."
    call.uow.stage(stored_approvals.revoke(pattern.strip()))
    return "Revoked."


def _out_of(spent: int, cap: int) -> str:
    return f"{spent:,} of {cap:,} tokens" if cap else f"{spent:,} tokens"
