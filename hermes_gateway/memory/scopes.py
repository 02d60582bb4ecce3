"""Whose memory a turn uses. Nobody sees another's unless the settings say so."""

from collections.abc import Iterable

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import split_account
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.known_ids import KnownIds
from hermes_gateway.store.ownership import UNATTENDED, place_of

#: The scope of the files that lie directly in `memories/`.
OWNER = "owner"
#: Only the operator can be these.
_LOCAL = ("cli", "fake:owner")


def _accounts(written: Iterable[str]) -> set[str]:
    return {":".join(split_account(each)) for each in written}


class MemoryScopes:
    def __init__(self, settings: LiveSettings, database: Database, known_ids: KnownIds) -> None:
        self._settings = settings
        self._database = database
        self._known_ids = known_ids
        self._first_owner: str | None = state.get(database.reader, "memory", "owner")
        self._sole: str | None = None
        self._named: set[str] = set()
        self._listed: set[str] = set()

    def configure(self) -> None:
        now = self._settings.now
        listed = [
            f"{name}:{user}"
            for name, platform in now.platforms.items()
            for user in platform.allowed_users
            if name != "fake" and user != "*"
        ]
        for name, role in now.roles.items():
            listed += _accounts(role.users) if name.lower() == "owner" else ()
        self._listed = set(listed)
        self._sole = listed[0] if len(self._listed) == 1 else None
        self._named = _accounts(now.memory.owner)

    @property
    def owner_accounts(self) -> set[str]:
        """On chat platforms. Unless the settings name them, it is whoever once had the bot to themselves."""
        return self._named or self._listed & {self._first_owner or self._sole}

    def of(self, source: Source, session_key: SessionKey, has_owner_role: bool = False) -> str | None:
        """None for a hook's own work, if it may be for anybody but the owner."""
        now, place = self._settings.now, place_of(source, session_key)
        is_personal = source.chat_type == "dm" or (now.memory.in_groups and source.user_id)
        if source.platform in UNATTENDED or not is_personal:
            return place
        if source.platform == "cli":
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

    def own_places(self, source: Source, session_key: SessionKey) -> set[str]:
        """The conversations that one may search from here. Sharing memory does not share these."""
        place = place_of(source, session_key)
        accounts = {place, *(f"{source.platform}:{alias}" for alias in source.user_aliases)}
        if source.chat_type != "dm":
            return {place}
        if self._is_owner(accounts):
            return {
                *accounts,
                *_LOCAL,
                *(each for it in self.owner_accounts for each in self._accounts_of(it)),
            }
        return accounts if source.user_id and source.platform != "webhook" else set()

    def _accounts_of(self, account: str) -> list[str]:
        platform, user_id = split_account(account)
        return [f"{platform}:{each}" for each in (user_id, *self._known_ids.person(platform, user_id).ids)]

    def _is_owner(self, accounts: set[str]) -> bool:
        if self._sole in accounts and not self._first_owner:
            # So that letting a second person in does not cost the first their memory.
            self._first_owner = self._sole
            self._database.commit(state.put("memory", "owner", self._sole))
        return not (accounts.isdisjoint(_LOCAL) and accounts.isdisjoint(self.owner_accounts))
