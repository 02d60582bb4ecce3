"""The `workbench` fixture, which pytest finds by itself once this package is installed.

Every pytest run in that environment imports this file, so the gateway is imported only on use.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Coroutine, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from hermes_gateway.workbench.rehearsal import Firing, Rehearsal

# pytest must be told before any test imports these modules, also in a plugin's own test suite.
pytest.register_assert_rewrite(
    "hermes_gateway.testing.conformance", "hermes_gateway.testing.conformance_chat"
)

T = TypeVar("T")

_PLATFORMS = {"telegram": {"enabled": True, "allow_from": ["1001"], "home_channel": "1001"}}


class Workbench:
    """Runs extensions in a real gateway with stand-ins for platforms, in the test's own process."""

    def __init__(self, home: Path, cleanup: contextlib.ExitStack) -> None:
        #: A throw-away home folder. `HERMES_HOME` names it.
        self.home = home
        self._cleanup = cleanup
        self._gateway: Rehearsal | None = None
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, name="workbench", daemon=True)
        thread.start()
        cleanup.callback(self._loop.close)
        cleanup.callback(thread.join)
        cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    def load(self, *folders: str | Path, config: Mapping[str, Any] | None = None) -> None:
        """Load hook and plugin folders, and the shell hooks of `config`, which stands for config.yaml.

        It fails the test with whatever `hermes hooks check` would report.
        """
        __tracebackhide__ = True
        import yaml

        from hermes_gateway.workbench.check import findings

        assert self._gateway is None, "load takes all the folders in one call"
        plugins = []
        for folder in (Path(each).resolve(strict=True) for each in folders):
            is_hook = any(
                path.name.lower() in ("hook.yaml", "hook.yml", "handler.py") for path in folder.iterdir()
            )
            link = self.home / ("hooks" if is_hook else "plugins") / folder.name
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(folder)
            if not is_hook:
                plugins.append(folder.name)
        sections = {"platforms": _PLATFORMS, **(config or {})}
        sections["plugins"] = {"enabled": plugins, **sections.get("plugins", {})}
        (self.home / "config.yaml").write_text(yaml.safe_dump(sections))
        running = contextlib.AsyncExitStack()
        self._cleanup.callback(lambda: self._run(running.aclose()))
        self._gateway = self._run(self._start(running))
        if problems := [each.text for each in findings(self._gateway) if each.level == "problem"]:
            pytest.fail("\n".join(problems))

    def fire(self, event: str, /, *, raises: bool = True, wait: float = 0.0, **keys: Any) -> Firing:
        """Fire a realistic event with these keys replaced, and wait for its handlers and their sends.

        A handler's exception is raised here, unless `raises` is false.
        """
        __tracebackhide__ = True
        gateway = self._gateway
        assert gateway is not None, "call load first"
        firing = self._run(gateway.fire(*gateway.sample(event, keys), linger=wait))
        if raises and gateway.errors:
            raise gateway.errors[0]
        return firing

    async def _start(self, running: contextlib.AsyncExitStack) -> Rehearsal:
        from hermes_gateway.config.live import LiveSettings
        from hermes_gateway.config.paths import Home
        from hermes_gateway.extensions.loaders.folders import BUILTIN
        from hermes_gateway.platforms.registry import load_settings
        from hermes_gateway.workbench.rehearsal import Rehearsal, scratch_folder

        running.enter_context(scratch_folder())
        settings = LiveSettings(load_settings(Home.current()))
        gateway = Rehearsal(settings, lambda extension: extension.path != BUILTIN)
        await running.enter_async_context(gateway.running())
        return gateway

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


@pytest.fixture
def workbench(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Workbench]:
    """Load hooks and plugins with `load`, then `fire` events at them."""
    home = tmp_path / "hermes-home"
    home.mkdir()
    monkeypatch.setenv("HERMES_HOME", os.fspath(home))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with contextlib.ExitStack() as cleanup:
        yield Workbench(home, cleanup)
