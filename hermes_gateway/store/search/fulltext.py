"""Splitting a text in any script into terms, and ranking texts by those in bounded time.

A *term* is a word without its English ending, with case and accents folded, so `pho` finds `phở`. Scripts
without spaces are indexed by single characters and by pairs, so a word of any length is found without a
dictionary. A term's *postings* are the ids of the entries that hold it.

An index is asked only for the newest `POSTINGS` entries of each term. That is all of them for the rare
terms, which decide a ranking. The best candidates are then scored on their whole text.
"""

import math
import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Id = TypeVar("Id", bound=Hashable)

#: How many of the newest entries with a term are read from an index.
POSTINGS = 300
#: How many entries are scored on their whole text.
CANDIDATES = 60
QUERY_TERMS = 16
QUERY_LENGTH = 2000

_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
)
# Indic vowel signs are not letters to `\w`.
_WORDS = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff]){{1,64}})")
_ASCII_WORDS = re.compile(r"[a-z0-9]{1,64}")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_ENDING = re.compile(r"(?<=[a-z]{3})(ing|ies|ed|es|(?<!s)s|e|y)$")
_FILLER = re.compile(
    r"\b(a|about|am|an|and|are|as|at|be|but|by|can|could|did|do|does|for|from|had|has|have|how|i|if|in|is|it"
    r"|me|my|of|on|or|our|please|s|so|t|that|the|this|to|us|was|we|were|what|when|where|which|who|why|will"
    r"|with|would|you|your)\b"
)


def fold(text: str) -> str:
    """Return the text in lower case and without accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    # This is several times quicker than `translate`.
    bare = bare.replace("đ", "d").replace("ł", "l").replace("ø", "o").replace("ı", "i")
    return unicodedata.normalize("NFC", bare)


def terms_of(text: str) -> list[str]:
    """Return the terms under which a text is indexed."""
    return _terms(fold(text), singles=True)


def query_terms(query: str) -> list[str]:
    """Return the terms to look for, longest first. Filler words count only in a query of nothing else."""
    query = unicodedata.normalize("NFC", query[:QUERY_LENGTH]).lower()
    # Filler words are removed before folding, or Vietnamese "mẹ" would pass for "me".
    terms = _terms(fold(_FILLER.sub(" ", query)), singles=False) or _terms(fold(query), singles=False)
    return sorted(terms, key=len, reverse=True)[:QUERY_TERMS]


def _terms(folded: str, singles: bool) -> list[str]:
    if folded.isascii():
        return list(dict.fromkeys(map(_stem, _ASCII_WORDS.findall(folded))))
    terms: list[str] = []
    for run, word in _WORDS.findall(folded):
        terms += [run[at : at + 2] for at in range(len(run) - 1)] if run else [_stem(word)]
        if singles or len(run) == 1:
            terms += run
    return list(dict.fromkeys(terms))


def _stem(word: str) -> str:
    return _ENDING.sub("", word) if word[-1] in "gsdey" else word


class Ranking:
    """Scores texts for one query. The rarer a term is, the more it weighs."""

    def __init__(self, query: str, counts: Mapping[str, float]) -> None:
        """`counts` says, for each of the query's terms, about how many entries hold it."""
        self._spellings = set(unicodedata.normalize("NFC", query[:QUERY_LENGTH]).lower().split())
        most = max((4 * POSTINGS, *counts.values()))
        self._weights = {term: math.log(1 + most / count) for term, count in counts.items() if count}

    def candidates(self, postings: Mapping[str, Sequence[Id]], limit: int) -> list[Id]:
        """Return the ids that are worth scoring in full, judged by the postings of each term."""
        scores: dict[Id, float] = {}
        for term, weight in self._weights.items():
            more = dict.fromkeys(postings[term], weight)
            for each in more.keys() & scores.keys():
                more[each] += scores[each]
            scores |= more
        return sorted(scores, key=scores.__getitem__, reverse=True)[: max(limit, CANDIDATES)]

    def score(self, text: str, terms: Sequence[str]) -> float:
        """Score a text. Of two with the same terms, the one spelt as asked wins, and then the shorter."""
        matched = sum(self._weights[term] for term in self._weights.keys() & terms)
        return (
            matched + 0.2 * len(self._spellings.intersection(text.lower().split())) + 0.1 / (1 + len(terms))
        )
