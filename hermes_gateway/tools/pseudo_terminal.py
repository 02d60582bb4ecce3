"""A terminal for one background command. The gateway holds the outer end, and the command the inner one."""

import asyncio
import contextlib
import os
import re
import termios
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.program import CommandProcess, Finished, Program, python_argv

ROWS, COLUMNS = 50, 200
#: While a terminal collects whole lines, Linux silently drops what one has beyond this.
MAX_LINE_BYTES = 4095
#: How long a command that reads no input is given to make room for more.
SECONDS_TO_READ = 5.0
#: A terminal holds less than this, so these reads empty it.
_READ_BYTES, _LAST_READS = 1 << 16, 64
#: Runs in the command's place, also in the sandbox, and then becomes the command. `/dev/tty` works after it.
#: Python ignores two signals, and the command would inherit that.
_TAKE_TERMINAL = (
    "import os, sys, _signal as s; os.login_tty(int(sys.argv[1])); "
    "s.signal(s.SIGPIPE, s.SIG_DFL); s.signal(s.SIGXFSZ, s.SIG_DFL); "
    "s.signal(s.SIGINT, s.SIG_DFL); s.signal(s.SIGQUIT, s.SIG_DFL); os.execv(sys.argv[2], sys.argv[2:])"
)
_ENDED = "The command has ended, or has closed its terminal."


class PseudoTerminal:
    """It is a `CommandProcess` once it has been started, and holds nothing before that."""

    def __init__(self) -> None:
        self._outer: int | None = None
        #: Whoever types holds this, so that calls which the model sends together arrive in its order.
        self.keyboard = asyncio.Lock()
        #: What has been typed since the last Enter or Ctrl-C.
        self.open_line = ""

    async def start(
        self, program: Program, start: Callable[[Program], Awaitable[CommandProcess]]
    ) -> CommandProcess:
        """Have `start` run the program on this terminal. Raises `OSError`."""
        outer, inner = os.openpty()
        try:
            termios.tcsetwinsize(inner, (ROWS, COLUMNS))
            self._process = process = await start(
                replace(
                    program,
                    argv=python_argv("-c", _TAKE_TERMINAL, str(inner), *program.argv),
                    # The output is read as lines, so programs are told not to draw on a screen.
                    env={**program.env, "TERM": "dumb"},
                    pass_fds=(inner,),
                )
            )
        except BaseException:
            os.close(outer)
            raise
        finally:
            os.close(inner)
        self._outer, self.pid, self.stdout = outer, process.pid, process.stdout
        os.set_blocking(outer, False)
        asyncio.get_running_loop().add_reader(outer, self._read, outer)
        return self

    @property
    def notes(self) -> list[str]:
        return self._process.notes

    async def wait(self, timeout: float | None) -> Finished:
        try:
            return await self._process.wait(timeout)
        finally:
            if (outer := self._outer) is not None:
                for _ in range(_LAST_READS):
                    if not self._read(outer):
                        break
                self._outer = None
                asyncio.get_running_loop().remove_reader(outer)
                os.close(outer)

    def line_with(self, keys: str) -> str:
        """Return the keys after those that were typed earlier on the same line, without the last Enter."""
        return (self.open_line + keys).replace("\r", "\n").removesuffix("\n")

    async def type(self, text: str) -> int:
        """Send the text as keys, and return its size in bytes. Raises `ToolError` unless all is taken."""
        lines = re.split("[\r\n\x03\x04]", self.open_line + text)
        if self._collects_lines() and max(len(line.encode()) for line in lines) > MAX_LINE_BYTES:
            raise ToolError(
                f"A terminal takes lines of at most {MAX_LINE_BYTES} bytes, so nothing was sent. "
                "Put long input in a file."
            )
        self.open_line = lines[-1][-2 * MAX_LINE_BYTES :]
        await self._write(data := text.encode())
        return len(data)

    async def end_input(self) -> None:
        """Press Ctrl-D. After part of a line, the first press only hands that part over."""
        await self.type("\x04\x04" if self.open_line and self._collects_lines() else "\x04")

    def _descriptor(self) -> int:
        if self._outer is None:
            raise ToolError(_ENDED)
        return self._outer

    def _collects_lines(self) -> bool:
        with contextlib.suppress(termios.error):
            return bool(termios.tcgetattr(self._descriptor())[3] & termios.ICANON)
        raise ToolError(_ENDED)

    async def _write(self, data: bytes) -> None:
        clock = asyncio.get_running_loop().time
        sent, deadline = 0, clock() + SECONDS_TO_READ
        while sent < len(data):
            try:
                # In small pieces, with the echo read in between, since a terminal drops what it cannot echo.
                sent += os.write(self._descriptor(), data[sent : sent + 1024])
                await asyncio.sleep(0)
            except BlockingIOError:
                if clock() > deadline:
                    raise ToolError(
                        f"The command is not reading its input. It took {sent} of {len(data)} bytes."
                    ) from None
                await asyncio.sleep(0.005)
            except OSError:
                raise ToolError(_ENDED) from None

    def _read(self, outer: int) -> bool:
        """Add what is there to the output, and return whether there was any."""
        try:
            chunk = os.read(outer, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""  # Linux reports an error once every inner end is closed.
        if not chunk:
            asyncio.get_running_loop().remove_reader(outer)
        self.stdout.add(chunk)
        return bool(chunk)
