"""Chats and people that have more than one id, so that whatever names one of the ids holds for all.

A Telegram group gets a new id when it becomes a supergroup. On Feishu and DingTalk a person has several,
and any of them also stands for their direct chat.
"""

import msgspec
from msgspec.structs import replace

from hermes_gateway.envelope import Address, Source
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.schema import Write

_MOVES, _PEOPLE, _PLATFORMS_WITH_PEOPLE = "chat_moves", "people", "platforms_with_people"


class _Move(msgspec.Struct, frozen=True):
    """A chat whose id has changed, and the id under which its data is stored."""

    #: The chat's ids, from the oldest to the present one.
    ids: tuple[str, ...]
    kept_under: str


class Person(msgspec.Struct, frozen=True):
    """One person's ids on a platform, and the id of their direct chat with the bot."""

    #: The person's ids, in the order in which they were first seen.
    ids: tuple[str, ...] = ()
    direct_chat: str = ""

    @property
    def chat_ids(self) -> tuple[str, ...]:
        return (*self.ids, self.direct_chat) if self.direct_chat else self.ids


class KnownIds:
    """Remembers which ids stand for the same chat or person, and adds them to a `Source`.

    Chats that have moved are few, and stay in memory. People are read from disk, on the platforms that have
    any.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._moves = {
            key: msgspec.convert(row, _Move) for key, row in state.get_all(database.reader, _MOVES).items()
        }
        self._platforms_with_people = set(state.get_all(database.reader, _PLATFORMS_WITH_PEOPLE))

    def has_moved(self, platform: str, new_id: str) -> bool:
        return f"{platform}:{new_id}" in self._moves

    def add_move(self, platform: str, old_id: str, new_id: str, is_in_use: bool) -> list[Write]:
        """Record a chat's new id. If it is already in use under that id, it keeps its data there."""
        before = self._moves.get(f"{platform}:{old_id}", _Move((old_id,), old_id))
        move = _Move((*before.ids, new_id), new_id if is_in_use else before.kept_under)
        changed = {f"{platform}:{id_}": move for id_ in move.ids}
        self._moves |= changed
        return [state.put(_MOVES, key, move) for key in changed]

    def add_person(self, source: Source) -> list[Write]:
        """Return the writes that record the sender's ids, or none if there is nothing new."""
        if not source.user_aliases:
            return []
        platform, known = source.platform, self._sender(source)
        direct_chat = source.chat_id if source.chat_type == "dm" else known.direct_chat
        person = Person(tuple(dict.fromkeys((*known.ids, *source.user_ids))), direct_chat)
        if person == known:
            return []
        self._platforms_with_people.add(platform)
        records = [state.put(_PEOPLE, f"{platform}:{id_}", person) for id_ in person.chat_ids]
        return [*records, state.put(_PLATFORMS_WITH_PEOPLE, platform, True)]

    def ids_of_sender(self, source: Source) -> tuple[str, ...]:
        """Return all of the sender's known ids. The first one seen always comes first."""
        return tuple(dict.fromkeys((*self._sender(source).ids, *source.user_ids)))

    def after_moves(self, source: Source) -> Source:
        """Return the source with its chat's present and former ids. Any thread may call this."""
        if not (move := self._moves.get(f"{source.platform}:{source.chat_id}")):
            return source
        return replace(source, chat_id=move.ids[-1], chat_aliases=move.ids[:-1], kept_under=move.kept_under)

    def lasting_address(self, to: Address) -> Address:
        """Return the address under which the chat's data is stored, whichever id `to` has."""
        move = self._moves.get(f"{to.platform}:{to.chat_id}")
        return replace(to, chat_id=move.kept_under) if move else to

    def as_received(self, source: Source) -> Source:
        """Add the chat's other ids to an incoming message's source, which has its sender's ids already."""
        source = self.after_moves(source)
        if source.user_aliases and source.chat_type == "dm":
            return replace(source, chat_aliases=(*source.chat_aliases, *source.user_ids))
        return source

    def as_remembered(self, at: Address, user_id: str = "") -> Source:
        """Build a full source for a reply or a logged event, which store one id for the chat and the user."""
        platform, chat_id = at.platform, at.chat_id
        source = self.after_moves(Source(platform, chat_id, user_id, thread_id=at.thread_id))
        if platform not in self._platforms_with_people:
            return source
        chat_aliases = (*source.chat_aliases, *self.person(platform, chat_id).chat_ids)
        return replace(source, user_aliases=self.person(platform, user_id).ids, chat_aliases=chat_aliases)

    def person(self, platform: str, any_id: str) -> Person:
        if platform not in self._platforms_with_people:
            return Person()
        return msgspec.convert(
            state.get(self._database.reader, _PEOPLE, f"{platform}:{any_id}") or {}, Person
        )

    def _sender(self, source: Source) -> Person:
        """Find the sender's record. Only its first id counts, since a staff number can be reassigned."""
        found = (self.person(source.platform, id_) for id_ in source.user_ids)
        return next((each for each in found if each.ids and each.ids[0] in source.user_ids), Person())
