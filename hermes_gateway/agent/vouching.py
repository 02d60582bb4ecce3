"""What has been vouched for in a turn's conversation. The promises are those of `Vouching` in tools/base.py.

A plain turn only marks which part of its message a person wrote. Those words are searched when a tool is
about to use a URL. They are read from the transcript, which compression leaves whole.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from hermes_gateway.agent.permission import is_covered, is_guarded
from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.text_file import read_text
from hermes_gateway.store import approvals, sessions, vouched
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import Write
from hermes_gateway.tools.base import Concern, PolicyContext, Vouching
from hermes_gateway.tools.files import judge_write

#: How much of people's newest words is searched.
MAX_WORDS_CHARS = 300_000
#: The most spellings of URLs that are kept of one text.
MAX_URLS = 4000


class TurnVouching(Vouching):
    """Looks URLs up for one call. For a child's call, `turn` is the parent, so its goal adds nothing."""

    def __init__(self, turn: Turn, policy: PolicyContext, database: Database) -> None:
        self._turn = turn
        self._session_id = turn.session.id
        self._policy = policy
        self._database = database
        self.own_chats = turn.own_chats

    async def add(self, text: str, file: str = "") -> None:
        if file and self.model_can_write(file):
            return
        if digests := await asyncio.to_thread(_digests_of_urls, text):
            await self._store(*vouched.add_digests(self._session_id, self._database.new_id(), digests))

    async def distrust(self, host: str) -> None:
        if not self.is_distrusted(host):
            await self._store(vouched.distrust(self._session_id, host))

    def is_distrusted(self, host: str) -> bool:
        return vouched.is_distrusted(self._database.reader, self._session_id, host)

    async def missing(self, urls: Sequence[str]) -> list[str]:
        if not is_guarded(self._turn, self._policy.settings.approvals):
            return []
        digests = {_digest(url): url for url in urls}
        unknown = await self._database.scan(partial(vouched.unknown, self._session_id, digests))
        left = {digests[digest] for digest in unknown}
        if left:
            left = await asyncio.to_thread(_not_among, left, [words for _, words in await self._words()])
        if left:
            left = await asyncio.to_thread(_not_among, left, [self._persona()])
        return [url for url in urls if url in left]

    def is_allowed_for_good(self, concern: Concern) -> bool:
        standing = approvals.granted(self._database.reader)
        return is_covered(concern, (*standing, *self._policy.settings.command_allowlist))

    async def speakers_words(self) -> str:
        # In a shared conversation, a guest must not choose where an owner's turn may write.
        speakers = ("", *self._turn.source.user_ids)
        return "\n".join(words for speaker, words in await self._words() if speaker in speakers)

    async def _words(self) -> list[tuple[str, str]]:
        stored = await self._database.scan(partial(vouched.own_words, self._session_id, MAX_WORDS_CHARS))
        return [("", self._turn.operators_words), *stored]

    def _persona(self) -> str:
        path = self._policy.settings.home.root / "SOUL.md"
        with contextlib.suppress(ConfigError):
            if (text := read_text(path, missing_ok=True)) and not self.model_can_write(
                os.path.realpath(path)
            ):
                return text
        return ""

    def model_can_write(self, file: str) -> bool:
        anywhere = replace(self._policy, granted=approvals.granted_to_anyone(self._database.reader))
        return judge_write(file, anywhere) is None

    async def _store(self, *writes: Write) -> None:
        # They are deleted only with their session, so without one they would stay for good.
        if sessions.by_id(self._database.reader, self._session_id):
            await self._database.commit(*writes)


async def vouch_for_relayed(turn: Turn, database: Database) -> None:
    """Record the links in the turn's forwards and quotes, except those that the model wrote first."""
    from hermes_gateway.tools.vouching.relayed import mentions_by_others  # See `_urls_in`.

    relayed, turn.relayed = turn.relayed, ()
    found = await database.scan(lambda reader: mentions_by_others(relayed, vouched.recent_messages(reader)))
    if digests := await asyncio.to_thread(_digests_of_urls, "\n".join(found)):
        turn.uow.stage(*vouched.add_digests(turn.session.id, database.new_id(), digests))


def _urls_in(text: str) -> Iterator[str]:
    # Its patterns take a while to compile, which a gateway that calls no tool is spared.
    from hermes_gateway.tools.vouching.urls import urls_in

    return urls_in(text)


def _not_among(urls: set[str], texts: list[str]) -> set[str]:
    for text in texts:
        if not (urls := urls.difference(_urls_in(text))):
            break
    return urls


def _digests_of_urls(text: str) -> set[str]:
    return set(map(_digest, islice(_urls_in(text), MAX_URLS)))


def _digest(url: str) -> str:
    """Return what is stored for a URL, which itself may be long or hold a token."""
    return hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()[:24]
