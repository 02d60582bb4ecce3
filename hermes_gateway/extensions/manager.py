"""Keep the set of running extensions in step with what is on disk.

The manager compares what the loaders find with what runs, and acts only on the differences. Each
extension loads in a task of its own, so a slow import delays no other. `reloading/replacer.py` decides
how one version gives way to the next.
"""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import replace

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.entry import ExtensionEntry, is_startup_hook
from hermes_gateway.extensions.load_crashes import LoadCrashCounter
from hermes_gateway.extensions.reloading.replacer import VersionReplacer
from hermes_gateway.extensions.reloading.versions import VersionLoader
from hermes_gateway.hooks.events import HooksReloaded
from hermes_gateway.hooks.extension import Candidate, Extension, Loader
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.slot import ExtensionSlot, catch_up
from hermes_gateway.system.tasks import TaskSet

log = structlog.get_logger("hermes.hooks")

#: The longest that one slow import keeps the next from starting.
HEAD_START_SECONDS = 0.25
#: The longest that `sync` waits for all imports together. Slower ones finish in the background.
SYNC_TIMEOUT = 2.0


class ExtensionManager:
    """Knows every extension of the home folder, and routes events to the version of each that runs."""

    def __init__(
        self,
        settings: LiveSettings,
        registry: HookRegistry,
        loaders: Sequence[Loader],
        crashes: LoadCrashCounter,
        *,
        on_change: Callable[[], None],
        start_late: Callable[[ExtensionSlot], Awaitable[object]] | None,
        is_wanted: Callable[[Extension], bool] | None = None,
    ) -> None:
        """`on_change` is called whenever the set of running versions, or what they provide, has changed.

        `start_late` gives `gateway:startup` to one extension that loads after `mark_started`.
        """
        self._settings = settings
        self._registry = registry
        self._loaders = loaders
        self._on_change = on_change
        self._start_late = start_late
        self._tasks = TaskSet()
        self._versions = VersionLoader(crashes, self._tasks)
        self._replacer = VersionReplacer(self._versions, self._tasks, self._install, self.scan)
        #: By the extension's key, in running order.
        self.entries: dict[str, ExtensionEntry] = {}
        self.has_started = False
        #: Chooses which of the extensions on disk are loaded. The workbench narrows it to the one it tries.
        self._is_wanted = is_wanted or (lambda _: True)
        #: Files outside the extensions' folders whose change calls for a reload.
        self.watched: list[Path] = []
        #: Files that extensions run, which the agent must not change unasked.
        self.scripts: frozenset[Path] = frozenset()
        #: Plugins' middleware: each takes a tool and returns the one to run.
        self.tool_wrappers: list[Any] = []
        #: Clear while a version that may have patched an adapter's `send` is being replaced.
        self.not_reloading = self._replacer.not_reloading

    def provided(self, sort: str) -> list[Any]:
        """Return everything of one sort, such as `tools`, that the running versions provide."""
        return [
            item for entry in self.entries.values() for item in entry.slot.extension.provides.get(sort, ())
        ]

    def describe(self) -> list[dict[str, Any]]:
        return [entry.describe() for entry in self.entries.values()]

    def failed(self) -> list[str]:
        """Return the kind and name of each extension that failed to load. Two kinds may share a name."""
        failed = (entry.slot.extension for entry in self.entries.values() if entry.has_failed)
        return sorted(f"{each.kind} {each.name}" for each in failed)

    def forget_failures(self) -> None:
        """Make the next `sync` retry the extensions that failed to load, though their files are the same."""
        for entry in self.entries.values():
            if entry.last_fingerprint and (entry.slot.extension.error or entry.stale):
                entry.last_fingerprint = ""

    def mark_started(self) -> None:
        """Note that the extensions which are known by now are about to be given `gateway:startup`."""
        self.has_started = True
        for entry in self.entries.values():
            entry.started = is_startup_hook(entry.slot.extension)

    def scan(self) -> list[Candidate]:
        """Find the extensions on disk. This blocks, and runs none of their code."""
        found = (candidate for loader in self._loaders for candidate in loader(self._settings.now))
        return [candidate for candidate in found if self._is_wanted(candidate.declared)]

    async def sync(self, found: Sequence[Candidate]) -> HooksReloaded | None:
        """Load, replace and remove extensions until `found` is what runs. Returns the changes, if any."""
        self.watched = [path for candidate in found for path in candidate.watch]
        wanted = {candidate.declared.key: candidate for candidate in found}
        self._follow_renames(wanted)
        gone = [
            entry
            for key, entry in self.entries.items()
            if key not in wanted and entry.last_fingerprint is not None
        ]
        changed: list[tuple[ExtensionEntry, Candidate]] = []
        for key, candidate in wanted.items():
            entry = self.entries.get(key) or self._add(candidate)
            if entry.last_fingerprint != candidate.fingerprint:
                entry.last_fingerprint = candidate.fingerprint
                changed.append((entry, candidate))
        if not changed and not gone:
            return None
        removed = [entry.slot.extension.name for entry in gone if not entry.is_pinned]
        for entry in gone:
            self._remove(entry)
        self.entries = {key: self.entries[key] for key in wanted} | self.entries
        self.publish()
        await self._load_all(changed)
        tried = [entry for entry, _ in changed if not entry.restart_needed]
        failed = [entry.slot.extension.name for entry in tried if entry.has_failed]
        loaded = [entry.slot.extension.name for entry in tried if entry.slot.extension.name not in failed]
        return HooksReloaded(loaded=loaded, removed=removed, failed=failed)

    async def wait_until_loaded(self) -> None:
        """Wait for the loads that `sync` left running."""
        while loading := [entry.loading for entry in self.entries.values() if entry.loading]:
            await asyncio.wait(loading)

    def publish(self) -> None:
        """Make the subscriptions of the running versions, and all that they provide, take effect."""
        entries = self.entries.values()
        self._registry.swap(entry.slot for entry in entries)
        self.scripts = frozenset(path for entry in entries for path in entry.slot.extension.scripts)
        self.tool_wrappers = self.provided("tool_wrappers")
        self._on_change()

    async def close(self, timeout: float) -> None:
        """Give queued events `timeout` seconds, then give as long to the extensions' own clean-up."""
        await catch_up([entry.slot for entry in self.entries.values()], timeout)
        unloading = []
        for entry in self.entries.values():
            extension = entry.slot.extension
            if calls := entry.slot.backlog:
                log.warning("[hooks] Not waiting for unfinished calls", hook=extension.name, calls=calls)
            if entry.loading:
                entry.loading.cancel()
            work = self._versions.unload(extension, timeout)
            unloading.append(self._tasks.start(work, context=contextvars.Context()))
        if unloading:
            await asyncio.wait(unloading)

    def _follow_renames(self, wanted: dict[str, Candidate]) -> None:
        """Give a pinned extension whose folder was renamed its new key, so that it does not run twice."""
        pinned = {
            (entry.slot.extension.kind, entry.slot.extension.name): key
            for key, entry in self.entries.items()
            if key not in wanted and entry.last_fingerprint is not None and entry.is_pinned
        }
        for key, candidate in wanted.items():
            identity = (candidate.declared.kind, candidate.declared.name)
            if key not in self.entries and identity in pinned:
                old_key = pinned.pop(identity)
                entry = self.entries[old_key]
                self.entries = {k: other for k, other in self.entries.items() if k != old_key} | {key: entry}

    def _add(self, candidate: Candidate) -> ExtensionEntry:
        entry = ExtensionEntry(self._registry.new_slot(candidate.declared), candidate)
        # Its events wait for its code, so a guard is never bypassed while it loads.
        entry.slot.pause()
        self.entries[candidate.declared.key] = entry
        return entry

    def _remove(self, entry: ExtensionEntry) -> None:
        entry.last_fingerprint = None
        if entry.is_pinned:
            entry.ask_for_restart()
            return
        if entry.loading:
            entry.loading.cancel()
        old = entry.slot.extension
        self.entries = {key: other for key, other in self.entries.items() if other is not entry}
        entry.slot.install(replace(old, subscriptions=[]))
        self._versions.retire(entry.slot, old)
        log.info(f"[hooks] Removed '{old.name}'", hook=old.name)

    async def _load_all(self, changed: Sequence[tuple[ExtensionEntry, Candidate]]) -> None:
        deadline = time.monotonic() + SYNC_TIMEOUT

        def time_left() -> float:
            return max(0, deadline - time.monotonic())

        tasks = []
        for entry, candidate in changed:
            task = self._replacer.start(entry, candidate)
            tasks.append((task, candidate))
            await asyncio.wait([task], timeout=min(HEAD_START_SECONDS, time_left()))
        for task, candidate in tasks:
            # A plugin declares nothing that events could wait for, so the first messages must wait for it.
            must_finish = not self.has_started and not candidate.declared.subscriptions
            await asyncio.wait([task], timeout=None if must_finish else time_left())

    async def _install(self, entry: ExtensionEntry, candidate: Candidate, extension: Extension) -> None:
        # A hook that was still loading at start-up has `gateway:startup` waiting in its slot.
        is_startup_queued = entry.started and entry.slot.extension is candidate.declared
        entry.running = candidate
        entry.slot.install(extension)
        self.publish()
        entry.started = self.has_started and is_startup_hook(extension)
        if self._start_late and entry.started and not is_startup_queued:
            await self._start_late(entry.slot)
