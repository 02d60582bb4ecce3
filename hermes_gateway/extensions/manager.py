"""Keeping the running extensions in step with what is on disk.

Only what changed is loaded again, each extension by itself, so a slow import delays no other.
A version that fails to load leaves the last good one running.
"""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import structlog
from msgspec.structs import replace

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.entry import ExtensionEntry, is_startup_hook
from hermes_gateway.extensions.load_crashes import LoadCrashCounter
from hermes_gateway.extensions.loaders import load_errors
from hermes_gateway.extensions.reloading.old_versions import OldVersionCollector
from hermes_gateway.hooks.events import HooksReloaded
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT, Candidate, Extension, ExtensionLoadError, Loader
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.slot import ExtensionSlot, catch_up

log = structlog.get_logger("hermes.hooks")
T = TypeVar("T")

#: How long one slow import keeps the next from starting, and how long all are waited for.
HEAD_START = 0.25
PATIENCE = 2.0
#: Loads that are closer together than this may be a loop.
LOOP_SECONDS = 5.0
#: An extension whose files changed during this many loads in a row is taken to change them itself.
MAX_OWN_EDITS = 10


class ExtensionManager:
    def __init__(
        self,
        settings: LiveSettings,
        registry: HookRegistry,
        loaders: Sequence[Loader],
        strikes: LoadCrashCounter,
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._loaders = loaders
        self._strikes = strikes
        self.entries: dict[str, ExtensionEntry] = {}
        #: Called whenever the set of running versions has changed.
        self.listeners: list[Callable[[], None]] = []
        #: Gives one late-comer `gateway:startup`. None until the gateway has started.
        self.start_late: Callable[[ExtensionSlot], Awaitable[object]] | None = None
        #: Which of those on disk are loaded. The workbench narrows it to the one being tried.
        self.is_wanted: Callable[[Extension], bool] = lambda _: True
        self.watched: list[Path] = []
        self.scripts: frozenset[Path] = frozenset()
        #: Plugins' middleware: each takes a tool and returns the one to run.
        self.tool_wrappers: list[Any] = []
        #: Clear while a version that may have patched `send` is being replaced.
        self.steady = asyncio.Event()
        self.steady.set()
        self._unsteady = 0
        self._sweeper = OldVersionCollector()
        self._background: set[asyncio.Task[None]] = set()

    @property
    def has_started(self) -> bool:
        return self.start_late is not None

    def provided(self, sort: str) -> list[Any]:
        return [
            item for entry in self.entries.values() for item in entry.slot.extension.provides.get(sort, ())
        ]

    def describe(self) -> list[dict[str, Any]]:
        return [entry.describe() for entry in self.entries.values()]

    def failed(self) -> list[str]:
        """With their kinds, since a hook and a plugin may share a name."""
        failed = (entry.slot.extension for entry in self.entries.values() if entry.has_failed)
        return sorted(f"{each.kind} {each.name}" for each in failed)

    def forget_failures(self) -> None:
        """The next `sync` tries them again, though their files are the same."""
        for entry in self.entries.values():
            if entry.seen and (entry.slot.extension.error or entry.stale):
                entry.seen = ""

    def mark_started(self) -> None:
        for entry in self.entries.values():
            entry.started = is_startup_hook(entry.slot.extension)

    def scan(self) -> list[Candidate]:
        found = (candidate for loader in self._loaders for candidate in loader(self._settings.now))
        return [candidate for candidate in found if self.is_wanted(candidate.declared)]

    async def sync(self, found: Sequence[Candidate]) -> HooksReloaded | None:
        """Make `found` what runs. Returns what changed, if anything did."""
        self.watched = [path for candidate in found for path in candidate.watch]
        wanted = {candidate.declared.key: candidate for candidate in found}
        gone = [entry for key, entry in self.entries.items() if key not in wanted and entry.seen is not None]
        # A pinned hook that was only renamed must not run twice over.
        pinned = {(e.slot.extension.kind, e.slot.extension.name): e for e in gone if e.is_pinned}
        changed: list[tuple[ExtensionEntry, Candidate]] = []
        for key, candidate in wanted.items():
            entry = self.entries.get(key)
            if entry is None and (
                entry := pinned.pop((candidate.declared.kind, candidate.declared.name), None)
            ):
                gone.remove(entry)
                self.entries = {k: e for k, e in self.entries.items() if e is not entry} | {key: entry}
            elif entry is None:
                entry = self.entries[key] = ExtensionEntry(
                    self._registry.new_slot(candidate.declared), candidate
                )
                # Its events wait for its code, so a guard is never passed by while it loads.
                entry.slot.pause()
            if entry.seen != candidate.fingerprint:
                entry.seen = candidate.fingerprint
                changed.append((entry, candidate))
        if not changed and not gone:
            return None
        removed = [entry.slot.extension.name for entry in gone if not entry.is_pinned]
        for entry in gone:
            self._remove(entry)
        self.entries = {key: self.entries[key] for key in wanted} | self.entries
        self.publish()
        await self._load_all(changed)
        states = [(entry.slot.extension.name, entry) for entry, _ in changed if not entry.restart_needed]
        failed = [name for name, entry in states if entry.has_failed]
        return HooksReloaded(
            loaded=[name for name, _ in states if name not in failed], removed=removed, failed=failed
        )

    async def settle(self) -> None:
        """Wait for loads that `sync` left running."""
        while loading := [entry.loading for entry in self.entries.values() if entry.loading]:
            await asyncio.wait(loading)

    async def close(self, patience: float) -> None:
        """Give queued events a moment, then end what can be ended. Nothing hung is waited for."""
        await catch_up([entry.slot for entry in self.entries.values()], patience)
        for entry in self.entries.values():
            if calls := entry.slot.backlog:
                log.warning(
                    "[hooks] Not waiting for unfinished calls", hook=entry.slot.extension.name, calls=calls
                )
            if entry.loading:
                entry.loading.cancel()
        if ending := [self._spawn(_end(entry.slot.extension, patience)) for entry in self.entries.values()]:
            await asyncio.wait(ending)

    async def _load_all(self, changed: Sequence[tuple[ExtensionEntry, Candidate]]) -> None:
        deadline = time.monotonic() + PATIENCE
        tasks = []
        for entry, candidate in changed:
            entry.loading = task = self._spawn(self._replace(entry, candidate, entry.loading))
            tasks.append((task, candidate))
            await asyncio.wait([task], timeout=max(0, min(HEAD_START, deadline - time.monotonic())))
        for task, candidate in tasks:
            # A plugin declares nothing that events could wait for, so the first messages must wait for it.
            undeclared = self.start_late is None and not candidate.declared.subscriptions
            await asyncio.wait([task], timeout=None if undeclared else max(0, deadline - time.monotonic()))

    async def _replace(
        self, entry: ExtensionEntry, candidate: Candidate, earlier: asyncio.Task[None] | None
    ) -> None:
        try:
            if earlier:
                # An import that hangs must not hold up the edit that mends it.
                if entry.slot.extension.unload is None:
                    earlier.cancel()
                await asyncio.wait([earlier])
            entry.stale, entry.restart_needed = "", False
            old = entry.slot.extension
            is_running = old is not entry.running.declared
            if is_running and candidate.fingerprint == entry.running.fingerprint:
                return
            if is_running and candidate.declared.error and not candidate.declared.disabled:
                self._keep_old(entry, await self._load(candidate))
            elif entry.is_pinned:
                self._ask_for_restart(entry)
            elif old.unload:
                await self._unload_then_load(entry, candidate)
            else:
                new = await self._load(candidate)
                if is_running and new.error and not new.disabled:
                    self._keep_old(entry, new)
                else:
                    self._spawn(self._retire(entry.slot, old))
                    await self._install(entry, candidate, new)
            self._spawn(self._break_reload_loop(entry, candidate))
        finally:
            if entry.loading is asyncio.current_task():
                entry.loading = None

    async def _break_reload_loop(self, entry: ExtensionEntry, loaded: Candidate) -> None:
        """An extension that writes a Python file whenever it loads would otherwise be reloaded for ever."""
        now = time.monotonic()
        entry.quick_loads = entry.quick_loads + 1 if now - entry.loaded_at < LOOP_SECONDS else 0
        entry.loaded_at = now
        if entry.quick_loads < 3:
            entry.own_edits = 0
            return
        fingerprints = {each.declared.key: each.fingerprint for each in await asyncio.to_thread(self.scan)}
        on_disk = fingerprints.get(loaded.declared.key, loaded.fingerprint)
        entry.own_edits = 0 if on_disk == loaded.fingerprint else entry.own_edits + 1
        if entry.own_edits >= MAX_OWN_EDITS and entry.seen == loaded.fingerprint:
            entry.seen, entry.own_edits, name = on_disk, 0, loaded.declared.name
            log.warning(
                f"[hooks] '{name}' rewrites its own source whenever it loads, and is not loaded again for "
                "that. Have it keep its data in a file that does not end in .py.",
                hook=name,
            )

    async def _unload_then_load(self, entry: ExtensionEntry, candidate: Candidate) -> None:
        entry.slot.pause()
        await entry.slot.wait_for(entry.slot.extension, PATIENCE)
        self._unsteady += 1
        self.steady.clear()
        try:
            await _end(entry.slot.extension, PATIENCE)
            new = await self._load(candidate)
            if new.error and not new.disabled:
                self._keep_old(entry, new)
                candidate = entry.running
                new = await self._load(candidate)
            await self._install(entry, candidate, new)
        finally:
            self._sweeper.request()
            self._unsteady -= 1
            if not self._unsteady:
                self.steady.set()

    async def _load(self, candidate: Candidate) -> Extension:
        """The loaded version, or the declared one with its `error` or `disabled` set."""
        declared, version = candidate.declared, ascii((candidate.declared.key, candidate.fingerprint))
        if declared.disabled:
            declared.subscriptions = []
            log.info(f"[hooks] '{declared.name}' is off: {declared.disabled}", hook=declared.name)
            return declared
        try:
            if declared.error:
                raise ExtensionLoadError(declared.error)
            if self._strikes.is_out(version):
                raise ExtensionLoadError(
                    "it was set aside because the gateway kept dying while it loaded. Edit it to retry."
                )
            with self._strikes.loading(version):
                loaded = await _within(DEFAULT_TIMEOUT, candidate.load(), "loading")
        except Exception as error:
            declared.error = load_errors.report(declared, error)
            self._sweeper.request()
            return declared
        patterns = [each.pattern for each in loaded.subscriptions]
        noun = loaded.kind if loaded.kind in ("plugin", "webhook") else "hook"
        log.info(f"[hooks] Loaded {noun} '{loaded.name}' for events: {patterns}", hook=loaded.name)
        for problem in loaded.problems:
            log.warning(f"[hooks] {problem}", hook=loaded.name)
        return loaded

    async def _install(self, entry: ExtensionEntry, candidate: Candidate, extension: Extension) -> None:
        # A hook that was still loading at start-up has that event waiting in its slot.
        has_it_queued = entry.started and entry.slot.extension is candidate.declared
        entry.running = candidate
        entry.slot.install(extension)
        self.publish()
        entry.started = self.start_late is not None and is_startup_hook(extension)
        if self.start_late and entry.started and not has_it_queued:
            await self.start_late(entry.slot)

    def _keep_old(self, entry: ExtensionEntry, failed: Extension) -> None:
        entry.stale = f"the last good version is still running; the new one failed: {failed.error}"
        log.warning(f"[hooks] Keeping the last good version of '{failed.name}'", hook=failed.name)

    def _ask_for_restart(self, entry: ExtensionEntry) -> None:
        name = entry.slot.extension.name
        entry.restart_needed = True
        entry.stale = (
            "it changed after handling gateway:startup, so its old version stays. "
            "Run `hermes gateway restart`; with an `unload()` function it would reload at once."
        )
        log.warning(f"[hooks] Restart needed for '{name}': {entry.stale}", hook=name)

    def _remove(self, entry: ExtensionEntry) -> None:
        entry.seen = None
        if entry.is_pinned:
            self._ask_for_restart(entry)
            return
        if entry.loading:
            entry.loading.cancel()
        old = entry.slot.extension
        self.entries = {key: other for key, other in self.entries.items() if other is not entry}
        entry.slot.install(replace(old, subscriptions=[]))
        self._spawn(self._retire(entry.slot, old))
        log.info(f"[hooks] Removed '{old.name}'", hook=old.name)

    async def _retire(self, slot: ExtensionSlot, old: Extension) -> None:
        await slot.wait_for(old, 10 * DEFAULT_TIMEOUT)
        await _end(old, PATIENCE)
        if old.release:
            self._sweeper.request()

    def publish(self) -> None:
        self._registry.swap(entry.slot for entry in self.entries.values())
        self.scripts = frozenset(path for e in self.entries.values() for path in e.slot.extension.scripts)
        self.tool_wrappers = self.provided("tool_wrappers")
        for listener in self.listeners:
            listener()

    def _spawn(self, work: Any) -> asyncio.Task[None]:
        task: asyncio.Task[None] = asyncio.create_task(work, context=contextvars.Context())
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task


async def _within(limit: float, work: Awaitable[T], what: str) -> T:
    try:
        async with asyncio.timeout(limit) as deadline:
            return await work
    except TimeoutError:
        if deadline.expired():
            raise ExtensionLoadError(
                f"{what} took over {limit:g} s. Move slow work into a handler or a thread."
            ) from None
        raise


async def _end(extension: Extension, patience: float) -> None:
    try:
        if extension.unload:
            await _within(patience, extension.unload(), "unload()")
    except Exception as error:
        # Whatever its clean-up does, the version goes.
        log.error(f"[hooks] Error unloading '{extension.name}': {error}", hook=extension.name, exc_info=error)
    finally:
        if extension.release:
            extension.release()
