"""Turn any change to extensions or settings into one signal to load them again.

Only a sweep of the `FileIndex` decides whether something has changed, and one is made every two seconds.
The system's notices (inotify) just bring the next sweep forward, since they fail in many silent ways.
The home folder itself is not watched, because every commit to gateway.db would wake the watcher.
"""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable

import structlog

from hermes_gateway.extensions.reloading.file_index import FileIndex, Roots, status_of

log = structlog.get_logger("hermes.reload")

SWEEP_SECONDS = 2.0
#: Sweeps of a very large home come less often, down to this, so that they take only this share of a core.
LONGEST_SWEEP_SECONDS = 4.0
SWEEP_SHARE = 0.002
#: How often the roots are looked at. No notice comes when one is created, or a link to it is swapped.
TICK_SECONDS = 0.2
RETRY_SECONDS = 30


class FileWatcher:
    """A thread that calls `on_change` after any change under `roots`. It calls both on that thread."""

    def __init__(self, roots: Callable[[], Roots], on_change: Callable[[], object]) -> None:
        self._roots = roots
        self._on_change = on_change
        self._index = FileIndex()
        self._root_statuses: dict[str, object] = {}
        self._next_sweep = 0.0
        #: How many times in a row the system has refused to send notices.
        self._refusals = 0
        self._has_warned_of_silence = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        # The interpreter must not end while the thread is inside the watching library.
        if self._thread.is_alive():
            self._thread.join(0.5)

    def _run(self) -> None:
        self._index.sweep(self._roots())
        # Something may have changed since the gateway read its files.
        self._on_change()
        while not self._stop.is_set():
            try:
                self._follow_notices()
            except (OSError, RuntimeError, ValueError) as error:
                self._do_without_notices(error)

    def _follow_notices(self) -> None:
        """Sweep after each notice. Returns when other paths need watching, since a watch keeps its files."""
        # The library is slow to import, so this thread loads it after the gateway has started.
        import watchfiles

        watched = self._index.paths_to_watch()
        batches = watchfiles.watch(
            *(path for path in watched if os.access(path, os.R_OK)),
            # With a filter, a stream of notices that it drops would keep the library from ever yielding.
            watch_filter=None,
            recursive=False,
            debounce=500,
            step=50,
            rust_timeout=int(TICK_SECONDS * 1000),
            yield_on_timeout=True,
            stop_event=self._stop,
            force_polling=False,
            # If true, it hides every error, the limit on watches too.
            ignore_permission_denied=False,
        )
        silent: list[str] = []
        for count, batch in enumerate(batches):
            if self._refusals > 1:
                log.info("Edits apply at once again")
            self._refusals = 0
            if silent and not batch:
                self._warn_of_silence(max(silent))
            named = {path for _, path in batch if self._may_matter(path)}
            # The first sweep is for whatever changed before the watch was open.
            changed = self._sweep(named) if named or not count or self._is_sweep_due() else set()
            # A folder that is made again may get the same inode, so its deletion counts by itself.
            if any(kind == watchfiles.Change.deleted and path in watched for kind, path in batch):
                return
            may_be_outdated = bool(changed or silent)
            covered = [path for path in changed if path in watched or os.path.dirname(path) in watched]
            # Their notice may still be on its way, so the watch stays open for one more batch.
            silent = covered if count and not batch else []
            if may_be_outdated and not silent and self._index.paths_to_watch() != watched:
                return

    def _do_without_notices(self, error: Exception) -> None:
        """Sweep until it is time to ask again. A single refusal may be for a path that has just gone."""
        self._refusals += 1
        if self._refusals == 2:
            log.warning(f"Edits take a few seconds to apply. {_cause_and_cure(error)}")
        self._sweep()
        retry_at = time.monotonic() + (RETRY_SECONDS if self._refusals > 1 else TICK_SECONDS)
        while time.monotonic() < retry_at and not self._stop.wait(TICK_SECONDS):
            if self._is_sweep_due():
                self._sweep()

    def _may_matter(self, path: str) -> bool:
        # Hooks write their own logs and data beside their code.
        is_source = path.lower().endswith((".py", ".yaml", ".yml", ".md"))
        return is_source or path in self._index or os.path.isdir(path)

    def _is_sweep_due(self) -> bool:
        return time.monotonic() >= self._next_sweep or _statuses(self._root_statuses) != self._root_statuses

    def _sweep(self, suspects: Collection[str] = ()) -> set[str]:
        roots, began = self._roots(), time.thread_time()
        self._root_statuses = _statuses(roots)
        if changed := self._index.sweep(roots, suspects):
            self._on_change()
        if not suspects:
            pause = max(SWEEP_SECONDS, (time.thread_time() - began) / SWEEP_SHARE)
            self._next_sweep = time.monotonic() + min(pause, LONGEST_SWEEP_SECONDS)
        return changed

    def _warn_of_silence(self, path: str) -> None:
        if not self._has_warned_of_silence:
            self._has_warned_of_silence = True
            log.warning(
                f"The system gave no notice of the change to {path}, as on a network share, or after a mount "
                "or a swapped link. Such edits take a few seconds to apply. To have them at once, "
                "edit the files on a local disk, or run `hermes gateway reload`."
            )


def _statuses(paths: Iterable[str]) -> dict[str, object]:
    return {path: status_of(path) for path in paths}


def _cause_and_cure(error: Exception) -> str:
    # The library passes on only the text of the system's error.
    if "watch limit" in str(error):
        return (
            "This user's inotify watches are used up. Run `sudo sysctl fs.inotify.max_user_watches=524288`."
        )
    if "os error 24" in str(error):
        return (
            "This user's inotify instances, or this process's open files, are used up. "
            "Run `sudo sysctl fs.inotify.max_user_instances=1024`, or raise `ulimit -n`."
        )
    return f"The system gives no notice of changes ({error}). `hermes gateway reload` applies one at once."
