"""Each person's daily minutes of speech, which cost money or processor time that no token counts."""

from hermes_gateway.agent.budget import account_of, today
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import ModelError
from hermes_gateway.store import state
from hermes_gateway.store.database import Database

_OWNER, _KEY = "speech", "minutes"


class SpeechAllowance:
    """Counts only for roles that have a limit, and keeps only the present day."""

    def __init__(self, settings: LiveSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        #: By day and account. It is kept here too, so that calls which run side by side see each other.
        self._used: dict[str, dict[str, float]] | None = None

    def spend(self, turn: Turn, minutes: float) -> None:
        """Count speech that is about to be made or transcribed. Raises `ModelError` if too little is left."""
        if not (limit := turn.role.daily_speech_minutes):
            return
        if self._used is None:
            self._used = state.get(self._database.reader, _OWNER, _KEY) or {}
        day, account = today(self._settings.now), account_of(turn.payer or turn.source)
        used = self._used.get(day, {})
        if (total := used.get(account, 0) + minutes) > limit:
            raise ModelError(
                f"That would pass your daily limit of {limit:,} min of speech. It starts again at midnight."
            )
        self._used = {day: used | {account: total}}
        self._database.commit(state.put(_OWNER, _KEY, self._used))
