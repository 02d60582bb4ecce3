"""Deciding whose memory a turn uses. Nobody sees another's unless the settings say so.

A scope is the name under which one memory is kept: `owner`, an account such as `telegram:12345`, a group, a
job or a webhook's route.
"""

from collections.abc import Iterable

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import split_account
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.known_ids import KnownIds
from hermes_gateway.store.ownership import conversation_owner

#: The scope of the files that lie directly in `memories/`.
OWNER = "owner"
#: The accounts that only the operator can use.
_OPERATOR_ACCOUNTS = ("cli", "fake:owner")


def _accounts(written: Iterable[str]) -> set[str]:
    return {":".join(split_account(each)) for each in written}


class MemoryScopes:
    """Maps the source of a turn to its memory's scope, and to the conversations that it may search."""

    def __init__(self, settings: LiveSettings, database: Database, known_ids: KnownIds) -> None:
        self._settings = settings
        self._database = database
        self._known_ids = known_ids
        self._first_owner: str | None = state.get(database.reader, "memory", "owner")
        self._only_listed: str | None = None
        self._named_owners: set[str] = set()
        self._listed: set[str] = set()

    def configure(self) -> None:
        """Read the allow-lists and `memory.owner` from the current settings."""
        now = self._settings.now
        listed = [
            f"{name}:{user}"
            for name, platform in now.platforms.items()
            for user in platform.allowed_users
            if not now.traits_of(name).local and user != "*"
        ]
        for name, role in now.roles.items():
            if name.lower() == "owner":
                listed += _accounts(role.users)
        self._listed = set(listed)
        self._only_listed = listed[0] if len(self._listed) == 1 else None
        self._named_owners = _accounts(now.memory.owner)

    @property
    def owner_accounts(self) -> set[str]:
        """The owner's chat accounts: those in the settings, or else whoever once had the bot alone."""
        return self._named_owners or self._listed & {self._first_owner or self._only_listed}

    def of(self, source: Source, session_key: SessionKey, has_owner_role: bool = False) -> str | None:
        """Return the scope for a turn, or None for a hook's own work that may not be for the owner."""
        now = self._settings.now
        traits = now.traits_of(source.platform)
        is_personal = source.chat_type == "dm" or (now.memory.in_groups and source.user_id)
        if traits.unattended or not is_personal:
            return conversation_owner(source, session_key, now.traits_of)
        if traits.operator_only:
            return OWNER
        if not source.user_id:
            is_ours = now.memory.sharing != "none" or self._listed <= self.owner_accounts
            return OWNER if has_owner_role and is_ours else None
        ids = set(source.user_ids)
        if self._is_owner({f"{source.platform}:{each}" for each in ids}):
            return OWNER
        rules = now.platforms.get(source.platform)
        is_listed = rules is not None and not ids.isdisjoint(rules.allowed_users)
        if now.memory.sharing == "everyone" or (now.memory.sharing == "allowed_users" and is_listed):
            return OWNER
        return f"{source.platform}:{self._known_ids.ids_of_sender(source)[0]}"

    def searchable_owners(self, source: Source, session_key: SessionKey) -> set[str]:
        """Return the owners of the conversations that `source` may search. Shared memory adds none."""
        traits_of = self._settings.now.traits_of
        owner = conversation_owner(source, session_key, traits_of)
        accounts = {owner, *(f"{source.platform}:{alias}" for alias in source.user_aliases)}
        if source.chat_type != "dm":
            return {owner}
        if self._is_owner(accounts):
            return {
                *accounts,
                *_OPERATOR_ACCOUNTS,
                *(each for it in self.owner_accounts for each in self._accounts_of(it)),
            }
        traits = traits_of(source.platform)
        is_from_outside = traits.unattended and not traits.scheduled
        return accounts if source.user_id and not is_from_outside else set()

    def _accounts_of(self, account: str) -> list[str]:
        platform, user_id = split_account(account)
        return [f"{platform}:{each}" for each in (user_id, *self._known_ids.person(platform, user_id).ids)]

    def _is_owner(self, accounts: set[str]) -> bool:
        if self._only_listed in accounts and not self._first_owner:
            # This is stored so that letting a second person in does not cost the first their memory.
            self._first_owner = self._only_listed
            self._database.commit(state.put("memory", "owner", self._only_listed))
        return not (accounts.isdisjoint(_OPERATOR_ACCOUNTS) and accounts.isdisjoint(self.owner_accounts))
