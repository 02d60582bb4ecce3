"""What the sandbox adds to a turn that runs one command, in a real gateway with a mock model.

    python -m benchmarks.sandbox [--quick]

Each turn is paired with the same one in a second gateway, which has `terminal.sandbox: false`. Checkpoints
are off in both, since benchmarks.checkpoints measures them. A row is for a command that
follows another in its conversation, unless it says otherwise. All files are synthetic.
"""

import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
from pathlib import Path

import uvloop
from aiohttp import web

from benchmarks.checkpoints import milliseconds, repository
from hermes_gateway.system.net import serve
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel, Step

QUICK = "--quick" in sys.argv
TURNS, IDLE_SECONDS = (3, 1) if QUICK else (11, 61)
#: A real model takes at least this long between commands, by when the gateway's path rule has expired.
PAUSE = 1


def tree(folder, files):
    """Empty files, ten to a folder."""
    for number in range(files // 10):
        (inner := folder / f"package{number // 10}/part{number}").mkdir(parents=True)
        for name in range(10):
            (inner / f"file{name}.js").touch()


def developer(user):
    """A `~` of 200,000 files. The first project has its dependencies installed."""
    for number in range(30):
        tree(project := user / f"code/project{number}", 2000)
        repository(project, 300)
        (project / ".env").write_text("TOKEN=secret\n")
    for name, files in {".cache": 60_000, "Documents": 25_000, ".config": 1000}.items():
        tree(user / name, files)
    for name, files in {"node_modules": 40_000, ".venv/lib/python3.12/site-packages": 5000}.items():
        tree(user / "code/project0" / name, files)
    for name in (".ssh/id_ed25519", ".aws/config", ".config/gh/hosts.yml", ".netrc", ".bash_history"):
        (user / name).parent.mkdir(exist_ok=True)
        (user / name).write_text("secret\n")


def run_what_is_said(request):
    if request.tool_results:
        return f"Exit code {json.loads(request.tool_results[-1])['exit_code']}"
    return Step(calls=[("terminal", {"command": request.user_text.rpartition("$ ")[2]})])


@contextlib.asynccontextmanager
async def started(folder, sandbox, grants=()):
    async with GatewayProcess(folder) as gateway, MockModel() as model:
        model.respond = run_what_is_said
        gateway.use(model)
        gateway.configure(
            terminal={"sandbox": sandbox},
            approvals={"mode": "smart" if sandbox else "off"},
            checkpoints={"enabled": False},
            command_allowlist=list(grants),
            web={"allowed_addresses": ["127.0.0.2"]},
        )
        await gateway.start()
        await gateway.say("/status")
        yield gateway


async def turn(gateway, command, chat):
    reply = await gateway.say(f"$ {command}", chat=chat)
    assert reply.endswith("Exit code 0"), reply


async def row(label, gateways, command="true", *, turns=TURNS, pause=PAUSE, chats=lambda _: [""]):
    """Print one row. `chats` names the chats that write at once in each round."""
    confined, plain = times = [], []
    for number in range(turns):
        await asyncio.sleep(pause)
        for gateway, taken in zip(gateways, times, strict=True):
            # A processor that has been asleep is slow at first.
            await gateway.status()
            at_once = asyncio.gather(*(turn(gateway, command, chat) for chat in chats(number)))
            taken.append(await milliseconds(at_once))
    added = [pick(confined) - pick(plain) for pick in (statistics.median, min)]
    print(f"| {label} | {statistics.median(plain):.1f} | {added[0]:.1f} | {added[1]:.1f} |", flush=True)


@contextlib.asynccontextmanager
async def pair(label, user, grants=()):
    """Start both gateways, and print the rows that every `~` gets."""
    other = Path(tempfile.mkdtemp(dir=user.parent))
    async with started(user, True, grants) as confined, started(other, False) as plain:
        await row(f"{label}: first after a start", (confined, plain), turns=1)
        await row(label, (confined, plain))
        yield confined, plain


async def main(folder):
    async def download(request):
        return web.Response(body=bytes(int(request.match_info["size"])))

    print("| Case | Unconfined turn ms | Added, median ms | Added, fastest ms |\n|---|--:|--:|--:|")
    async with (
        serve("127.0.0.2", 0, [web.get("/{size}", download)]) as port,
        pair("Empty workspace", folder / "empty", [f"host:127.0.0.2:{port}"]) as both,
    ):
        await row("First of a new conversation", both, chats=lambda number: [f"new{number}"])
        await row("20 chats at once, all of them", both, chats=lambda _: map(str, range(20)))
        for label, size in {"1 kB": 1000, "100 MB": 100_000_000}.items():
            await row(f"Download of {label}", both, f"curl -sfo /dev/null http://127.0.0.2:{port}/{size}")

    repository(folder / "repository/.hermes/workspace", 10_000)
    async with pair("Repository of 10,000 files", folder / "repository"):
        pass

    developer(user := folder / "developer")
    trust = [f"write:{user}/code/project{number}" for number in range(6)]
    async with pair("Large ~, 35 credentials", user) as both:
        await row("Large ~: first of a new conversation", both, chats=lambda number: [f"new{number}"])
        await row("Large ~: after a minute idle", both, turns=1, pause=IDLE_SECONDS)
    for label, grants in {"5 trusted projects": trust[1:], "a project with node_modules": trust[:1]}.items():
        async with pair(f"Large ~, {label}", user, grants):
            pass


if __name__ == "__main__":
    # A `~` below /tmp would need mounts that a real one does not.
    with tempfile.TemporaryDirectory(prefix="hermes-benchmark-", dir=Path.home()) as scratch:
        uvloop.run(main(Path(scratch)))
