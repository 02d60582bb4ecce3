"""The protobuf frames of the long connection, and the joining of events that come in pieces."""

from collections.abc import Mapping
from typing import Any

import structlog
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

log = structlog.get_logger("hermes.feishu")

CONTROL, DATA = 0, 1
MAX_PIECES = 64
MAX_HELD_BYTES = 1 << 23
MAX_UNFINISHED = 32


def _frame_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    required, optional = field.LABEL_REQUIRED, field.LABEL_OPTIONAL
    # Fields are numbered from 1 in this order. Header texts are declared as bytes, which is the same on
    # the wire, because proto2 does not check that a string is UTF-8.
    messages = {
        "Header": [("key", required, field.TYPE_BYTES), ("value", required, field.TYPE_BYTES)],
        "Frame": [
            ("SeqID", required, field.TYPE_UINT64),
            ("LogID", required, field.TYPE_UINT64),
            ("service", required, field.TYPE_INT32),
            ("method", required, field.TYPE_INT32),
            ("headers", field.LABEL_REPEATED, field.TYPE_MESSAGE),
            ("payload_encoding", optional, field.TYPE_STRING),
            ("payload_type", optional, field.TYPE_STRING),
            ("payload", optional, field.TYPE_BYTES),
            ("LogIDNew", optional, field.TYPE_STRING),
        ],
    }
    file = descriptor_pb2.FileDescriptorProto(name="feishu.proto")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, 1):
            type_name = ".Header" if kind == field.TYPE_MESSAGE else None
            message.field.add(name=field_name, number=number, label=label, type=kind, type_name=type_name)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Frame"))


Frame = _frame_class()


def encode(method: int, service: int, headers: Mapping[str, str], payload: bytes | None = None) -> bytes:
    pairs = [{"key": key.encode(), "value": value.encode()} for key, value in headers.items()]
    frame = Frame(SeqID=0, LogID=0, service=service, method=method, headers=pairs, payload=payload)
    return bytes(frame.SerializeToString())


def decode(data: bytes | str) -> tuple[Any, dict[str, str]]:
    """Return the frame and its headers. Raise `ValueError` if the data is not a frame."""
    try:
        frame = Frame.FromString(data)
    except (DecodeError, TypeError):
        raise ValueError("it is not protobuf") from None
    if not frame.IsInitialized():
        raise ValueError("a required field is missing")
    return frame, {header.key.decode(): header.value.decode() for header in frame.headers}


def acknowledgement(frame: Any, milliseconds: int) -> bytes:
    frame.headers.add(key=b"biz_rt", value=b"%d" % milliseconds)
    frame.payload = b'{"code":200}'
    return bytes(frame.SerializeToString())


class Joiner:
    """Holds pieces until their event is whole. One given up on is not acknowledged, so it comes again."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, int], dict[int, bytes]] = {}

    @property
    def held_bytes(self) -> int:
        return sum(len(piece) for pieces in self._unfinished.values() for piece in pieces.values())

    def add(self, headers: Mapping[str, str], piece: bytes) -> bytes | None:
        """Return the whole payload if this piece completes it. Raise `ValueError` for a bad number."""
        total, index = int(headers.get("sum", 1)), int(headers.get("seq", 0))
        if total <= 1:
            return piece
        if not 0 <= index < total <= MAX_PIECES:
            raise ValueError(f"it calls itself piece {index} of {total}")
        event = (headers.get("message_id", ""), total)
        pieces = self._unfinished.setdefault(event, {})
        pieces[index] = piece
        if len(pieces) == total:
            del self._unfinished[event]
            return b"".join(pieces[number] for number in range(total))
        while len(self._unfinished) > MAX_UNFINISHED or self.held_bytes > MAX_HELD_BYTES:
            del self._unfinished[next(iter(self._unfinished))]
            log.warning("Gave up waiting for the rest of an event")
        return None
