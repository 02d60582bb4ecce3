"""The types that describe an extension, whatever its kind: plugin, shell hook, webhook or hook folder.

A loader finds a `Candidate` on disk without running any code. Loading that gives an `Extension`, which is
one version, and which has a `Subscription` for each event name or glob that it handles.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct

if TYPE_CHECKING:
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.envelope import Source

Kind = Literal["plugin", "shell", "webhook", "hook"]
#: The order in which the kinds see an event.
KINDS: tuple[Kind, ...] = ("plugin", "shell", "webhook", "hook")
DEFAULT_TIMEOUT = 30.0

#: Given a `Call`, starts it without blocking the gateway's loop, and sees to it that `call.finish` follows.
#: The argument is untyped because the module of `Call` imports this one.
Handler = Callable[[Any], None]


class When(Struct, frozen=True, forbid_unknown_fields=True):
    """The `when` filter of a manifest, whose values are globs.

    A `tool` filter is ignored for events that involve no tool, and likewise for the other filters.
    """

    platform: tuple[str, ...] = ()
    chat: tuple[str, ...] = ()
    user: tuple[str, ...] = ()
    tool: tuple[str, ...] = ()

    def admits(self, source: Source | None, tool: str | None) -> bool:
        if tool is not None and not _matches((tool,), self.tool):
            return False
        if source is None:
            return True
        # A reply does not say what kind of chat it is for, so a thread's own id counts if spelt out.
        threads = (*source.thread_names, *{source.thread_id}.intersection(self.chat))
        return (
            _matches((source.platform,), [name.lower() for name in self.platform])
            and _matches((*source.chat_ids, *threads), self.chat)
            and _matches(source.user_ids, self.user)
        )


def _matches(names: Sequence[str], globs: Sequence[str]) -> bool:
    """Whether any name matches any glob. With no names or no globs, there is nothing to filter."""
    return not (names and globs) or any(fnmatchcase(name, glob) for name in names for glob in globs)


class Options(Struct, frozen=True, kw_only=True):
    """The manifest keys that every kind shares."""

    enabled: bool = True
    when: When | None = None
    #: In seconds. None stands for the default of the extension's kind.
    timeout: Annotated[float, Meta(gt=0)] | None = None
    #: Whether a failure of the handler blocks the action. None stands for the event's default.
    fail_closed: bool | None = None
    durable: bool = False
    #: Failures on one event before a durable hook sets it aside.
    max_attempts: Annotated[int, Meta(ge=1)] = 12

    def __post_init__(self) -> None:
        if self.durable and self.fail_closed:
            raise ValueError(
                "a durable hook sees events afterwards and cannot block them. "
                "Remove `durable` or `fail_closed`."
            )


class Subscription(Struct, eq=False):
    """One handler's interest in one event name or glob, with the count of its recent failures."""

    pattern: str
    #: None while the code is not loaded, which fails every call.
    handler: Handler | None
    options: Options
    #: A further test of the tool's name.
    matcher: Callable[[str], object] | None = None
    matcher_text: str = ""
    timeouts_in_a_row: int = 0
    failures_in_a_row: int = 0
    #: While it keeps timing out, calls fail at once until this time.
    next_trial: float = 0.0

    def admits(self, source: Source | None, tool: str | None) -> bool:
        if self.matcher and tool is not None and not self.matcher(tool):
            return False
        return self.options.when is None or self.options.when.admits(source, tool)


class Extension(Struct, eq=False, kw_only=True):
    """One version of one extension."""

    kind: Kind
    #: Unique within its kind, and the same for every version.
    id: str
    name: str
    description: str = ""
    path: str = ""
    subscriptions: list[Subscription] = []
    #: Why none of it runs.
    error: str = ""
    #: Why it is switched off.
    disabled: str = ""
    #: What will never fire although the rest runs, each with place, cause and cure.
    problems: list[str] = []
    #: Files that it runs, which the agent must not change unasked.
    scripts: Sequence[Path] = ()
    #: What else it brings, by sort (`tools`, `commands`, ...). All of it goes when this version goes.
    provides: dict[str, list[Any]] = {}
    #: The names of those things, for showing to people.
    provided_names: dict[str, list[str]] = {}
    #: Its own clean-up. A version that has one is unloaded before the next is loaded.
    unload: Callable[[], Awaitable[object]] | None = None
    #: Ends its threads, tasks and processes.
    release: Callable[[], None] | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.id}"


class Candidate(Struct, frozen=True):
    """An extension as found on disk, before any of its code has run."""

    #: What is known without running it. With `error` or `disabled` set, it is not loaded.
    declared: Extension
    #: Differs exactly when a reload is due, and is the same in every process.
    fingerprint: str
    #: Loads the files as they were when found. Whatever it raises is reported as a failure to load.
    load: Callable[[], Awaitable[Extension]]
    #: Files outside the folders of extensions on which the fingerprint depends.
    watch: Sequence[Path] = ()


class Loader(Protocol):
    """Finds the extensions of one kind."""

    def __call__(self, settings: Settings, /) -> list[Candidate]:
        """Return them in running order. This may block, and runs none of their code."""


class ExtensionLoadError(Exception):
    """A failure to load whose text says it all, so no traceback is logged."""
