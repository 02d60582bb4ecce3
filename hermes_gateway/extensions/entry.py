"""The state of one extension across its versions: what runs, what is on disk, and why they differ."""

import asyncio
from collections.abc import Callable
from typing import Any

import structlog
from msgspec import Struct

from hermes_gateway.hooks.extension import Candidate, Extension
from hermes_gateway.hooks.slot import ExtensionSlot

log = structlog.get_logger("hermes.hooks")


class ExtensionEntry(Struct, eq=False):
    """What the manager knows of one extension, for as long as that is on disk or running."""

    slot: ExtensionSlot
    #: Where the version in the slot came from.
    running: Candidate
    #: The fingerprint that was last acted on. None once its files are gone.
    last_fingerprint: str | None = None
    #: Why what is on disk is not what runs.
    stale: str = ""
    restart_needed: bool = False
    #: It has been given `gateway:startup`, so it may hold patches and threads.
    started: bool = False
    loading: asyncio.Task[None] | None = None
    #: Tells how far a durable extension has come in the event log.
    progress: Callable[[], dict[str, int]] | None = None
    #: When it last finished loading, by the monotonic clock, and how many loads came in quick succession.
    loaded_at: float = 0
    quick_loads: int = 0
    #: How many loads in a row left its files different from what was loaded.
    own_edits: int = 0

    @property
    def is_running(self) -> bool:
        """Whether the slot holds a version whose code was loaded."""
        return self.slot.extension is not self.running.declared

    @property
    def is_pinned(self) -> bool:
        """Whether it cannot be replaced: it has handled `gateway:startup`, and has no way to undo that."""
        return self.started and self.slot.extension.unload is None and self.is_running

    @property
    def is_owed_events(self) -> bool:
        """Whether the event log must be kept for it. One that is broken or loading may prove durable."""
        extension = self.slot.extension
        return not extension.disabled and bool(self.progress or extension.error or self.loading)

    @property
    def has_failed(self) -> bool:
        """Whether the last version that was tried failed to load."""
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
        if self.stale or extension.problems or self.slot.problem:
            return "faulty"
        return "loading" if self.loading else "loaded"

    def keep_last_good_version(self, failed: Extension) -> None:
        self.stale = f"the last good version is still running; the new one failed: {failed.error}"
        log.warning(f"[hooks] Keeping the last good version of '{failed.name}'", hook=failed.name)

    def ask_for_restart(self) -> None:
        name = self.slot.extension.name
        self.restart_needed = True
        self.stale = (
            "it changed after handling gateway:startup, so its old version stays. "
            "Run `hermes gateway restart`; with an `unload()` function it would reload at once."
        )
        log.warning(f"[hooks] Restart needed for '{name}': {self.stale}", hook=name)

    def describe(self) -> dict[str, Any]:
        """Return what `status` and `hermes hooks list` show of it."""
        extension = self.slot.extension
        reasons = (extension.disabled or extension.error, self.stale, self.slot.problem, *extension.problems)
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
    """Whether it asks for `gateway:startup`. A bare `*` gets the event too, but is no sign of set-up work."""
    patterns = {each.pattern for each in extension.subscriptions if not each.options.durable}
    return not extension.error and bool(patterns & {"gateway:startup", "gateway:*"})
