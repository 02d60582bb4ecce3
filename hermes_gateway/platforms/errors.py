"""Failures of a platform, by what recovery needs to know. Their texts never hold a URL or a secret."""


class PlatformError(Exception):
    """The request was not carried out, and trying again later may work."""

    #: How `status` words a connection that ended this way.
    state = "down"


class Throttled(PlatformError):
    """The platform asks for a wait of `seconds` before the next attempt."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"the platform asks for a wait of {seconds:g} s")
        self.seconds = seconds


class OutcomeUnknown(PlatformError):
    """The request left and no answer came, so sending it again may repeat it."""


class Refused(PlatformError):
    """This request will never work: no such chat, a blocked bot, a file that is too large."""


class TextRefused(Refused):
    """The platform objects to these words, and would take others in the same chat."""


class Conflict(PlatformError):
    """Another program is receiving for the same bot."""

    state = "conflict"


class Misconfigured(PlatformError):
    """Only the operator can fix it, so the platform stops. The text names the setting to change."""

    state = "stopped"
