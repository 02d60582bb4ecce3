import asyncio
import random
import unicodedata

import pytest

from hermes_gateway.config.memory import RedisSettings
from hermes_gateway.memory.providers.redis import RedisProvider
from hermes_gateway.memory.providers.sqlite import SqliteProvider
from hermes_gateway.store.search.fulltext import POSTINGS
from hermes_gateway.store.search.text_index import TextIndex
from tests.memory.servers import Server

TEXTS = {
    "beijing": "我下个月要去北京出差",
    "cat": "她的猫叫小白",
    "pho": "Tôi thích ăn phở ở Đà Nẵng",
    "street": "Nhà ở phố Huế",
    "mother": "Sinh nhật mẹ là tháng Tư",
    "tokyo": "東京でラーメンを食べた",
    "korean": "서울에서 살아요",
    "hindi": "मुझे किताब पसंद है",
    "english": "She keeps the batteries in the Straße garage",
    "mixed": "用Python写脚本",
}
QUERIES = {
    "北京": "beijing",
    "什么时候出差？": "beijing",
    "猫": "cat",
    "da nang": "pho",
    "ĐÀ NẴNG": "pho",
    "phở": "pho",
    unicodedata.normalize("NFD", "phố"): "street",
    "mẹ": "mother",
    "sinh nhat me": "mother",
    "ラーメン": "tokyo",
    "서울": "korean",
    "किताब": "hindi",
    "Where is my battery?": "english",
    "STRASSE": "english",
    "python": "mixed",
}


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.real)])
async def provider(request, tmp_path):
    if request.param == "sqlite":
        yield (provider := SqliteProvider(tmp_path / "memory.db"))
        await provider.close()
        return
    async with Server("redis", tmp_path) as server:
        yield (provider := RedisProvider(RedisSettings(server.url)))
        await provider.close()


async def test_words_are_found_in_any_script_with_or_without_accents(provider):
    await asyncio.gather(*(provider.store("ada", key, text) for key, text in TEXTS.items()))
    assert {query: (await provider.search("ada", query, 3))[0].key for query in QUERIES} == QUERIES
    assert not await provider.search("ada", "南京", 3)
    assert not await provider.search("bob", "北京", 3)
    assert await provider.retrieve("ada", "cat") == TEXTS["cat"]
    assert await provider.retrieve("bob", "cat") is None


async def test_any_text_is_only_text(provider):
    chance = random.Random(1)
    pieces = [*"\"'*^:()-+§%_\\\0 \n{}", "AND", "NEAR", "é", "\u0301", "漢", "🙂", "ﷺ", "½", "\u0e31"]
    for number in range(60):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 12))) + f" word{number}"
        await provider.store("ada", str(number), text)
        assert (str(number), text) in await provider.search("ada", text, 60)
        assert not await provider.search("bob", text, 60)


def test_an_old_entry_is_found_among_many_that_share_each_of_its_words(tmp_path):
    index = TextIndex(tmp_path / "index.db")
    with index.transaction():
        index.put("ada", "old", "green door")
        for number in range(4 * POSTINGS):
            index.put("ada", str(number), ("green tea", "front door")[number % 2])
    assert index.search(["ada"], "the green door", 1) == [("old", "green door")]
    index.close()


@pytest.mark.real
async def test_a_text_that_another_program_put_into_redis_need_not_be_utf8(tmp_path):
    from redis.asyncio import from_url

    async with Server("redis", tmp_path) as server, from_url(server.url) as other:
        provider = RedisProvider(settings := RedisSettings(server.url))
        await provider.store("ada", "drink", "coffee")
        await other.hset(f"{settings.prefix}:ada:texts", "drink", b"coffee at the caf\xe9")
        assert [entry.text for entry in await provider.search("ada", "coffee", 3)] == [
            "coffee at the caf\ufffd"
        ]
        await provider.close()
