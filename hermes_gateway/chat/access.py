"""Who is served, where, and in what role. An empty list means nobody."""

import functools
import re
from typing import TYPE_CHECKING

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.config.roles import GUEST, OWNER, Role, members, role_named
from hermes_gateway.envelope import Inbound, Source

if TYPE_CHECKING:
    from hermes_gateway.chat.pairing import Paired

#: Only the operator can reach the fake platform, through the terminal or the control socket.
_FAKE = PlatformSettings("fake")


class Access:
    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._read_roles()

    def rules(self, platform: str) -> PlatformSettings | None:
        return self._settings.now.platforms.get(platform, _FAKE if platform == "fake" else None)

    def role_of(self, source: Source) -> Role | None:
        rules = self.rules(source.platform)
        if rules is None:
            return None
        in_group = source.chat_type != "dm"
        if in_group and not self._serves_group(rules, source):
            return None
        ids = set(source.user_ids) - {""}
        if self._roles is not self._settings.now.roles:
            self._read_roles()
        for user_id in sorted(ids) if self._members else ():
            if role := self._members.get((source.platform, user_id)):
                return role
        if not ids.isdisjoint(rules.allowed_users) or (rules.name == "fake" and not rules.allowed_users):
            return self._owner
        if (
            rules.allow_all_users
            or "*" in rules.allowed_users
            or not rules.allowed_roles.isdisjoint(source.roles)
        ):
            return self._guest
        if in_group and (
            rules.group_policy == "open"
            or not rules.group_allowed_users.isdisjoint({*ids, "*"})
            or self._listed(rules.group_allowed_chats, source)
        ):
            return self._guest
        return None if ids.isdisjoint(self._paired.users(source.platform)) else self._guest

    def is_for_us(self, message: Inbound) -> bool:
        """The mention rules: whether it asks for an answer at all, whoever wrote it."""
        source = message.source
        if (rules := self.rules(source.platform)) is None:
            return False
        if source.is_bot and not (
            rules.allow_bots == "all" or (rules.allow_bots == "mentions" and message.addressed)
        ):
            return False
        return (
            source.chat_type == "dm"
            or message.addressed
            or not rules.require_mention
            or self._listed(rules.free_response_chats, source)
            or any(re.search(pattern, message.own_words, re.IGNORECASE) for pattern in rules.mention_patterns)
        )

    def _read_roles(self) -> None:
        self._roles = roles = self._settings.now.roles
        self._members = members(roles)
        self._owner, self._guest = role_named(OWNER.name, roles), role_named(GUEST.name, roles)

    @functools.cached_property
    def _paired(self) -> "Paired":
        from hermes_gateway.chat.pairing import Paired

        return Paired(self._settings.now.home)

    def _serves_group(self, rules: PlatformSettings, source: Source) -> bool:
        if rules.group_policy == "disabled" or self._listed(rules.ignored_chats, source):
            return False
        return not rules.allowed_chats or self._listed(rules.allowed_chats, source)

    def _listed(self, chats: frozenset[str], source: Source) -> bool:
        return bool(chats) and not chats.isdisjoint(("*", *source.chat_ids, *source.thread_names))
