"""The `memory`, `context` and `compression` sections: what the agent remembers, and how history is cut."""

import os
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hermes_gateway.config.amounts import Allowance, Count, Seconds, Share
from hermes_gateway.config.roles import split_account

_PROVIDER_ALIASES = {
    "builtin": "sqlite",
    "built-in": "sqlite",
    "chroma": "chromadb",
    "off": "none",
    "false": "none",
}


class SqliteSettings(Struct, frozen=True):
    """The `memory.sqlite` section."""

    #: A relative path starts at the home folder.
    path: str = "memory.db"

    def file(self, home: Path) -> Path:
        """Return the database file that `path` names, for the home folder at `home`."""
        return home / os.path.expanduser(self.path)


class RedisSettings(Struct, frozen=True):
    """The `memory.redis` section."""

    url: str = "redis://127.0.0.1:6379/0"
    prefix: str = "hermes"


class ChromaSettings(Struct, frozen=True):
    """The `memory.chromadb` section."""

    url: str = "http://127.0.0.1:8000"
    api_key: str = ""
    tenant: str = "default_tenant"
    database: str = "default_database"
    collection: str = "hermes-memory"


class MemorySettings(Struct, frozen=True):
    """The `memory` section."""

    memory_enabled: bool = True
    user_profile_enabled: bool = True
    memory_char_limit: Count = 2200
    user_char_limit: Count = 1375
    provider: str = "sqlite"
    #: The accounts of the person whose notes lie in `memories/`, each as `platform:user id`.
    owner: tuple[str, ...] = ()
    #: Who else uses that person's memory.
    sharing: Literal["none", "allowed_users", "everyone"] = "none"
    #: A person's memory follows them into groups, where others read the answers.
    in_groups: bool = False
    #: The operator confirms that a plugin's provider keeps each user's memory separate.
    plugin_separates_users: bool = False
    #: How many entries may be recalled for one message.
    recall_limit: Allowance = 5
    #: How long a turn waits for the provider.
    timeout: Seconds = 3
    sqlite: SqliteSettings = SqliteSettings()
    redis: RedisSettings = RedisSettings()
    chromadb: ChromaSettings = ChromaSettings()

    def __post_init__(self) -> None:
        for account in self.owner:
            if not all(split_account(account)):
                raise ValueError(
                    f'owner has "{account}". Write the platform and the id, like telegram:12345.'
                )

    @property
    def provider_name(self) -> str:
        """The chosen provider in lower case, with a built-in provider under its usual name."""
        name = self.provider.strip().lower()
        return _PROVIDER_ALIASES.get(name, name)


class ContextSettings(Struct, frozen=True):
    """The `context` section, which chooses how a long history is made to fit the model."""

    engine: str = "compressor"
    #: How many recent turns the window and retrieval engines keep.
    turns: Count = 40
    #: How many earlier passages the retrieval engine brings back.
    recall_limit: Count = 6
    #: How long a turn waits for retrieval, or for a plugin's engine to say whether it will compress.
    timeout: Seconds = 5


class CompressionSettings(Struct, frozen=True):
    """The `compression` section, for the engine that summarises a long history."""

    enabled: bool = True
    threshold: Share = 0.5
    target_ratio: Share = 0.2
    protect_first_n: Allowance = 3
    protect_last_n: Allowance = 20
    #: It is written as for /model. If it is empty, the conversation's own model writes the summary.
    summary_model: str = ""
    timeout: Seconds = 120
