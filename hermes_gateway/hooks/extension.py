"""The types that describe an extension, whatever its kind: plugin, shell hook, webhook or hook folder.

A loader finds a `Candidate` on disk without running any code. Loading that gives an `Extension`, which is
one version, and which has a `Subscription` for each event name or glob that it handles.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

from hermes_gateway.hooks.call import Subscription

if TYPE_CHECKING:
    from hermes_gateway.config.settings import Settings

Kind = Literal["plugin", "shell", "webhook", "hook"]
#: The order in which the kinds see an event.
KINDS: tuple[Kind, ...] = ("plugin", "shell", "webhook", "hook")
DEFAULT_TIMEOUT = 30.0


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
