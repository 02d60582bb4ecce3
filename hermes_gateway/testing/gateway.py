"""A real `hermes gateway run` in a throw-away home."""

import asyncio
import contextlib
import os
import signal
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import yaml

from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.testing.platform import MockPlatform
from hermes_gateway.testing.waiting import until


class Service(Protocol):
    """A mock that knows how to point a gateway at itself."""

    def env(self) -> dict[str, str]: ...

    def config(self) -> dict[str, Any]: ...


@dataclass
class Finished:
    """The exit status and the output of a `hermes` command."""

    code: int
    out: str
    err: str


def _merge(into: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, Mapping) and isinstance(into.setdefault(key, {}), dict):
            _merge(into[key], value)
        else:
            into[key] = value


class GatewayProcess:
    """A gateway in a process of its own, with a home in `folder`.

    Use it as `async with`, so that the process is killed when the test ends.
    """

    def __init__(self, folder: Path) -> None:
        #: The process's HOME and working directory.
        self.folder = folder
        self.home = folder / ".hermes"
        self.workspace = self.home / "workspace"
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.environment = {
            "HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "LANG": "C.UTF-8",
        }
        self.process: asyncio.subprocess.Process | None = None
        self._config: dict[str, Any] = {}
        self._env: dict[str, str] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    def use(self, *services: Service) -> None:
        """Point the gateway at these mocks, by writing their settings to .env and config.yaml.

        With a platform, progress messages are put off unless `internal_limits.progress_after_seconds` is
        configured. On a busy machine any turn can be long, and its progress would be read as its reply.
        """
        for service in services:
            if isinstance(service, MockPlatform):
                self._config.setdefault("internal_limits", {}).setdefault("progress_after_seconds", 3600)
            self.set_env(**service.env())
            self.configure(**service.config())

    def configure(self, **sections: Any) -> None:
        """Merge these sections into config.yaml."""
        _merge(self._config, sections)
        self.write("config.yaml", yaml.safe_dump(self._config))

    def set_env(self, **values: str) -> None:
        """Merge these variables into .env."""
        self._env.update(values)
        self.write(".env", "".join(f"{key}='{value}'\n" for key, value in self._env.items())).chmod(0o600)

    def write(self, name: str, text: str) -> Path:
        """Write a file in the home folder, without the indentation that all its lines share."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file is replaced in one step, or a running gateway could read it half-written.
        target, draft = path.resolve(), self.folder / ".draft"
        draft.write_text(textwrap.dedent(text))
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
        return path

    def add_hook(self, name: str, events: Sequence[str], source: str, **options: Any) -> Path:
        """Write a hook folder, and return its path. `options` are further keys of HOOK.yaml."""
        self.write(f"hooks/{name}/handler.py", source)
        manifest = yaml.safe_dump({"name": name, "events": list(events), **options})
        return self.write(f"hooks/{name}/HOOK.yaml", manifest).parent

    async def spawn(self, *arguments: str) -> asyncio.subprocess.Process:
        """Start `hermes gateway run`, or `hermes` with these arguments, and do not wait for it."""
        with (self.folder / "output.txt").open("ab") as output:
            self.process = await self._hermes(arguments or ("gateway", "run"), output, output)
        return self.process

    async def start(self, *arguments: str) -> None:
        """Start the gateway, and wait until it is ready for messages."""
        process = await self.spawn(*arguments)

        async def ready() -> bool:
            assert process.returncode is None, f"the gateway exited with {process.returncode}:\n{self.output}"
            with contextlib.suppress(control_client.NotRunning):
                return bool((await self.status())["ready"])
            return False

        await until(ready, "the gateway to be ready")

    async def stop(self) -> int:
        """Send SIGTERM, wait for the gateway to end, and return its exit status."""
        assert self.process is not None
        self.process.terminate()
        return await self.process.wait()

    async def kill(self) -> None:
        """Send SIGKILL to the gateway's process group, and wait for the gateway to end."""
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            await self.process.wait()

    async def call(self, method: str, **params: Any) -> Any:
        """Call a method of the control socket."""
        return await asyncio.to_thread(control_client.call, Home(self.home), method, **params)

    async def status(self) -> dict[str, Any]:
        status: dict[str, Any] = await self.call("status")
        return status

    async def reload(self) -> None:
        """Apply what is on disk, and wait for that. An extension is waited for 2 s at most."""
        await self.call("reload")

    async def say(self, text: str, *, user: str = "owner", chat: str = "") -> str:
        """Write through the fake platform, and return the replies until the turn ends or asks something."""

        def converse() -> str:
            replies = control_client.stream(Home(self.home), "fake.say", text=text, user=user, chat=chat)
            return "\n".join(replies)

        return await asyncio.to_thread(converse)

    async def cli(self, *arguments: str, stdin: str = "") -> Finished:
        """Run another `hermes` command on the same home."""
        pipe = asyncio.subprocess.PIPE
        process = await self._hermes(arguments, pipe, pipe, pipe)
        out, err = await process.communicate(stdin.encode())
        return Finished(await process.wait(), out.decode(), err.decode())

    @property
    def output(self) -> str:
        """Standard output and error of every run so far."""
        return _text_of(self.folder / "output.txt")

    @property
    def log(self) -> str:
        return _text_of(Home(self.home).log)

    async def logged(self, text: str, times: int = 1) -> None:
        """Wait until `text` is in the log at least `times` times."""
        await until(lambda: self.log.count(text) >= times, f"{text!r} in the log")

    async def lines(self, name: str, count: int = 1) -> list[str]:
        """Wait until a file in the working directory has at least `count` lines, and return them."""
        path = self.folder / name
        await until(lambda: _text_of(path).count("\n") >= count, f"{count} lines in {name}")
        return _text_of(path).splitlines()

    async def _hermes(
        self, arguments: Sequence[str], stdout: Any, stderr: Any, stdin: int = asyncio.subprocess.DEVNULL
    ) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "hermes_gateway", *arguments),
            env=self.environment,
            cwd=self.folder,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )


def _text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return ""
