"""Roles, which say what tools and commands a person may use, and the limits on usage."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct, structs

from hermes_gateway.config.amounts import Allowance


def split_account(written: str) -> tuple[str, str]:
    """Split `platform:user id` into the platform and the user id."""
    platform, _, user_id = written.partition(":")
    return platform.strip().lower(), user_id.strip()


class Role(Struct, frozen=True):
    """What the people in one role may do, with the settings and the defaults merged."""

    name: str = ""
    #: Toolsets or tool names. `*` is all.
    tools: tuple[str, ...] = ()
    #: Slash commands, without the slash. `*` is all.
    commands: tuple[str, ...] = ()
    #: Whether they may approve what the agent asks to do in their own turns.
    approves: bool = False
    #: The limit for each person. Zero means no limit.
    messages_per_minute: int = 0
    #: The limit for each person. None leaves it to `limits.daily_tokens_per_user`.
    daily_tokens: int | None = None
    #: The minutes that each person may have spoken or transcribed in a day. Zero means no limit.
    daily_speech_minutes: int = 0
    #: The most scheduled jobs of each person. Zero means no limit.
    max_jobs: int = 0
    #: The fewest minutes between two runs of a job that they schedule from a chat.
    min_job_minutes: int = 0

    @property
    def is_owner(self) -> bool:
        return self.name == "owner"

    def may_use_command(self, name: str) -> bool:
        return "*" in self.commands or name in self.commands


class RoleSettings(Struct, frozen=True):
    """One entry of `roles`. What it leaves out is as in the built-in role of that name, or `GUEST`."""

    #: Each is `platform:user id`.
    users: frozenset[str] = frozenset()
    tools: tuple[str, ...] | None = None
    commands: tuple[str, ...] | None = None
    approves: bool | None = None
    messages_per_minute: Allowance | None = None
    daily_tokens: Allowance | None = None
    daily_speech_minutes: Allowance | None = None
    max_jobs: Allowance | None = None
    min_job_minutes: Allowance | None = None

    def __post_init__(self) -> None:
        for user in self.users:
            platform, user_id = split_account(user)
            if not platform or user_id in ("", "*"):
                raise ValueError(f'"{user}" in users names nobody. Write it like telegram:123456789.')


class Limits(Struct, frozen=True):
    """The `limits` section. A token limit of zero means no limit."""

    #: The limit for all turns together.
    daily_tokens: Allowance = 0
    daily_tokens_per_user: Allowance = 0
    #: The largest file that is fetched from a chat or sent to one.
    attachment_mb: Annotated[float, Meta(gt=0)] = 20


#: People who are named on an allow-list.
OWNER = Role("owner", tools=("*",), commands=("*",), approves=True)
#: People who are let in by any broader rule. They get nothing that reaches the machine or its network.
#: So two toolsets are given only in part: `web` also fetches from here, and `skills` also writes skills.
GUEST = Role(
    "guest",
    tools=("memory", "skills_list", "skill_view", "cronjob", "web_search", "clarify", "todo"),
    commands=(
        *("deny", "help", "new", "start", "status", "stop", "whoami", "version", "usage"),
        *("retry", "undo", "title", "sessions", "resume", "queue", "steer", "skills", "listen"),
    ),
    messages_per_minute=20,
    daily_speech_minutes=60,
    max_jobs=20,
    min_job_minutes=15,
)
#: A webhook's turn. Its route narrows the tools, by default to none.
WEBHOOK = Role("webhook", tools=("*",))
ROLES = {role.name: role for role in (OWNER, GUEST, WEBHOOK)}


def role_named(name: str, configured: Mapping[str, RoleSettings]) -> Role:
    """Return a role, given `Settings.roles` as `configured`. An unknown name gives the guest's role."""
    entry = next((entry for key, entry in configured.items() if key.lower() == name), None)
    if entry is None:
        return ROLES[name] if name in ROLES else role_named(GUEST.name, configured)
    given = {
        key: value for key, value in structs.asdict(entry).items() if key != "users" and value is not None
    }
    if entry.commands:
        given["commands"] = tuple(command.lstrip("/").lower() for command in entry.commands)
    return structs.replace(ROLES.get(name, GUEST), name=name, **given)


def members(configured: Mapping[str, RoleSettings]) -> dict[tuple[str, str], Role]:
    """Return the role of each named person, by platform and user id.

    Raises `ValueError` if someone is in two roles.
    """
    found: dict[tuple[str, str], Role] = {}
    for name, entry in configured.items():
        role = role_named(name.lower(), configured)
        for user in entry.users:
            if (other := found.setdefault(split_account(user), role)) is not role:
                raise ValueError(f"{user} is in both {other.name} and {role.name}. Keep one.")
    return found
