"""What the rest of the gateway may ask about a platform, so that no code compares platforms by name."""

from collections.abc import Callable

from msgspec import Struct


class Traits(Struct, frozen=True):
    """How a platform differs from an ordinary chat service, which has none of these."""

    #: Only the operator can reach it, from this machine.
    local: bool = False
    #: Its turns are started by a job or a request, and no person is there to answer.
    unattended: bool = False
    #: It has no adapter and no chats. Its turns start inside the gateway, or in a command of ours.
    headless: bool = False
    #: It is served even when the settings do not switch it on.
    always_on: bool = False

    @property
    def operator_only(self) -> bool:
        """Whether every turn is the operator's own, whatever user id it carries, as in `hermes chat`."""
        return self.local and self.headless

    @property
    def scheduled(self) -> bool:
        """Whether its turns are the runs of scheduled jobs."""
        return self.unattended and self.headless


#: Gives the traits of a platform by its name, as `Settings.traits_of` does.
TraitsOf = Callable[[str], Traits]
