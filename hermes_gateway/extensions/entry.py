"""One extension across its versions: what runs, what is on disk, and how that is told to people."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from hermes_gateway.hooks.extension import Candidate, Extension
from hermes_gateway.hooks.slot import ExtensionSlot


class ExtensionEntry(Struct, eq=False):
    slot: ExtensionSlot
    #: Where the version in the slot came from.
    running: Candidate
    #: The fingerprint that was last acted on. None once its files are gone.
    seen: str | None = None
    #: Why what is on disk is not what runs.
    stale: str = ""
    restart_needed: bool = False
    #: It has been given `gateway:startup`, so it may hold patches and threads.
    started: bool = False
    loading: asyncio.Task[None] | None = None
    #: How far a durable extension has come in the event log.
    progress: Callable[[], dict[str, int]] | None = None
    #: When it last finished loading, by the monotonic clock, and how many loads came in quick succession.
    loaded_at: float = 0
    quick_loads: int = 0
    #: How many loads in a row left its files different from what was loaded.
    own_edits: int = 0

    @property
    def is_pinned(self) -> bool:
        extension = self.slot.extension
        return self.started and extension.unload is None and extension is not self.running.declared

    @property
    def is_owed_events(self) -> bool:
        """One that is broken or still loading may turn out to be durable."""
        extension = self.slot.extension
        return not extension.disabled and bool(self.progress or extension.error or self.loading)

    @property
    def has_failed(self) -> bool:
        """The last version that was tried does not load."""
        extension = self.slot.extension
        is_broken = extension.error and not (extension.disabled or self.loading)
        return not self.restart_needed and bool(self.stale or is_broken)

    @property
    def state(self) -> str:
        extension = self.slot.extension
        if self.restart_needed:
            return "restart needed"
        if extension.disabled:
            return "disabled"
        if extension.error:
            return "broken"
        if self.stale or extension.problems or self.slot.trouble:
            return "faulty"
        return "loading" if self.loading else "loaded"

    def describe(self) -> dict[str, Any]:
        extension = self.slot.extension
        reasons = (extension.disabled or extension.error, self.stale, self.slot.trouble, *extension.problems)
        return {
            "kind": extension.kind,
            "id": extension.id,
            "name": extension.name,
            "description": extension.description,
            "path": extension.path,
            "state": self.state,
            "events": list(dict.fromkeys(each.pattern for each in extension.subscriptions)),
            "provides": extension.provided_names,
            "problems": [reason for reason in reasons if reason],
            "backlog": self.slot.backlog,
            "overflowed": self.slot.overflowed,
            "failures": self.slot.failures,
            "last_error": self.slot.last_error,
            "durable": self.progress() if self.progress else None,
        }


def is_startup_hook(extension: Extension) -> bool:
    """A `*` sees the event too, but is no sign of a hook that sets things up."""
    patterns = {each.pattern for each in extension.subscriptions if not each.options.durable}
    return not extension.error and bool(patterns & {"gateway:startup", "gateway:*"})
