"""Replace the running version of one extension with the version on disk.

A version that fails to load leaves the last good one running. There are three ways to replace one:

- Usually the new version loads beside the old, which finishes its calls and is then retired.
- A version that has an `unload` function is unloaded first, and its events wait meanwhile.
- A pinned version (see `ExtensionEntry.is_pinned`) stays until the gateway restarts.
"""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable

import structlog

from hermes_gateway.extensions.entry import ExtensionEntry
from hermes_gateway.extensions.reloading.versions import UNLOAD_TIMEOUT, VersionLoader
from hermes_gateway.hooks.extension import Candidate, Extension
from hermes_gateway.system.tasks import TaskSet

log = structlog.get_logger("hermes.hooks")

#: Loads that are closer together than this may be a loop.
LOOP_SECONDS = 5.0
#: An extension whose files changed during this many loads in a row is taken to change them itself.
MAX_OWN_EDITS = 10


class VersionReplacer:
    """Runs the replacements of each extension one after another, and those of different ones side by side."""

    def __init__(
        self,
        versions: VersionLoader,
        tasks: TaskSet,
        install: Callable[[ExtensionEntry, Candidate, Extension], Awaitable[None]],
        scan: Callable[[], list[Candidate]],
    ) -> None:
        """`install` makes a version the running one, and `scan` finds the extensions on disk."""
        self._versions = versions
        self._tasks = tasks
        self._install = install
        self._scan = scan
        #: Clear while any extension is between its `unload` and its next version.
        self.not_reloading = asyncio.Event()
        self.not_reloading.set()
        self._unloaded_count = 0

    def start(self, entry: ExtensionEntry, candidate: Candidate) -> asyncio.Task[None]:
        """Begin to replace the entry's version with `candidate`. The task is also kept as `entry.loading`."""
        work = self._replace(entry, candidate, entry.loading)
        entry.loading = self._tasks.start(work, context=contextvars.Context())
        return entry.loading

    async def _replace(
        self, entry: ExtensionEntry, candidate: Candidate, earlier: asyncio.Task[None] | None
    ) -> None:
        try:
            if earlier:
                # An import that hangs must not hold up the edit that fixes it.
                if entry.slot.extension.unload is None:
                    earlier.cancel()
                await asyncio.wait([earlier])
            entry.stale, entry.restart_needed = "", False
            if entry.is_running and candidate.fingerprint == entry.running.fingerprint:
                return
            if entry.is_running and _has_failed(candidate.declared):
                entry.keep_last_good_version(await self._versions.load(candidate))
            elif entry.is_pinned:
                entry.ask_for_restart()
            elif entry.slot.extension.unload:
                await self._unload_then_load(entry, candidate)
            else:
                await self._load_then_retire(entry, candidate)
            self._tasks.start(self._break_reload_loop(entry, candidate), context=contextvars.Context())
        finally:
            if entry.loading is asyncio.current_task():
                entry.loading = None

    async def _load_then_retire(self, entry: ExtensionEntry, candidate: Candidate) -> None:
        new = await self._versions.load(candidate)
        if entry.is_running and _has_failed(new):
            entry.keep_last_good_version(new)
        else:
            self._versions.retire(entry.slot, entry.slot.extension)
            await self._install(entry, candidate, new)

    async def _unload_then_load(self, entry: ExtensionEntry, candidate: Candidate) -> None:
        entry.slot.pause()
        await entry.slot.wait_for_calls(entry.slot.extension, UNLOAD_TIMEOUT)
        self._unloaded_count += 1
        self.not_reloading.clear()
        try:
            await self._versions.unload(entry.slot.extension)
            new = await self._versions.load(candidate)
            if _has_failed(new):
                entry.keep_last_good_version(new)
                candidate = entry.running
                new = await self._versions.load(candidate)
            await self._install(entry, candidate, new)
        finally:
            self._versions.collect_garbage()
            self._unloaded_count -= 1
            if not self._unloaded_count:
                self.not_reloading.set()

    async def _break_reload_loop(self, entry: ExtensionEntry, loaded: Candidate) -> None:
        """Stop reloading an extension that writes a Python file in its folder whenever it loads."""
        now = time.monotonic()
        entry.quick_loads = entry.quick_loads + 1 if now - entry.loaded_at < LOOP_SECONDS else 0
        entry.loaded_at = now
        if entry.quick_loads < 3:
            entry.own_edits = 0
            return
        fingerprints = {each.declared.key: each.fingerprint for each in await asyncio.to_thread(self._scan)}
        on_disk = fingerprints.get(loaded.declared.key, loaded.fingerprint)
        entry.own_edits = 0 if on_disk == loaded.fingerprint else entry.own_edits + 1
        if entry.own_edits >= MAX_OWN_EDITS and entry.last_fingerprint == loaded.fingerprint:
            entry.last_fingerprint, entry.own_edits = on_disk, 0
            name = loaded.declared.name
            log.warning(
                f"[hooks] '{name}' rewrites its own source whenever it loads, and is not loaded again for "
                "that. Have it keep its data in a file that does not end in .py.",
                hook=name,
            )


def _has_failed(version: Extension) -> bool:
    return bool(version.error) and not version.disabled
