"""Why the proxy does not pass a request on."""


class Refusal(Exception):
    """The status and the plain reason that the client is sent. The model gets the reason as a note."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status
