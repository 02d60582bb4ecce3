import contextlib

import msgspec

from hermes_gateway.models.base import Message
from hermes_gateway.store import sessions
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.store.search import transcript_scan

SAID = [
    Message("user", "Phở in Đà Nẵng"),
    Message("assistant", None),
    Message("tool", "pho da nang"),
    Message("assistant", "DA NANG has PHO, 100% sure"),
    Message("user", "我喜欢河粉, pho"),
    Message("user", 'say "a_b"\nin C:\\temp'),
]


def test_every_word_is_needed_in_any_spelling_and_the_newest_comes_first(tmp_path):
    with contextlib.closing(connect(tmp_path / "gateway.db")) as database:
        rows = [sessions.append("s", seq, seq, msgspec.json.encode(it)) for seq, it in enumerate(SAID)]
        transact(database, rows)
        expected = {"nẵng phở đà": [3, 0], "PHO": [4, 3, 0], "河粉": [4], "%": [3], "content": [], " ": []}
        expected |= {'"A_B"': [5], "c:\\temp": [5], "a%b": [], "nin": []}

        found = {
            query: [hit.seq for hit in transcript_scan.containing_all(database, query)] for query in expected
        }

    assert found == expected
