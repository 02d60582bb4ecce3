import contextlib
import json
import random
import re
from pathlib import Path

import msgspec
import pytest

from hermes_gateway import outside_json

HIGH, LOW = "\ud83d", "\ude00"
PIECES = [
    HIGH,
    LOW,
    "\udbff",
    "\udc80",
    "😀",
    "\\",
    "\\u",
    "ud83d",
    "de00",
    '"',
    "\n",
    "é",
    "你",
    "a",
    "\ufeff",
]


def random_text(chance):
    return "".join(chance.choices(PIECES, k=chance.randrange(8)))


def expected(text):
    """The rule, worked out by arithmetic and not by a codec."""

    def mend(found):
        if len(found[0]) == 1:
            return "\ufffd"
        return chr(0x10000 + ((ord(found[0][0]) - 0xD800) << 10) + ord(found[0][1]) - 0xDC00)

    return re.sub("[\ud800-\udbff][\udc00-\udfff]|[\ud800-\udfff]", mend, text)


def documents(count):
    """Pairs of a value and of what it is once mended."""
    chance = random.Random(1)
    for _ in range(count):
        texts = [random_text(chance) for _ in range(3)]
        yield tuple({a: [b, 1.5, None, {"in": c}]} for a, b, c in (texts, map(expected, texts)))


def test_decoding_joins_pairs_replaces_lone_halves_and_changes_nothing_else():
    read = outside_json.decoder(dict)
    for value, mended in documents(1500):
        escaped = json.dumps(value)
        assert outside_json.decode(escaped.encode()) == mended
        assert outside_json.decode(json.dumps(value, ensure_ascii=False)) == mended
        assert read(msgspec.Raw(escaped.encode())) == mended


def test_encoding_does_the_same():
    for value, mended in documents(1500):
        assert json.loads(outside_json.encode(value)) == mended
        assert outside_json.fix_surrogates_deep(value) == mended


def test_encoding_reaches_into_structs_sets_and_what_the_hook_gives():
    class Note(msgspec.Struct):
        text: str

    encoded = outside_json.encode(
        [Note(HIGH), {LOW}, Path("caf\udce9"), {1: b"x"}, msgspec.Raw(b"[2]")], enc_hook=str
    )
    assert json.loads(encoded) == [{"text": "\ufffd"}, ["\ufffd"], "caf\ufffd", {"1": "eA=="}, [2]]


def test_escapes_in_capitals_count_too():
    assert outside_json.decode(rb'"\uD83D\uDE00 \uD83D"') == "😀 \ufffd"


def test_bytes_that_are_not_utf8_cost_only_themselves():
    chance = random.Random(2)
    for _ in range(1500):
        junk = bytes(chance.choices(range(0x80, 0x100), k=chance.randrange(1, 6)))
        assert outside_json.decode(b'["a%sz", 1]' % junk) == [f"a{junk.decode(errors='replace')}z", 1]


def test_a_damaged_document_raises_only_decode_error():
    chance = random.Random(3)
    for value, _ in documents(1500):
        data = bytearray(json.dumps(value).encode())
        data[chance.randrange(len(data))] = chance.randrange(256)
        with contextlib.suppress(msgspec.DecodeError):
            # Whatever is read can be stored.
            msgspec.json.encode(outside_json.decode(bytes(data[: chance.choice([None, -3])])))
    with pytest.raises(msgspec.DecodeError, match="nested too deeply"):
        outside_json.decode(b"[" * 100_000)
