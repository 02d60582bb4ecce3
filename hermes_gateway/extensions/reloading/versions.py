"""Load one version of an extension, and unload and free it when its time is over."""

import asyncio
import contextvars
import gc
from collections.abc import Awaitable
from typing import TypeVar

import structlog

from hermes_gateway.extensions.load_crashes import LoadCrashCounter
from hermes_gateway.extensions.loaders import load_errors
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT, Candidate, Extension, ExtensionLoadError
from hermes_gateway.hooks.slot import ExtensionSlot
from hermes_gateway.system.tasks import TaskSet

log = structlog.get_logger("hermes.hooks")
T = TypeVar("T")

UNLOAD_TIMEOUT = 2.0
#: The time that the threads of a released version get to end, before its memory is collected.
GRACE_SECONDS = 0.1


class VersionLoader:
    """Runs extensions' imports and clean-up within time limits, and logs their failures."""

    def __init__(self, crashes: LoadCrashCounter, tasks: TaskSet) -> None:
        self._crashes = crashes
        self._tasks = tasks
        self._is_collection_due = False
        self._collecting: asyncio.Task[None] | None = None

    async def load(self, candidate: Candidate) -> Extension:
        """Return the loaded version, or else the declared one with its `error` or `disabled` set."""
        declared, version = candidate.declared, ascii((candidate.declared.key, candidate.fingerprint))
        if declared.disabled:
            declared.subscriptions = []
            log.info(f"[hooks] '{declared.name}' is off: {declared.disabled}", hook=declared.name)
            return declared
        try:
            if declared.error:
                raise ExtensionLoadError(declared.error)
            if self._crashes.is_set_aside(version):
                raise ExtensionLoadError(
                    "it was set aside because the gateway kept dying while it loaded. Edit it to retry."
                )
            with self._crashes.loading(version):
                loaded = await _within(DEFAULT_TIMEOUT, candidate.load(), "loading")
        except Exception as error:
            declared.error = load_errors.report(declared, error)
            self.collect_garbage()
            return declared
        patterns = [each.pattern for each in loaded.subscriptions]
        noun = loaded.kind if loaded.kind in ("plugin", "webhook") else "hook"
        log.info(f"[hooks] Loaded {noun} '{loaded.name}' for events: {patterns}", hook=loaded.name)
        for problem in loaded.problems:
            log.warning(f"[hooks] {problem}", hook=loaded.name)
        return loaded

    async def unload(self, version: Extension, timeout: float = UNLOAD_TIMEOUT) -> None:
        """Run the version's own clean-up, then end its threads and processes whatever came of that."""
        try:
            if version.unload:
                await _within(timeout, version.unload(), "unload()")
        except Exception as error:
            log.error(f"[hooks] Error unloading '{version.name}': {error}", hook=version.name, exc_info=error)
        finally:
            if version.release:
                version.release()

    def retire(self, slot: ExtensionSlot, version: Extension) -> None:
        """Unload a replaced version in the background, once its running calls have ended."""

        async def unload_when_idle() -> None:
            await slot.wait_for_calls(version, 10 * DEFAULT_TIMEOUT)
            await self.unload(version)
            if version.release:
                self.collect_garbage()

        self._tasks.start(unload_when_idle(), context=contextvars.Context())

    def collect_garbage(self) -> None:
        """Free the released versions soon.

        A module and its functions refer to each other, and Python seldom searches old objects for such
        cycles. Left to it, dozens of versions would pile up, with their data, files and connections.
        """
        self._is_collection_due = True
        if self._collecting is None or self._collecting.done():
            self._collecting = self._tasks.start(self._collect(), context=contextvars.Context())

    async def _collect(self) -> None:
        while self._is_collection_due:
            self._is_collection_due = False
            await asyncio.sleep(GRACE_SECONDS)
            # It runs the extensions' finalizers, which may block.
            await asyncio.to_thread(gc.collect)


async def _within(timeout: float, work: Awaitable[T], what: str) -> T:
    try:
        async with asyncio.timeout(timeout) as deadline:
            return await work
    except TimeoutError:
        if deadline.expired():
            raise ExtensionLoadError(
                f"{what} took over {timeout:g} s. Move slow work into a handler or a thread."
            ) from None
        raise
