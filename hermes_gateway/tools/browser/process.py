"""Starting and ending the worker, which takes Playwright's driver and Chromium with it."""

import asyncio
import contextlib
import contextvars
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import structlog

from hermes_gateway.system.tasks import start_task
from hermes_gateway.system.uncancellable import end_of
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.browser.channel import MAX_MESSAGE_BYTES, Channel, Handler
from hermes_gateway.tools.browser.installation import INSTALL_CHROMIUM, find_browser
from hermes_gateway.tools.program import Process, Program

log = structlog.get_logger("hermes.tools")

START_SECONDS = 60
_FOLDER_PREFIX = "hermes-browser-"
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "PYTHONPATH", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR")


class BrowserProcess:
    """One run of the browser. A task of its own holds it, so it outlasts the call that started it."""

    channel: Channel

    def __init__(self, context: ToolContext, handler: Handler) -> None:
        self._executable = find_browser(context.settings)
        self._handler = handler
        self._failure = "it was stopped"
        self._is_ready = False
        self._tried = asyncio.Event()
        environment = context.settings.environment
        self._environment = {name: environment[name] for name in _INHERITED if name in environment}
        if context.settings.timezone:
            self._environment["TZ"] = context.settings.timezone
        self._executor = context.executor
        self._task = start_task(self._run(), context=contextvars.Context())

    @property
    def has_ended(self) -> bool:
        return self._tried.is_set() and not (self._is_ready and self.channel.is_open)

    async def wait_until_ready(self) -> None:
        await self._tried.wait()
        if not self._is_ready:
            raise ToolError(
                f"The browser {self._executable} did not start: {self._failure}. Set browser.executable_path "
                f"in config.yaml to a Chromium that works, or run `{INSTALL_CHROMIUM}`."
            )

    async def close(self) -> None:
        """Kill it. Nothing is lost, since windows keep nothing on disk."""
        if not self._task.cancelling():
            self._task.cancel()
        await end_of(self._task)
        self._tried.set()

    async def _run(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with asyncio.timeout(START_SECONDS):
                    serving = await self._start(stack)
                self._is_ready = True
                self._tried.set()
                await asyncio.wait([serving])
                log.warning("The browser ended by itself. The next call starts it again.")
        except TimeoutError:
            self._failure = f"it gave no answer within {START_SECONDS} s"
        except (OSError, ToolError) as error:
            self._failure = str(error).rstrip(".")
        finally:
            self._tried.set()

    async def _start(self, stack: contextlib.AsyncExitStack) -> asyncio.Task[None]:
        """Start the worker and its browser, and return the task that reads the worker's messages."""
        await asyncio.to_thread(_remove_folders_of_dead_gateways)
        # The home folder will not do: the paths of sockets, Chromium's own among them, must be short.
        folder = tempfile.mkdtemp(prefix=f"{_FOLDER_PREFIX}{os.getpid()}-")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener:
            listener.setblocking(False)
            running = start_task(self._start_worker(folder).wait(None))
            stack.push_async_callback(_cancel, running)
            accepting = start_task(asyncio.get_running_loop().sock_accept(listener))
            try:
                await asyncio.wait([accepting, running], return_when=asyncio.FIRST_COMPLETED)
            finally:
                await _cancel(accepting)
        if accepting.cancelled():
            raise ToolError(running.result().stdout.strip().rpartition("\n")[2] or "its worker was killed")
        streams = await asyncio.open_unix_connection(sock=accepting.result()[0], limit=MAX_MESSAGE_BYTES)
        self.channel = Channel(*streams, self._handler)
        serving = start_task(self.channel.serve())
        stack.push_async_callback(_cancel, serving)
        if why := await self.channel.call("launch", executable=self._executable):
            log.warning(f"Chromium runs without its own sandbox, since {why}.")
        return serving

    def _start_worker(self, folder: str) -> Process:
        argv = (sys.executable, "-P", "-m", f"{__package__}.worker", f"{folder}/socket")
        own = dict.fromkeys(("TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), folder)
        program = Program(argv, env=self._environment | own, cwd=folder, merge_stderr=True, max_bytes=4000)
        return self._executor.start(program)


async def _cancel(task: asyncio.Task[object]) -> None:
    task.cancel()
    await end_of(task)


def _remove_folders_of_dead_gateways() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
        with contextlib.suppress(OSError, ValueError, OverflowError):
            try:
                os.kill(int(folder.name.removeprefix(_FOLDER_PREFIX).partition("-")[0]), 0)
            except ProcessLookupError:
                if folder.lstat().st_uid == os.geteuid():
                    shutil.rmtree(folder)
