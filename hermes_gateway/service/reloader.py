"""Reloading settings and extensions, whether a file changed, SIGHUP came or someone asked."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.loader import apply_environment
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.extensions.reloading.file_index import Roots
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.loaded_paths import loaded_paths
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.reload")


class Reloader:
    """Runs one reload at a time. Settings that do not load leave the last good ones in force."""

    def __init__(
        self,
        settings: LiveSettings,
        extensions: ExtensionManager,
        recorder: EventRecorder,
        faults: Faults,
        check: Callable[[Settings], object],
        refresh: Callable[[], Awaitable[object]],
        on_new_settings: Callable[[], object],
    ) -> None:
        """Each callback is one step of a reload.

        `check` raises `ConfigError` for new settings that cannot work. `on_new_settings` is called as soon
        as changed settings are in force. `refresh` is awaited in every reload, before the extensions.
        """
        self._settings = settings
        self._extensions = extensions
        self._recorder = recorder
        self._faults = faults
        self._check = check
        self._refresh = refresh
        self._at_start = _read_only_at_start(settings.now)
        self._lock = asyncio.Lock()
        self._wanted = asyncio.Event()
        self._on_new_settings = on_new_settings

    def watched(self) -> Roots:
        """Return the files and folders in which a change should start a reload."""
        return loaded_paths(self._settings.now, self._extensions.watched)

    def request(self) -> None:
        """Have `serve_requests` reload soon. Requests that come together share one reload."""
        self._wanted.set()

    async def serve_requests(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            try:
                await self.reload()
            except ConfigError:
                continue  # It has been logged, and `status` shows it.
            except Exception:
                log.exception("A reload failed; what was running still is")

    async def reload(self, *, retry_failed: bool = False) -> dict[str, list[str]]:
        """Reload, and return the names of extensions under `loaded`, `removed` and `failed`.

        Extensions are reloaded even when the settings are bad. `ConfigError` is then raised afterwards.
        """
        async with self._lock:
            self._require_home()
            problem = await self._reload_settings()
            await self._refresh()
            if retry_failed:
                self._extensions.forget_failures()
            changes = await self._extensions.sync(await asyncio.to_thread(self._extensions.scan))
            if changes:
                await self._recorder.announce(changes)
            # Earlier failures count too, since the watcher has usually reloaded before a person asks.
            failed = self._extensions.failed()
        if problem:
            raise problem
        loaded, removed = (changes.loaded, changes.removed) if changes else ([], [])
        return {"loaded": loaded, "removed": removed, "failed": failed}

    def _require_home(self) -> None:
        """Refuse to reload while the home folder is away, or it would pass for one with no guards."""
        if not (root := self._settings.now.home.root).is_dir():
            error = ConfigError(f"{root} is gone. Put it back, or stop the gateway.")
            self._report(error)
            raise error

    def _report(self, error: ConfigError) -> None:
        text = f"The last good settings stay in force: {error}"
        if (known := self._faults.current.get("config")) is None or known.text != text:
            log.error(text)
        self._faults.report("config", text)

    async def _reload_settings(self) -> ConfigError | None:
        old = self._settings.now
        try:
            new = await asyncio.to_thread(_load_once_saved, old.home)
            changed = (new.raw, new.environment) != (old.raw, old.environment)
            if changed:
                self._check(new)
        except ConfigError as error:
            self._report(error)
            return error
        self._faults.clear("config")
        if changed:
            self._apply(old, new)
        return None

    def _apply(self, old: Settings, new: Settings) -> None:
        self._settings.replace(new)
        apply_environment(new)
        self._on_new_settings()
        log.info("Reloaded the settings")
        for warning in set(new.warnings) - set(old.warnings):
            log.warning(warning)
        now = _read_only_at_start(new)
        if stale := sorted(key for key in now | self._at_start if now.get(key) != self._at_start.get(key)):
            text = f"Changes to {', '.join(stale)} need a restart: run `hermes gateway restart`."
            self._faults.report("restart", text)
            log.warning(text)
        else:
            self._faults.clear("restart")


def _load_once_saved(home: Home) -> Settings:
    """Load the settings. A file that an editor has just emptied while saving is given a moment to fill."""
    for _ in range(10):
        texts = [read_text(path, missing_ok=True) for path in (home.config, home.env)]
        unsure = [path for path, text in zip((home.config, home.env), texts, strict=True) if not text]
        if not any(path.exists() and abs(time.time() - path.stat().st_mtime) < 1 for path in unsure):
            break
        time.sleep(0.03)
    return load_settings(home, config_text=texts[0], env_text=texts[1])


def _read_only_at_start(settings: Settings) -> dict[str, Any]:
    """Return the settings whose changes take effect only at a restart."""
    connections = {f"platforms.{name}": (each.token, each.extra) for name, each in settings.platforms.items()}
    return connections | {
        "gateway.max_concurrent_turns": settings.gateway.max_concurrent_turns,
        "metrics": settings.metrics,
    }
