"""The engine that keeps the last turns and nothing else."""

from hermes_gateway.agent.context.engine import Engine, Fitting
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import Message


class SlidingWindow(Engine):
    """Keeps the last `context.turns` turns."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings

    async def is_due(self, fitting: Fitting) -> bool:
        # A quarter more may gather, since each trim costs the provider's cache.
        turns = self._settings.now.context.turns
        return len(_turn_starts(fitting.turn.session.messages)) > turns + turns // 4

    async def compact(self, fitting: Fitting) -> list[Message]:
        messages, turns = fitting.turn.session.messages, self._settings.now.context.turns
        starts = _turn_starts(messages)
        kept = max(min(turns, len(starts) // 2), 1) if fitting.forced else turns
        return messages[starts[-kept] :] if len(starts) > kept else messages


def _turn_starts(messages: list[Message]) -> list[int]:
    return [at for at, each in enumerate(messages) if each.role == "user"]
