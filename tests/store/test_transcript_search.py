import contextlib
import random

import msgspec
import pytest

from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.models.base import Message
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import sessions
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.store.search import transcript_search
from hermes_gateway.store.search.fulltext import POSTINGS
from tests.memory.talk import use
from tests.memory.test_search import QUERIES, TEXTS


def write(database, user, messages):
    row = sessions.SessionRow(user, SessionKey(f"agent:main:fake:dm:{user}"), Source("fake", user, user), 1)
    said = [sessions.append(user, seq, seq, msgspec.json.encode(it)) for seq, it in enumerate(messages)]
    transact(database, [sessions.add(row), *said])


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(connect(tmp_path / "gateway.db")) as connection:
        yield connection


def test_the_same_is_found_before_and_after_the_index_has_caught_up(database, tmp_path):
    traits_of = load_settings(Home(tmp_path)).traits_of
    chance, common = random.Random(1), ["red", "green", "blue"]
    oldest = [*TEXTS.values(), "red green blue", "a cat"]
    count = transcript_search.BATCH + 4 * POSTINGS
    filler = [f"{chance.choice(common)} category {number}" for number in range(count)]
    write(database, "ada", [*(Message("user", text) for text in oldest + filler), Message("tool", "a cat")])
    write(database, "bob", [Message("user", "cat"), Message("assistant", None)])
    expected = {query: [TEXTS[key]] for query, key in QUERIES.items()}
    expected |= {"blue green red": ["red green blue"], "cats": ["a cat"], "egory": [], "role": [], "": []}

    for is_behind in (True, False):
        for query, texts in expected.items():
            hits, behind = transcript_search.search(
                database, tmp_path, query, ["fake:ada"], limit=1, traits_of=traits_of
            )
            assert (query, [hit.excerpt for hit in hits], behind) == (query, texts, is_behind)
        while transcript_search.catch_up(database, tmp_path, traits_of):
            pass


async def test_a_long_history_is_searched_at_once_and_indexed_afterwards(gateway, model):
    with contextlib.closing(connect(gateway.home / "gateway.db")) as database:
        write(database, "owner", [Message("user", "My zeppelin")])
        write(database, "bob", [Message("user", "His zeppelin")] * 2 * transcript_search.BATCH)
    await gateway.start()

    before = await use(gateway, model, "session_search", query="zeppelin")
    await gateway.logged("The index of conversations is up to date")
    after = await use(gateway, model, "session_search", query="zeppelin")

    assert before["results"][0]["text"] == after["results"][0]["text"] == "My zeppelin"
    assert "His" not in str([before, after])
