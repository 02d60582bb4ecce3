"""Finding words by reading the transcript, for someone who cannot wait for an index to be built."""

import heapq
import json
import re
import sqlite3
from collections.abc import Iterator, Sequence

import msgspec

from hermes_gateway.store.search.fulltext import CANDIDATES, POSTINGS, Ranking, fold, query_terms, terms_of
from hermes_gateway.store.search.text_index import estimated_counts

#: Characters of one message that count for its rank.
SEARCHED = 20_000
EXCERPT = 500
#: A body begins with its role, and this is several times quicker than parsing it.
NOT_A_TOOL_RESULT = """body NOT GLOB '{"role":"tool"*'"""
_SAID = f"""
    SELECT id, json_extract(body, '$.content') FROM messages
    WHERE {NOT_A_TOOL_RESULT} AND (%s) ORDER BY id DESC
"""


class Hit(msgspec.Struct, frozen=True):
    session_id: str
    seq: int
    at: float
    role: str
    excerpt: str


def holding(connection: sqlite3.Connection, query: str) -> Iterator[Hit]:
    """What people and the agent said with every word in it, whatever its case and accents. Newest first."""
    if not (words := fold(query).split()):
        return
    # SQLite rules out nearly every message by one word, but it can fold only ASCII.
    may_hold = _SAID % "body LIKE ? OR length(body) != length(CAST(body AS BLOB))"
    longest = max(re.findall(r"\w{0,64}", " ".join(words)), key=len)
    for id_, text in connection.execute(may_hold, (f"%{longest}%",)):
        if text and all(map(fold(text).__contains__, words)):
            yield from hits(connection, [id_], query)


def best(connection: sqlite3.Connection, session_ids: Sequence[str], query: str, limit: int) -> list[Hit]:
    """Ranked as an index would, in one pass over these sessions."""
    postings: dict[str, list[int]] = {term: [] for term in query_terms(query)}
    # An old message whose terms are all common is in none of the lists.
    fullest = [(0, 0)] * CANDIDATES
    of_sessions = _SAID % "+session_id IN (SELECT value FROM json_each(?))"
    for id_, text in connection.execute(of_sessions, (json.dumps(session_ids),)):
        # A term is a part of its word, so most messages need not be cut into terms.
        if not (text and (parts := list(filter(fold(text[:SEARCHED]).__contains__, postings)))):
            continue
        heapq.heappushpop(fullest, (len(parts), id_))
        if wanted := [part for part in parts if len(postings[part]) < POSTINGS]:
            for term in set(wanted).intersection(terms_of(text[:SEARCHED])):
                postings[term].append(id_)
    ranking, scores = Ranking(query, estimated_counts(postings)), []
    for id_ in {*ranking.candidates(postings, limit), *(id_ for count, id_ in fullest if count)}:
        for _, text in connection.execute(_SAID % "id = ?", (id_,)):
            if postings.keys() & (terms := terms_of(text := text[:SEARCHED])):
                scores.append((ranking.score(text, terms), id_))
    return hits(connection, [id_ for _, id_ in heapq.nlargest(limit, scores)], query)


def hits(connection: sqlite3.Connection, ids: Sequence[int], query: str) -> list[Hit]:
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
    start = max(0, min(first - EXCERPT // 4, len(text) - EXCERPT))
    return "…" * bool(start) + text[start : start + EXCERPT] + "…" * (start + EXCERPT < len(text))
