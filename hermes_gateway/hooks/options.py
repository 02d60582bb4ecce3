"""The options that an extension of any kind can set for a subscription, such as its `when` filter."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct

from hermes_gateway.envelope import Source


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
