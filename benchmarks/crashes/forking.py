"""Starting the gateway again and again for the price of a fork: its imports are done only once.

Run as a program, this is the parent. For each line on its input it forks a `hermes gateway run`,
prints the pid, and prints the exit status once there is one.
"""

import asyncio
import contextlib
import gc
import importlib
import os
import select
import signal
import sys
from pathlib import Path

from hermes_gateway.testing.gateway import GatewayProcess

PRELOADED = (
    *("cli.main", "cli.gateway.group", "cli.gateway.run", "cli.common.startup", "app.lifecycle"),
    *("platforms.telegram.adapter", "platforms.discord.adapter", "models.clients.chat_completions"),
    *(
        "plugins.loader",
        "tools.shell.launch",
        "markdown.parser",
        "tools.mcp.connection",
        "cron.scheduler",
    ),
    *("memory.service", "memory.providers.sqlite", "cron.runs", "extensions.durable.feeds"),
)


class ForkedGateway(GatewayProcess):
    """`process` is the parent, and `pid` the gateway."""

    pid = 0

    async def open(self, mutant: str) -> None:
        with (self.folder / "output.txt").open("ab") as output:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, mutant),
                env=self.environment | {"PYTHONPATH": str(Path(__file__).parents[2])},
                cwd=self.folder,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=output,
                start_new_session=True,
            )

    async def fork(self) -> None:
        assert self.process and self.process.stdin
        self.process.stdin.write(b"\n")
        self.pid = await self._number()

    async def end(self, number: signal.Signals) -> int:
        """Only the gateway itself gets the signal, as from the kernel when memory runs out."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)
        return await self._number()

    async def _number(self) -> int:
        assert self.process and self.process.stdout
        line = await self.process.stdout.readline()
        assert line, self.output
        return int(line)


def _fork_on_request(mutant: str) -> None:
    for name in PRELOADED:
        importlib.import_module(f"hermes_gateway.{name}")
    from hermes_gateway.cli.main import main

    if mutant:
        from benchmarks.crashes.mutants import MUTANTS

        MUTANTS[mutant]()
    gc.freeze()
    while os.read(0, 1):
        if not (pid := os.fork()):
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(2, 1)
            sys.argv[1:] = "gateway", "run"
            return main()
        os.write(1, b"%d\n" % pid)
        with open(os.pidfd_open(pid), "rb") as ended:
            if ended not in select.select([0, ended], [], [])[0]:
                os.killpg(0, signal.SIGKILL)  # The harness has gone.
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    return None


if __name__ == "__main__":
    _fork_on_request(sys.argv[1])
