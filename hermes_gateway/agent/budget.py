"""Counting tokens and enforcing the daily caps, for turns and for the model calls of extensions.

A call's cost is known only afterwards, so calls that are under way can take the count past a cap.
"""

import time
from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import structlog

from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import Source
from hermes_gateway.models.base import Usage
from hermes_gateway.store import usage
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import Write

log = structlog.get_logger("hermes.agent")


class CapReached(Exception):
    """A daily cap is used up. The text is meant for the user."""


def today(settings: Settings) -> str:
    if not settings.timezone:
        return time.strftime("%Y-%m-%d")
    return datetime.now(ZoneInfo(settings.timezone)).date().isoformat()


def account_of(source: Source) -> str:
    return f"{source.platform}:{source.user_id}" if source.user_id else source.platform


def personal_cap(role: Role, settings: Settings) -> int:
    """Return the tokens that one user of this role may use in a day, or 0 for no cap."""
    return settings.limits.daily_tokens_per_user if role.daily_tokens is None else role.daily_tokens


class TokenBudget:
    """Records the tokens that each account uses, and refuses model calls once a daily cap is reached."""

    def __init__(self, settings: LiveSettings, database: Database) -> None:
        self._settings = settings
        self._database = database

    def count(self, turn: Turn) -> None:
        """Stage what has been added to `turn.usage` since the last time."""
        new = turn.usage[turn.counted :]
        if turn.stopped and not new and turn.model_calls > turn.counted_calls:
            # The provider bills a call that is cut short, and its sender may have read most of the answer.
            new = [Usage()]
        turn.counted, turn.counted_calls = len(turn.usage), turn.model_calls
        if new:
            turn.uow.stage(self.charge(turn.payer or turn.source, new, turn.session.size))

    def charge(self, payer: Source, calls: Sequence[Usage], size: int) -> Write:
        """Return the write that adds these calls to the payer's count for today.

        Some servers report no usage, so the tokens are then estimated from `size`, the prompt's bytes.
        """
        prompt = sum(each.prompt_tokens or size // 4 for each in calls)
        output = sum(each.output_tokens for each in calls)
        return usage.add(today(self._settings.now), account_of(payer), len(calls), prompt, output)

    async def check(self, turn: Turn) -> None:
        """Raise `CapReached` if the turn may not call the model again."""
        if self._settings.now.limits.daily_tokens or personal_cap(turn.role, self._settings.now):
            await turn.uow.commit()
            self.check_payer(turn.payer or turn.source, turn.role)

    def check_payer(self, payer: Source, role: Role) -> None:
        """Raise `CapReached` if the payer's own cap or the overall cap is used up."""
        settings, reader = self._settings.now, self._database.reader
        overall, personal = settings.limits.daily_tokens, personal_cap(role, settings)
        day, account = today(settings), account_of(payer)
        if personal and usage.tokens_of(reader, day, account) >= personal:
            whose, cap = "Your", personal
        elif overall and usage.tokens_of_all(reader, day) >= overall:
            whose, cap = "This bot's", overall
        else:
            return
        log.warning("A daily token cap refused a model call", account=account, cap=cap)
        raise CapReached(f"{whose} daily limit of {cap:,} tokens is used up. It starts again at midnight.")
