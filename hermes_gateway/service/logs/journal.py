"""The journal's native protocol: one datagram for a record, however many lines it has."""

import os
import re
import socket
from collections.abc import Mapping

SOCKET = "/run/systemd/journal/socket"
#: A whole record must fit the socket's buffer, which is 208 KiB by default.
MAX_MESSAGE_BYTES = 96 << 10
MAX_FIELD_BYTES = 2048
MAX_FIELDS = 32
#: The journal gives these names a meaning.
_RESERVED = ("MESSAGE", "MESSAGE_ID", "PRIORITY", "SYSLOG_IDENTIFIER", "LOGGER")


def connect() -> socket.socket | None:
    """Return a socket for records if standard error really is the journal, and otherwise None."""
    try:
        stream = os.fstat(2)
        if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}" and os.path.exists(SOCKET):
            return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    except OSError:
        pass
    return None


def encode(level: int, logger: str, message: str, fields: Mapping[str, str]) -> bytes:
    priority = 2 if level >= 50 else 3 if level >= 40 else 4 if level >= 30 else 6 if level >= 20 else 7
    record = [
        b"PRIORITY=%d\nSYSLOG_IDENTIFIER=hermes-gateway\n" % priority,
        _field("MESSAGE", message, MAX_MESSAGE_BYTES),
        _field("LOGGER", logger, MAX_FIELD_BYTES),
    ]
    for key, value in list(fields.items())[:MAX_FIELDS]:
        name = re.sub(r"[^A-Z0-9]", "_", key.upper())[:58]
        # The journal drops a name that starts with no letter.
        if not name[:1].isalpha() or name in _RESERVED:
            name = f"FIELD_{name}"
        record.append(_field(name, value, MAX_FIELD_BYTES))
    return b"".join(record)


def _field(name: str, value: str, limit: int) -> bytes:
    data = value.encode(errors="backslashreplace")[:limit]
    return b"%s\n%s%s\n" % (name.encode(), len(data).to_bytes(8, "little"), data)
