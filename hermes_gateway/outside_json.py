"""Decoding JSON that another program wrote, and encoding values that an extension made.

In UTF-16 an emoji is a pair of surrogates. JavaScript and Java may cut a string between the two, and then
write the lone surrogate as an escape such as `\\ud83d`. Other programs send bytes that are not UTF-8. msgspec
refuses the whole document for either, so here each such character becomes U+FFFD and the rest is kept.

Python strings hold surrogates too: `json.loads` lets them through, and they stand for the bytes of a
file's name that are not UTF-8. They can be neither stored nor sent, so they get the same treatment.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

import msgspec

T = TypeVar("T")

_HIGH, _LOW = rb"[89abAB]\w\w", rb"[c-fC-F]\w\w"
#: The escape of a high surrogate with no low one after it, or of a low one with no high one before it.
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:%s(?!\\u[dD]%s)|(?<!\\u[dD]%s\\u[dD])%s)" % (_HIGH, _LOW, _HIGH, _LOW)
)


def fix_surrogates(text: str) -> str:
    """Join each surrogate pair into one character, and replace each lone surrogate with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fix_surrogates_deep(value: Any) -> Any:
    """Apply `fix_surrogates` to every string in nested dicts, lists and tuples. Other objects are kept."""
    if isinstance(value, str):
        return fix_surrogates(value)
    if type(value) is dict:
        return {fix_surrogates_deep(key): fix_surrogates_deep(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(fix_surrogates_deep, value))
    return value


def encode(value: object, enc_hook: Callable[[Any], Any] | None = None) -> bytes:
    """Like `msgspec.json.encode`, but it writes U+FFFD for a lone surrogate instead of raising."""
    try:
        return msgspec.json.encode(value, enc_hook=enc_hook)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, enc_hook=partial(_as_builtin, enc_hook))
        return msgspec.json.encode(fix_surrogates_deep(plain))


def _as_builtin(enc_hook: Callable[[Any], Any] | None, value: object) -> Any:
    """Convert a value for `msgspec.to_builtins`, which unlike the encoder does not know `Raw`."""
    if isinstance(value, msgspec.Raw):
        return decode(value)
    if enc_hook is None:
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return enc_hook(value)


def repair_unicode(data: bytes) -> bytes:
    """Return the document with U+FFFD for each lone surrogate, and for bytes that are not UTF-8."""
    valid = data.decode(errors="replace").encode()
    # An escaped backslash begins no escape. It is hidden meanwhile as a byte that UTF-8 never uses.
    hidden = valid.replace(b"\\\\", b"\xff")
    return _LONE_SURROGATE.sub(rb"\\ufffd", hidden).replace(b"\xff", b"\\\\")


@overload
def decode(data: bytes | str | msgspec.Raw) -> Any: ...
@overload
def decode(data: bytes | str | msgspec.Raw, shape: type[T], *, strict: bool = True) -> T: ...
def decode(data: bytes | str | msgspec.Raw, shape: Any = Any, *, strict: bool = True) -> Any:
    """Decode JSON into `shape`. A document that cannot be read raises `msgspec.DecodeError` only."""
    return _decode_with(lambda it: msgspec.json.decode(it, type=shape, strict=strict), data)


def decoder(shape: type[T]) -> Callable[[bytes | str | msgspec.Raw], T]:
    """Return a `decode` for one shape. It is faster for repeated use, since it analyses the shape once."""
    read = msgspec.json.Decoder(shape).decode
    return lambda data: _decode_with(read, data)


def _decode_with(read: Callable[[Any], T], data: bytes | str | msgspec.Raw) -> T:
    try:
        try:
            return read(data)
        except (msgspec.DecodeError, UnicodeError):
            return read(
                repair_unicode(fix_surrogates(data).encode() if isinstance(data, str) else bytes(data))
            )
    except RecursionError:
        raise msgspec.DecodeError("JSON is nested too deeply") from None
