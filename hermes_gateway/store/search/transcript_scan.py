"""Searching by reading the transcript itself, in the two cases that the index cannot serve.

- `containing_all` is for `hermes sessions search`, which finds any part of a word. The index knows only
  whole words.
- `best_matches` answers the agent while the index is far behind. Reading a long history takes about a
  twentieth of the time that indexing it does. It ranks as the index does, with `fulltext.Ranking`.
"""

import heapq
import json
import re
import sqlite3
from collections.abc import Iterator, Sequence

import msgspec

from hermes_gateway.store.search.fulltext import CANDIDATES, POSTINGS, Ranking, fold, query_terms, terms_of
from hermes_gateway.store.search.text_index import estimated_counts

#: Only this many characters of a message count for its rank.
RANKED_LENGTH = 20_000
EXCERPT_LENGTH = 500
#: A body begins with its role, and matching that is several times quicker than parsing it.
NOT_A_TOOL_RESULT = """body NOT GLOB '{"role":"tool"*'"""
_TEXTS = f"""
    SELECT id, json_extract(body, '$.content') FROM messages
    WHERE {NOT_A_TOOL_RESULT} AND (%s) ORDER BY id DESC
"""


class Hit(msgspec.Struct, frozen=True):
    """A message that a search found, with the part of its text around the first match."""

    session_id: str
    seq: int
    at: float
    role: str
    excerpt: str


def containing_all(connection: sqlite3.Connection, query: str) -> Iterator[Hit]:
    """Yield the messages that contain every word of the query, whatever its case and accents.

    The newest come first. Results of tools are left out.
    """
    if not (words := fold(query).split()):
        return
    # SQLite rules out nearly every message by one word, but it can fold only ASCII.
    may_hold = _TEXTS % "body LIKE ? OR length(body) != length(CAST(body AS BLOB))"
    longest = max(re.findall(r"\w{0,64}", " ".join(words)), key=len)
    for id_, text in connection.execute(may_hold, (f"%{longest}%",)):
        if text and all(map(fold(text).__contains__, words)):
            yield from read_hits(connection, [id_], query)


def best_matches(
    connection: sqlite3.Connection, session_ids: Sequence[str], query: str, limit: int
) -> list[Hit]:
    """Return the messages of these sessions that the index would rank best, found in one pass."""
    postings: dict[str, list[int]] = {term: [] for term in query_terms(query)}
    # An old message whose terms are all common is in none of the postings, so the messages with the most
    # terms are candidates too. This is a heap of their term counts and ids.
    most_terms = [(0, 0)] * CANDIDATES
    of_sessions = _TEXTS % "+session_id IN (SELECT value FROM json_each(?))"
    for id_, text in connection.execute(of_sessions, (json.dumps(session_ids),)):
        # A term is a part of its word, so most messages need not be cut into terms.
        if not (text and (parts := list(filter(fold(text[:RANKED_LENGTH]).__contains__, postings)))):
            continue
        heapq.heappushpop(most_terms, (len(parts), id_))
        if wanted := [part for part in parts if len(postings[part]) < POSTINGS]:
            for term in set(wanted).intersection(terms_of(text[:RANKED_LENGTH])):
                postings[term].append(id_)
    ranking, scores = Ranking(query, estimated_counts(postings)), []
    for id_ in {*ranking.candidates(postings, limit), *(id_ for count, id_ in most_terms if count)}:
        for _, text in connection.execute(_TEXTS % "id = ?", (id_,)):
            if postings.keys() & (terms := terms_of(text := text[:RANKED_LENGTH])):
                scores.append((ranking.score(text, terms), id_))
    return read_hits(connection, [id_ for _, id_ in heapq.nlargest(limit, scores)], query)


def read_hits(connection: sqlite3.Connection, ids: Sequence[int], query: str) -> list[Hit]:
    """Read the messages with these ids from the transcript. A deleted one is left out."""
    about = """
        SELECT session_id, seq, at, json_extract(body, '$.role'), json_extract(body, '$.content')
        FROM messages WHERE id = ?
    """
    return [
        Hit(session_id, seq, at, role, _excerpt(text, query))
        for id_ in ids
        for session_id, seq, at, role, text in connection.execute(about, (id_,))
    ]


def _excerpt(text: str, query: str) -> str:
    folded = fold(text)
    first = next((at for term in query_terms(query) if (at := folded.find(term)) >= 0), 0)
    start = max(0, min(first - EXCERPT_LENGTH // 4, len(text) - EXCERPT_LENGTH))
    before = "…" if start else ""
    after = "…" if start + EXCERPT_LENGTH < len(text) else ""
    return before + text[start : start + EXCERPT_LENGTH] + after
