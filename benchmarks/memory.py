"""Time of one search in the SQLite memory provider, with all entries belonging to the user who asks.

    python benchmarks/memory.py [ENTRIES ...]

The text is synthetic: words drawn by Zipf's law, so that a few are in most entries, as in real text.
"""

import asyncio
import contextlib
import itertools
import random
import statistics
import string
import sys
import tempfile
import time
from pathlib import Path

from hermes_gateway.memory.providers.sqlite import SqliteProvider
from hermes_gateway.store.search.text_index import TextIndex

QUERIES = 150


class Language:
    def __init__(self, chance: random.Random, letters: str, lengths: range, space: str) -> None:
        self._chance, self.space = chance, space
        self.words = ["".join(chance.choices(letters, k=chance.choice(lengths))) for _ in range(30_000)]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def sentence(self, length: int) -> list[str]:
        return self._chance.choices(self.words, cum_weights=self._weights, k=length)


async def measure(count: int, folder: Path) -> None:
    chance = random.Random(count)
    latin = Language(chance, string.ascii_lowercase, range(3, 10), " ")
    chinese = Language(chance, "".join(map(chr, range(0x4E00, 0x4E00 + 3000))), range(2, 3), "")
    languages = [latin if number % 5 else chinese for number in range(count)]
    entries = [language.sentence(chance.randint(8, 25)) for language in languages]
    path = folder / f"{count}.db"
    with contextlib.closing(TextIndex(path)) as index:
        # In many transactions, which leaves the index in several pieces as real use does.
        for start in range(0, count, 100):
            with index.transaction():
                for number in range(start, min(start + 100, count)):
                    index.put("owner", str(number), languages[number].space.join(entries[number]))

    def about(numbers: range, own: int, other: int) -> tuple[str, int | None]:
        number = chance.choice(numbers)
        language = languages[number]
        return language.space.join(chance.sample(entries[number], own) + language.sentence(other)), number

    kinds = {
        "4 words of an entry": lambda: about(range(1, count, 5), 4, 0),
        "those and 12 others": lambda: about(range(1, count, 5), 4, 12),
        "4 Chinese words": lambda: about(range(0, count, 5), 4, 0),
        "the commonest words": lambda: (" ".join(chance.sample(latin.words[:30], 12)), None),
    }
    provider = SqliteProvider(path)
    for kind, ask in kinds.items():
        times, found, cpu = [], [], time.process_time()
        for query, number in (ask() for _ in range(QUERIES)):
            started = time.perf_counter()
            entries_found = await provider.search("owner", query, 5)
            times.append((time.perf_counter() - started) * 1000)
            found += [] if number is None else [str(number) in dict(entries_found)]
        p95, share = statistics.quantiles(times, n=20)[-1], f"{statistics.mean(found):.0%}" if found else "-"
        cpu = (time.process_time() - cpu) * 1000 / QUERIES
        print(f"| {count:,} | {kind} | {statistics.median(times):.1f} | {p95:.1f} | {cpu:.1f} | {share} |")
    await provider.close()


def main() -> None:
    print("| Entries | Query | Median ms | p95 ms | Mean CPU ms | Entry among the first 5 |")
    print("|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for count in map(int, sys.argv[1:] or ("10000", "100000")):
            asyncio.run(measure(count, Path(folder)))


if __name__ == "__main__":
    main()
