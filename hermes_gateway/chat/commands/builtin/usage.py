"""/usage: the tokens that a conversation, a person and the whole gateway have used."""

from functools import partial

from msgspec import Struct

from hermes_gateway.agent.budget import account_of, personal_cap, today
from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.store import sessions as stored_sessions
from hermes_gateway.store import usage as stored_usage
from hermes_gateway.store.database import Database


class UsageCommands(Struct, frozen=True):
    """The command that reports token counts. Only an owner sees everyone's total."""

    settings: LiveSettings
    database: Database

    @command("usage", "Show the tokens used", urgent=True)
    async def usage(self, call: Invocation) -> str:
        settings, reader = self.settings.now, self.database.reader
        lines = await self._conversation_lines(call)
        day = today(settings)
        spent = stored_usage.tokens_of(reader, day, account_of(call.source))
        lines.append(f"You, today: {_out_of(spent, personal_cap(call.role, settings))}")
        if call.role.is_owner:
            spent = stored_usage.tokens_of_all(reader, day)
            lines.append(f"Everyone, today: {_out_of(spent, settings.limits.daily_tokens)}")
        return "\n".join(lines)

    async def _conversation_lines(self, call: Invocation) -> list[str]:
        row = stored_sessions.current(self.database.reader, call.session_key)
        turns = await self.database.scan(partial(stored_sessions.turns_of, session_id=row.id)) if row else []
        if not turns:
            return []
        lines = []
        for label, counted in (("Last turn", turns[-1:]), ("This conversation", turns)):
            tokens_in = sum(turn.prompt_tokens for turn in counted)
            tokens_out = sum(turn.output_tokens for turn in counted)
            lines.append(f"{label}: {tokens_in:,} tokens in, {tokens_out:,} out")
        return lines


def _out_of(spent: int, cap: int) -> str:
    return f"{spent:,} of {cap:,} tokens" if cap else f"{spent:,} tokens"
