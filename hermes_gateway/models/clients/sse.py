"""Server-sent events, from reads that may split anywhere."""

from hermes_gateway.models.base import ModelError

MAX_EVENT_BYTES = 16 << 20


class EventParser:
    """Splits a stream into events. It keeps only their data, where every model API repeats the type."""

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._limit = max_event_bytes
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Take the next bytes of the stream, and return the data of the events that they complete."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # On bytes this cuts at LF, CRLF and CR only.
        lines = chunk.splitlines()
        rest = lines.pop() if lines and chunk[-1] not in b"\r\n" else b""
        if self._line and lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events = []
        data = self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[6:] if line[5:6] == b" " else line[5:])
            elif data and not line:
                events.append(b"\n".join(data))
                data.clear()
        self._size = len(chunk) if events or not (data or self._line) else self._size + len(chunk)
        if self._size > self._limit:
            raise ModelError(f"The model's server sent an event of more than {self._limit >> 20} MiB.")
        return events
