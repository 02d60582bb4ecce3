"""Why the proxy does not pass a request on."""

from http import HTTPStatus


class Refusal(Exception):
    """The status and the plain reason that the client is sent. The model gets the reason as a note."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status

    def as_response(self) -> bytes:
        """Return the whole HTTP response, after which the connection must be closed."""
        body = f"hermes-gateway: {self}\n".encode()
        head = (
            f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}\r\nConnection: close\r\n"
            f"Content-Type: text/plain; charset=utf-8\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        return head.encode() + body
