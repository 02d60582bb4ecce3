"""Who is served, where, and in what role. An empty list means nobody."""

import re

from msgspec.structs import replace

from hermes_gateway.chat.commands.parsing import name_in
from hermes_gateway.chat.inbound.pairing import Paired
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.platforms import GroupRule, PlatformSettings
from hermes_gateway.config.roles import GUEST, OWNER, Role, members, role_named
from hermes_gateway.envelope import Inbound, Source


class AccessControl:
    """Applies each platform's allowlists, group rules and mention rules, and the configured roles."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._paired = Paired(settings.now.home)
        #: By `PLATFORM:CHAT`, what /listen has chosen where that differs from the settings.
        self.listening_choices: dict[str, bool] = {}
        self._read_roles()

    def rules(self, platform: str) -> PlatformSettings | None:
        """Return the platform's settings, or None if it is not served."""
        settings = self._settings.now
        if rules := settings.platforms.get(platform):
            return rules
        return PlatformSettings(platform) if settings.traits_of(platform).always_on else None

    def role_of(self, source: Source) -> Role | None:
        """Return the sender's role in this chat, or None if they are not served there."""
        rules = self.rules(source.platform)
        if rules is None:
            return None
        in_group = source.chat_type != "dm"
        ids = set(source.user_ids) - {""}
        if not (self._serves_group(rules, source, ids) if in_group else rules.dm_policy != "disabled"):
            return None
        if self._roles is not self._settings.now.roles:
            self._read_roles()
        if self._members:
            for user_id in sorted(ids):
                if role := self._members.get((source.platform, user_id)):
                    return role
        role = self._role_by_lists(rules, source, ids)
        return role and _without_admin_commands(role, rules, in_group, ids)

    def owner_ids(self, platform: str) -> list[str]:
        """Return the people who are named as owners, and may answer a pairing request in a direct chat."""
        rules = self.rules(platform)
        named = {user_id for name, user_id in members(self._settings.now.roles) if name == platform}
        listed = sorted((named | rules.allowed_users) - {"*"}) if rules else []
        roles = {each: self.role_of(Source(platform, each, each)) for each in listed}
        return [
            each for each, role in roles.items() if role and role.is_owner and role.may_use_command("pairing")
        ]

    def _role_by_lists(self, rules: PlatformSettings, source: Source, ids: set[str]) -> Role | None:
        """Return the role that the allowlists or a pairing give to a sender whom no role names."""
        in_group = source.chat_type != "dm"
        if not ids.isdisjoint(rules.allowed_users):
            return self._owner
        # Only the operator can reach a local platform, so it needs no allowlist.
        # A plugin's platform that is called `cli` is not that command, and gets no such trust.
        traits = self._settings.now.traits_of(rules.name)
        if not rules.allowed_users and traits.local and not traits.headless:
            return self._owner
        if (
            (rules.allow_all_users and (in_group or rules.dm_policy == "open"))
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
        """Whether the message asks for an answer under the mention rules, whoever wrote it."""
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
            or not self._needs_mention(rules, message)
            or self._listed(rules.free_response_chats, source)
            or any(re.search(pattern, message.own_words, re.IGNORECASE) for pattern in rules.mention_patterns)
        )

    def _needs_mention(self, rules: PlatformSettings, message: Inbound) -> bool:
        """A bot that listens to a group does not answer all of it, but its commands work as before."""
        is_required = _requires_mention(rules, message.source)
        if not self.listens_in(message.source):
            return is_required
        command = name_in(message.text)
        return not command or (is_required and command != "listen")

    def listens_in(self, source: Source) -> bool:
        """Whether the sender's group has opted in to having what is not addressed to the bot kept."""
        if source.chat_type == "dm":
            return False
        for chat_id in source.chat_ids if self.listening_choices else ():
            if (choice := self.listening_choices.get(f"{source.platform}:{chat_id}")) is not None:
                return choice
        return self.is_set_to_listen(source)

    def is_set_to_listen(self, source: Source) -> bool:
        """Whether the settings opt the group in. `*` opts none in, since anyone can add a bot to a group."""
        if (rules := self.rules(source.platform)) is None:
            return False
        return not rules.observed_chats.isdisjoint(source.chat_ids) or (
            rules.observe_unmentioned_group_messages
            and not rules.group_allowed_chats.isdisjoint(source.chat_ids)
            and _requires_mention(rules, source)
        )

    def overhears(self, source: Source) -> bool:
        """Whether this sender's messages are kept. They need not be allowed to use the bot."""
        if not self.listens_in(source) or (rules := self.rules(source.platform)) is None:
            return False
        is_wanted = not source.is_bot or rules.allow_bots == "all"
        return is_wanted and self._serves_group(rules, source, set(source.user_ids) - {""})

    def _read_roles(self) -> None:
        self._roles = roles = self._settings.now.roles
        self._members = members(roles)
        self._owner, self._guest = role_named(OWNER.name, roles), role_named(GUEST.name, roles)

    def _serves_group(self, rules: PlatformSettings, source: Source, ids: set[str]) -> bool:
        if rules.group_policy == "disabled" or self._listed(rules.ignored_chats, source):
            return False
        topic = source.thread_id or "1"
        if topic in rules.ignored_threads or (rules.allowed_topics and topic not in rules.allowed_topics):
            return False
        if (rule := _group_rule(rules, source)) and not rule.admits(ids) and ids.isdisjoint(rules.admins):
            return False
        return not rules.allowed_chats or self._listed(rules.allowed_chats, source)

    def _listed(self, chats: frozenset[str], source: Source) -> bool:
        return bool(chats) and not chats.isdisjoint(("*", *source.chat_ids, *source.thread_names))


def _group_rule(rules: PlatformSettings, source: Source) -> GroupRule | None:
    if not (by_chat := rules.group_rules):
        return None
    return next((by_chat[chat] for chat in (*source.chat_ids, "*") if chat in by_chat), None)


def _requires_mention(rules: PlatformSettings, source: Source) -> bool:
    rule = _group_rule(rules, source)
    return rules.require_mention if rule is None or rule.require_mention is None else rule.require_mention


def _without_admin_commands(role: Role, rules: PlatformSettings, in_group: bool, ids: set[str]) -> Role:
    """Where admins are named, everyone else keeps only the listed commands, and those that a turn needs."""
    admins = rules.group_allow_admin_from if in_group else rules.allow_admin_from
    listed = rules.group_user_allowed_commands
    if not in_group and rules.user_allowed_commands:
        listed = rules.user_allowed_commands
    only_admins_approve = rules.require_admin_for_exec_approval
    if only_admins_approve:
        admins = admins or rules.allow_admin_from
    if not admins or not ids.isdisjoint(admins):
        return role
    names = {"help", "whoami", "stop", "approve", "deny", *(name.lstrip("/").lower() for name in listed)}
    if only_admins_approve:
        role, names = replace(role, approves=False), names - {"approve"}
    return replace(role, commands=tuple(filter(role.may_use_command, sorted(names))))
