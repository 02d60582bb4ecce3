"""Gathers each platform's settings from the four sources in which they may be written.

Later ones win: a top-level `<name>:` block, `gateway.platforms.<name>`, `platforms.<name>`, and the
`<NAME>_*` variables.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from hermes_gateway.config.convert import Converter, Keys, is_blank, near_miss, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.env_file import EnvFile
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.platforms import ChatSettings, GroupRule, KnownPlatform, PlatformSettings
from hermes_gateway.config.spellings import gateway_json
from hermes_gateway.envelope import Address

_SYNONYMS = {
    "bot_token": "token",
    "allow_from": "allowed_users",
    "group_allow_from": "group_allowed_users",
    "allowed_channels": "allowed_chats",
    "ignored_channels": "ignored_chats",
    "free_response_channels": "free_response_chats",
    "observed_channels": "observed_chats",
    "ingest_unmentioned_group_messages": "observe_unmentioned_group_messages",
}
_RULES = frozenset(PlatformSettings.__struct_fields__) - {"name", "home_channel", "extra", "locations"}
_ALLOW_LISTS = ("allowed_users", "allowed_roles", "group_allowed_users", "group_allowed_chats")
#: Rules that a plugin's adapter may enforce as well, and so finds in its `extra`.
_ALSO_FOR_ADAPTERS = {
    *("dm_policy", "allowed_topics", "ignored_threads", "group_rules", "default_group_policy", "admins"),
    *("allow_admin_from", "user_allowed_commands", "group_allow_admin_from", "group_user_allowed_commands"),
    "require_admin_for_exec_approval",
}
#: The keys that the gateway reads itself. Any other key is the adapter's.
_GATEWAY_KEYS = {
    *_RULES,
    *("enabled", "home_channel", "home_channel_name", "home_channel_thread_id"),
    *("channel_prompts", "channel_overrides"),
}
#: Values that hermes-agent takes and we lack, each with the nearest of ours that lets nobody more in.
_NEAREST = {
    "group_policy": {"blacklist": "allowlist", "pairing": "allowlist"},
    "allow_bots": {"true": "none"},
}
#: These also count in gateway.json, since leaving one out would let more people in.
_RESTRICTIONS = {
    *_ALSO_FOR_ADAPTERS,
    *("allowed_chats", "allowed_channels", "ignored_chats", "ignored_channels"),
}
_KNOWN_KEYS = sorted({*_GATEWAY_KEYS, *_SYNONYMS, "extra"})


class _Entry(NamedTuple):
    """One value as it was written, with its `file:line`."""

    value: Any
    location: str
    #: The key or the variable, as the operator spelt it.
    name: str


def load_platforms(
    config: YamlFile, env: EnvFile, chat_services: Mapping[str, KnownPlatform]
) -> dict[str, PlatformSettings]:
    """Return the settings of the platforms that are switched on.

    A built-in chat service is switched on by its credentials. Any other platform, such as a plugin's, is
    switched on by being listed under `platforms`. In both cases `enabled` has the last word.
    """
    listed: dict[str, list[Keys]] = {}
    for parent in (("gateway", "platforms"), ("platforms",)):
        for key in config.convert(dict[str, Any], *parent):
            name = key.lower()
            listed.setdefault(name, []).append((*parent, key))
            if name not in chat_services:
                config.converter.warn_if_misspelt((*parent, key), chat_services)
    platforms = {}
    older = gateway_json.older_platforms(config.path.parent)
    for name in dict.fromkeys([*chat_services, *listed]):
        known = chat_services.get(name) or KnownPlatform(name=name)
        own_block: list[Keys] = [(name,)] if isinstance(config.data.get(name), dict | bool) else []
        entries = _PlatformEntries(known, own_block + listed.get(name, []), config, env, older.get(name, {}))
        has_credentials = any(key in entries.written for key in known.credentials)
        if entries.get("enabled", bool, has_credentials if known.credentials else name in listed):
            platforms[name] = entries.settings()
    return platforms


class _PlatformEntries:
    """Collects everything that is written about one platform, and builds its `PlatformSettings`."""

    def __init__(
        self, known: KnownPlatform, blocks: list[Keys], config: YamlFile, env: EnvFile, older: dict[str, Any]
    ) -> None:
        self.written: dict[str, _Entry] = {}
        self._known = known
        self._name = known.name
        self._extra: dict[str, _Entry] = {}
        self._warnings = config.warnings
        self._converter = Converter(self._subject, config.warnings)
        if not is_blank(behavior := config.data.get(key := "unauthorized_dm_behavior")):
            self.written[key] = _Entry(behavior, config.location_of(key), key)
        for key in _RESTRICTIONS & older.keys():
            self._add(key, _Entry(older[key], str(config.path.with_name(gateway_json.NAME)), key))
        for keys in blocks:
            self._read_block(config, keys)
        self._read_variables(env)

    def _read_block(self, config: YamlFile, keys: Keys) -> None:
        block = config.convert(object, *keys)
        block = {"enabled": block} if isinstance(block, bool) else config.converter.mapping(block, keys)
        for key, value in config.converter.mapping(block.get("extra"), (*keys, "extra")).items():
            self._add(key, _Entry(value, config.location_of(*keys, "extra", key), key), in_extra=True)
        for key, value in block.items():
            if key != "extra":
                self._add(plain_key(key), _Entry(value, config.location_of(*keys, key), key))
            if plain_key(key) not in _KNOWN_KEYS:
                config.converter.warn_if_misspelt((*keys, key), _KNOWN_KEYS)

    def _read_variables(self, env: EnvFile) -> None:
        prefix = re.sub(r"\W", "_", self._name).upper() + "_"
        for variable, value in env.environment.items():
            entry = _Entry(value.strip(), env.location_of(variable), variable)
            if variable in ("GATEWAY_ALLOWED_USERS", "GATEWAY_ALLOW_ALL_USERS") and entry.value:
                self.written[variable] = entry
            elif variable.upper().startswith(prefix):
                key = variable[len(prefix) :].lower()
                if key == "token" and self._known.credentials:
                    # Other bots use DISCORD_TOKEN and the like. Using theirs would take their messages.
                    meant = "bot_token" if "token" in self._known.credentials else None
                else:
                    self._add(key, entry)
                    meant = None if key in _KNOWN_KEYS else near_miss(key, _KNOWN_KEYS)
                if meant and variable in env.values:
                    hint = f"Did you mean {prefix}{meant.upper()}?"
                    env.warnings.append(f"{entry.location}: {variable} is not a setting. {hint}")

    def _add(self, key: str, entry: _Entry, *, in_extra: bool = False) -> None:
        """Record a value over any earlier one. A key that the adapter may need also goes into `extra`."""
        if is_blank(entry.value):
            return
        meaning = _SYNONYMS.get(key, key)
        self.written[meaning] = entry
        if in_extra or meaning not in _GATEWAY_KEYS or key in self._extra or key in _ALSO_FOR_ADAPTERS:
            self._extra[key] = entry

    def _subject(self, keys: Keys) -> str:
        entry = self.written[str(keys[0])]
        return f"{entry.location}: {'.'.join(map(str, (entry.name, *keys[1:])))}"

    def get(self, key: str, kind: Any, default: Any) -> Any:
        """Return the value of `key` as the type `kind`, or `default` if it is not written."""
        if key not in self.written:
            return default
        return self._converter.convert(kind, self.written[key].value, (key,))

    def _default_group_policy(self) -> Any:
        """Return the policy for groups without an entry in `group_rules`, and narrow `group_policy` to it."""
        general = plain_key(self.get("group_policy", str, ""))
        default = plain_key(self.get("default_group_policy", str, "")) or general
        if general == "admin_only" or (general == "open" and default != "open"):
            self.written["group_policy"] = self.written["group_policy"]._replace(value="allowlist")
        return "disabled" if default in ("off", "false") else default

    def _replace_values_we_lack(self) -> None:
        for key, entry in self.written.items():
            if nearest := _NEAREST.get(key, {}).get(str(entry.value).lower()):
                self.written[key] = entry._replace(value=nearest)
                self._warnings.append(f"{self._subject((key,))} cannot be {entry.value}, so it is {nearest}.")

    def settings(self) -> PlatformSettings:
        default_policy = self._default_group_policy()
        self._replace_values_we_lack()
        rules = self._known.defaults | {
            field.name: self.get(field.name, field.type, None)
            for field in msgspec.structs.fields(PlatformSettings)
            if field.name in _RULES and field.name in self.written
        }
        everywhere = self.get("GATEWAY_ALLOWED_USERS", frozenset[str], frozenset())
        rules["allowed_users"] = everywhere | rules.get("allowed_users", frozenset())
        has_list = any(rules.get(key) for key in _ALLOW_LISTS)
        if self.get("GATEWAY_ALLOW_ALL_USERS", bool, False) and not has_list:
            rules.setdefault("allow_all_users", True)
        if default_policy in ("admin_only", "disabled"):
            rules["group_rules"] = {"*": GroupRule(default_policy)} | rules.get("group_rules", {})
        offers_codes = not has_list and rules.get("dm_policy") != "allowlist"
        rules.setdefault("unauthorized_dm_behavior", "pair" if offers_codes else "ignore")
        if rules.get("dm_policy") == "disabled":
            rules["unauthorized_dm_behavior"] = "ignore"
        prompts = self.get("channel_prompts", dict[str, str], {})
        chats = rules["chats"] = dict(rules.get("chats", {}))
        for chat_id, override in self.get("channel_overrides", dict[str, _ChannelOverride], {}).items():
            model = ":".join(filter(None, (override.provider, override.model))) if override.model else ""
            chats.setdefault(chat_id, ChatSettings(model, override.system_prompt))
        for chat_id, prompt in prompts.items():
            chat = chats.get(chat_id, ChatSettings())
            chats[chat_id] = msgspec.structs.replace(chat, prompt=chat.prompt or prompt)
        if "*" in rules.get("observed_chats", ()):
            self._warnings.append(
                f"{self._subject(('observed_chats',))} cannot hold *. Name each group by id."
            )
        for pattern in rules.get("mention_patterns", ()):
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ConfigError(
                    f'{self._subject(("mention_patterns",))} holds "{pattern}", which is not a regular '
                    f"expression ({error}). Put \\ before a sign that is meant literally."
                ) from None
        return PlatformSettings(
            name=self._name,
            home_channel=self._home_channel(),
            extra={key: entry.value for key, entry in self._extra.items()},
            locations={key: entry.location for key, entry in self._extra.items()},
            **rules,
        )

    def _home_channel(self) -> Address | None:
        home = self.get("home_channel", str | _HomeChannel, "")
        if isinstance(home, str):
            home = _HomeChannel(home)
        thread_id = self.get("home_channel_thread_id", str, home.thread_id)
        return Address(self._name, home.chat_id, thread_id) if home.chat_id else None


class _ChannelOverride(msgspec.Struct):
    """hermes-agent's form of an entry of `chats`."""

    model: str = ""
    provider: str = ""
    system_prompt: str = ""


class _HomeChannel(msgspec.Struct):
    chat_id: str = ""
    thread_id: str = ""
