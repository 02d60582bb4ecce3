"""What a script needs of the turn that started it."""

from collections.abc import Collection
from typing import Protocol

from hermes_gateway.tools.base import Arguments


class TurnTools(Protocol):
    """The tools of a turn, for as long as one of its calls is running."""

    def names(self, turn_id: int) -> Collection[str]:
        """Return the names of the tools that the turn may use."""

    async def call(self, turn_id: int, name: str, arguments: Arguments) -> str:
        """Run a call with the hooks and approvals of any other, and return its result."""

    def is_asking(self, turn_id: int) -> bool:
        """Whether the turn is waiting for a person's answer."""
