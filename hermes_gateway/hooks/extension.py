"""What every loader yields, whichever kind of extension it reads."""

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
    """Globs. An event that has no such thing, as `gateway:startup` has no chat, is not held back by it."""

    platform: tuple[str, ...] = ()
    chat: tuple[str, ...] = ()
    user: tuple[str, ...] = ()
    tool: tuple[str, ...] = ()

    def admits(self, source: Source | None, tool: str | None) -> bool:
        place: tuple[Sequence[str], ...] = ((), (), ())
        if source:
            # A reply does not say what kind of chat it is for, so a thread's own id counts if spelt out.
            threads = (*source.thread_names, *{source.thread_id}.intersection(self.chat))
            place = [source.platform], (*source.chat_ids, *threads), source.user_ids
        wanted = ([name.lower() for name in self.platform], self.chat, self.user, self.tool)
        return all(
            not (names and globs) or any(fnmatchcase(name, glob) for name in names for glob in globs)
            for names, globs in zip((*place, [] if tool is None else [tool]), wanted, strict=True)
        )


class Options(Struct, frozen=True, kw_only=True):
    """The manifest keys that every kind shares."""

    enabled: bool = True
    when: When | None = None
    #: None is the kind's default.
    timeout: Annotated[float, Meta(gt=0)] | None = None
    #: None is the event's default.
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
    #: The same, as people know it.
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
    def __call__(self, settings: Settings, /) -> list[Candidate]:
        """Everything of one kind, in running order. It may block, and runs no extension code."""


class ExtensionLoadError(Exception):
    """A failure to load whose text says it all, so no traceback is logged."""
