"""A SQLite file of texts, each under a scope and a key, with full-text search. Every call blocks."""

import functools
import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.search.fulltext import CANDIDATES, POSTINGS, Ranking, query_terms, terms_of
from hermes_gateway.store.sqlite.connection import Connection

FORMAT = 1
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS hermes_entries (
        id INTEGER PRIMARY KEY,
        scope TEXT NOT NULL,
        key TEXT NOT NULL,
        text TEXT NOT NULL,
        terms TEXT NOT NULL,
        UNIQUE (scope, key)
    );
    CREATE VIRTUAL TABLE IF NOT EXISTS hermes_terms USING fts5(
        terms, content = '', tokenize = ascii, detail = none, columnsize = 0
    );
    CREATE TABLE IF NOT EXISTS hermes_marks (name TEXT PRIMARY KEY, value NOT NULL);
    INSERT OR IGNORE INTO hermes_marks VALUES ('format', {FORMAT});
"""
_INDEX = "INSERT INTO hermes_terms (rowid, terms) VALUES (?, ?)"
_NEWEST = "SELECT rowid FROM hermes_terms WHERE hermes_terms MATCH ? ORDER BY rowid DESC LIMIT ?"


@functools.lru_cache(maxsize=256)
def _tag(scope: str) -> str:
    """Return the suffix of a scope's terms, which lets a search read only its own postings. No term has §."""
    return "§" + hashlib.blake2b(scope.encode(), digest_size=5).hexdigest()


def _tagged(terms: str, scope: str) -> str:
    tag = _tag(scope)
    return terms.replace(" ", f"{tag} ") + tag


def estimated_counts(postings: Mapping[str, Sequence[int]]) -> dict[str, float]:
    """Estimate how many entries hold each term, from how far back its newest postings reach."""
    top = max((ids[0] for ids in postings.values() if ids), default=0)
    return {
        term: len(ids) if len(ids) < POSTINGS else POSTINGS * top / (top - ids[-1] + 1)
        for term, ids in postings.items()
    }


class TextIndex:
    """One open index file. Beside its entries it holds *marks*: named numbers, such as its format."""

    def __init__(self, path: Path, text_of: Callable[[str], str] | None = None) -> None:
        """With `text_of`, which finds a text by its key, the file holds no copy of the texts."""
        self._text_of = text_of
        self.connection = Connection(path)
        self.transaction = self.connection.transaction
        try:
            self._check_format()
        except BaseException:
            self.close()
            raise

    def _check_format(self) -> None:
        if not self.connection.execute("PRAGMA table_info(hermes_marks)").fetchall():
            with self.transaction():
                for statement in _SCHEMA.split(";"):
                    self.connection.execute(statement)
        if self.mark("format") > FORMAT:
            raise ConfigError(
                f"{self.connection.path} was written by a newer hermes-gateway. Upgrade this one."
            )

    def close(self) -> None:
        self.connection.close()

    def mark(self, name: str) -> float:
        found = self.connection.execute("SELECT value FROM hermes_marks WHERE name = ?", (name,)).fetchone()
        return float(found[0]) if found else 0

    def set_mark(self, name: str, value: float) -> None:
        self.connection.execute("REPLACE INTO hermes_marks VALUES (?, ?)", (name, value))

    def put(self, scope: str, key: str, text: str | None) -> None:
        """Store a text, or delete the entry if `text` is None. Call it inside a `transaction`."""
        run = self.connection.execute
        query = "SELECT id, terms FROM hermes_entries WHERE scope = ? AND key = ?"
        if old := run(query, (scope, key)).fetchone():
            forget = "INSERT INTO hermes_terms (hermes_terms, rowid, terms) VALUES ('delete', ?, ?)"
            run(forget, (old[0], _tagged(old[1], scope)))
            run("DELETE FROM hermes_entries WHERE id = ?", old[:1])
        if text is not None:
            terms, kept = " ".join(terms_of(text)), "" if self._text_of else text
            added = run("INSERT INTO hermes_entries VALUES (NULL, ?, ?, ?, ?)", (scope, key, kept, terms))
            run(_INDEX, (added.lastrowid, _tagged(terms, scope)))

    def get(self, scope: str, key: str) -> str | None:
        query = "SELECT text FROM hermes_entries WHERE scope = ? AND key = ?"
        return next((text for (text,) in self.connection.execute(query, (scope, key)).fetchall()), None)

    def has_scope(self, scope: str) -> bool:
        query = "SELECT 1 FROM hermes_entries WHERE scope = ? LIMIT 1"
        return bool(self.connection.execute(query, (scope,)).fetchall())

    def everything(self) -> Iterable[tuple[str, str]]:
        """Return the scope and key of every entry."""
        return self.connection.execute("SELECT scope, key FROM hermes_entries")

    def rebuild(self) -> None:
        """Make the full-text index again from the entries."""
        with self.transaction():
            self.connection.execute("INSERT INTO hermes_terms (hermes_terms) VALUES ('delete-all')")
            entries = self.connection.execute("SELECT id, terms, scope FROM hermes_entries")
            self.connection.executemany(_INDEX, ((id_, _tagged(*rest)) for id_, *rest in entries))

    def scrub(self) -> None:
        """Rewrite the index and empty its log, so that the files keep no trace of deleted entries."""
        with self.transaction():
            self.connection.execute("INSERT INTO hermes_terms (hermes_terms) VALUES ('optimize')")
        self.connection.checkpoint()

    def search(self, scopes: Collection[str], query: str, limit: int) -> list[tuple[str, str]]:
        """Return the keys and texts of the entries that match, the best first."""
        endings = [f'{_tag(scope)}"' for scope in scopes]

        def newest(terms: Iterable[str], most: int) -> list[int]:
            match = " AND ".join(
                "(" + " OR ".join(f'"{term}{end}' for end in endings) + ")" for term in terms
            )
            return [id_ for (id_,) in self.connection.execute(_NEWEST, (match, most))]

        postings = {term: newest([term], POSTINGS) for term in query_terms(query)}
        counts = estimated_counts(postings)
        ranking = Ranking(query, counts)
        ids = ranking.candidates(postings, limit)
        # An old entry whose terms are all common is in none of the postings.
        if len(common := [term for term, found in postings.items() if len(found) == POSTINGS]) > 1:
            ids += newest(sorted(common, key=counts.__getitem__)[:4], CANDIDATES)
        rows = self.connection.execute(
            f"SELECT scope, key, text, terms FROM hermes_entries WHERE id IN ({','.join('?' * len(ids))}) "
            "ORDER BY id DESC",
            ids,
        ).fetchall()
        found = [
            (key, self._text_of(key) if self._text_of else text, terms)
            for scope, key, text, terms in rows
            if scope in scopes
        ]
        found.sort(key=lambda row: ranking.score(row[1], row[2].split()), reverse=True)
        return [(key, text) for key, text, _ in found[:limit]]
