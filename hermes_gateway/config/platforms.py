"""One platform's settings, and what the loader has to be told about a built-in platform to read them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hermes_gateway.config.traits import Traits
from hermes_gateway.envelope import Address


class KnownPlatform(Struct, frozen=True, kw_only=True):
    """The part of a built-in platform's spec that the settings depend on."""

    name: str
    #: The keys of its settings that hold credentials, with the secret last. Any of them switches it on.
    credentials: tuple[str, ...] = ()
    #: Values for the fields of `PlatformSettings` whose default differs on this platform.
    defaults: dict[str, Any] = {}
    traits: Traits = Traits()

    @property
    def is_chat_service(self) -> bool:
        """Whether it is a service on which people, strangers among them, can write to the bot."""
        return not (self.traits.local or self.traits.unattended or self.traits.headless)

    @property
    def credential_variables(self) -> list[str]:
        """The variables of .env that hold `credentials`, in the same order."""
        return [f"{self.name}_{'bot_token' if key == 'token' else key}".upper() for key in self.credentials]


class ChatSettings(Struct, frozen=True):
    """The model and the added prompt of one chat."""

    model: str = ""
    prompt: str = ""


class GroupRule(Struct, frozen=True):
    """Narrows who is served in one group. It lets in nobody whom the platform's other rules leave out."""

    policy: Literal["open", "allowlist", "blacklist", "admin_only", "disabled"] = "open"
    allowlist: frozenset[str] = frozenset()
    blacklist: frozenset[str] = frozenset()
    #: None leaves it to the platform's `require_mention`.
    require_mention: bool | None = None

    def admits(self, user_ids: set[str]) -> bool:
        """Return whether the rule lets in a person who has these ids."""
        if self.policy == "allowlist":
            return not self.allowlist.isdisjoint(user_ids)
        if self.policy == "blacklist":
            return self.blacklist.isdisjoint(user_ids)
        return self.policy == "open"


class PlatformSettings(Struct, frozen=True):
    """One platform's settings, gathered from config.yaml and its `<PLATFORM>_*` variables."""

    name: str
    token: str = ""
    home_channel: Address | None = None
    reply_to_mode: Literal["off", "first", "all"] = "first"
    allow_all_users: bool = False
    #: It includes `GATEWAY_ALLOWED_USERS`. `*` is everyone.
    allowed_users: frozenset[str] = frozenset()
    allowed_roles: frozenset[str] = frozenset()
    #: When not empty, the only groups that are served. Discord calls them channels.
    allowed_chats: frozenset[str] = frozenset()
    ignored_chats: frozenset[str] = frozenset()
    #: Groups whose every member is served there.
    group_allowed_chats: frozenset[str] = frozenset()
    #: People who are served in groups only.
    group_allowed_users: frozenset[str] = frozenset()
    group_policy: Literal["allowlist", "open", "disabled"] = "allowlist"
    #: The rule of each group by its chat id. `*` is for the groups that have no entry.
    group_rules: dict[str, GroupRule] = {}
    #: People whom `group_rules` do not hold back.
    admins: frozenset[str] = frozenset()
    #: When not empty, the only topics that are served in groups. Outside any topic, a message is in topic 1.
    allowed_topics: frozenset[str] = frozenset()
    ignored_threads: frozenset[str] = frozenset()
    #: With `allowlist` and `pairing`, direct chats are only for people who are named or paired.
    dm_policy: Literal["open", "allowlist", "pairing", "disabled"] = "open"
    #: When not empty, everyone else has only `user_allowed_commands` in direct chats.
    allow_admin_from: frozenset[str] = frozenset()
    user_allowed_commands: frozenset[str] = frozenset()
    #: The same two for groups.
    group_allow_admin_from: frozenset[str] = frozenset()
    group_user_allowed_commands: frozenset[str] = frozenset()
    require_admin_for_exec_approval: bool = False
    require_mention: bool = False
    free_response_chats: frozenset[str] = frozenset()
    #: Groups in which the bot reads and keeps what is not addressed to it.
    observed_chats: frozenset[str] = frozenset()
    #: hermes-agent's switch for the same, in those of `group_allowed_chats` that require a mention.
    observe_unmentioned_group_messages: bool = False
    #: How long those messages are kept, and how many characters of the newest a turn is shown.
    observed_hours: Annotated[float, Meta(gt=0, le=24 * 366)] = 72
    observed_chars: Annotated[int, Meta(ge=1)] = 16_000
    #: Regular expressions, known to compile.
    mention_patterns: tuple[str, ...] = ()
    allow_bots: Literal["none", "mentions", "all"] = "none"
    unauthorized_dm_behavior: Literal["pair", "ignore"] = "ignore"
    #: The model and the prompt of single chats, by chat id.
    chats: dict[str, ChatSettings] = {}
    #: The adapter's own keys: `extra`, and the other `<PLATFORM>_*` variables in lower case without
    #: the prefix. `config.options.read_options` makes typed values of them.
    extra: dict[str, Any] = {}
    #: Where each key of `extra` was written, for error messages.
    locations: dict[str, str] = {}
