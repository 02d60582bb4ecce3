"""Time of each `hermes` command, in an empty home and in a large one: `python benchmarks/commands.py`.

A command is timed whole, Python's start included. The large home has 40 hooks, 20 plugins, 200 jobs, a
full log, and 400,000 messages in 4,000 conversations, a tenth of them in Vietnamese or Chinese. The text
is synthetic. It exits with 1 if a command fails, or if one that must be light takes 4 times the yardstick.

Left out are those that need systemd or the network, and those that run until they are stopped.
"""

import asyncio
import contextlib
import json
import random
import shlex
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.models.base import Message
from hermes_gateway.store import sessions
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.testing.gateway import GatewayProcess

HOOKS, PLUGINS, JOBS, SESSIONS, MESSAGES_EACH = 40, 20, 200, 4000, 100
YARDSTICK = 'python -c "import click"'
LIGHT, LIGHT_LIMIT = ("--help", "gateway status"), 4
#: Each with its exit status. Later ones may need what earlier ones made.
STOPPED = {
    "--help": 0,
    "gateway status": 3,
    "completion bash": 0,
    "config show": 0,
    "config get logging.level": 0,
    "config set logging.level info": 0,
    "chat -Q hello": 0,
    "doctor --offline": 0,
    "migrate --dry-run": 0,
    "mcp list": 0,
    "hooks new mine": 0,
    "hooks events": 0,
    "hooks list": 0,
    "hooks check": 0,
    "hooks test agent:end --wait 0": 0,
    "plugins new extra": 0,
    "plugins list": 0,
    "plugins disable extra": 0,
    "plugins enable extra": 0,
    "cron create 'every 9h' Report --name mine": 0,
    "cron list": 0,
    "cron pause mine": 0,
    "cron history mine": 0,
    "approvals allow ls": 0,
    "approvals list": 0,
    "pairing list": 0,
    "outbox list": 0,
    "sessions list": 0,
    "sessions show old-0000": 0,
    "sessions search marmot": 0,
    "sessions search nowhere-to-be-found": 1,
    "sessions export": 0,
    "backup": 0,
}
RUNNING = {
    "fake say hello": 0,
    "gateway status": 0,
    "gateway reload": 0,
    "send --to fake:owner hello": 0,
    "hooks list": 0,
    "hooks stats": 0,
    "hooks failed": 0,
    "hooks replay mine --wait 0": 0,
    "plugins info extra": 0,
    "plugins remove extra": 0,
    "cron status": 0,
    "trace": 0,
    "usage": 0,
    "logs": 0,
    "logs --level error": 0,
    "sessions delete -y old-0000": 0,
    "setup --provider ollama --model small --no-check": 0,
    "gateway stop": 0,
}


def add_conversations(home: Home, count: int) -> None:
    chance = random.Random(count)
    scripts = [string.ascii_lowercase] * 18 + ["aăâbcdđeêghiơưạếộmnt", "的一是不了人我在有他这中大来上"]
    texts = [
        " ".join("".join(chance.choices(letters, k=chance.randint(2, 9))) for _ in range(words))
        for letters in scripts
        for words in range(5, 55)
    ]
    bodies = [
        msgspec.json.encode(Message(role, text))
        for role in ("user", "assistant")
        for text in (*texts, "The marmot sleeps.")
    ]
    writes = []
    for number in range(count):
        id_, source, at = f"old-{number:04}", Source("telegram", str(number), str(number)), 1.7e9 + number
        writes.append(
            sessions.add(sessions.SessionRow(id_, SessionKey(f"agent:main:telegram:dm:{number}"), source, at))
        )
        said = [bodies[-1], *chance.choices(bodies, k=MESSAGES_EACH - 1)]
        writes += [sessions.append(id_, seq, at, body) for seq, body in enumerate(said)]
    with contextlib.closing(connect(home.database)) as connection:
        transact(connection, writes)


def add_the_rest(gateway: GatewayProcess) -> None:
    for number in range(HOOKS):
        gateway.add_hook(f"h{number}", ["agent:*"], "def handle(event_type, context): ...")
    for number in range(PLUGINS):
        gateway.write(f"plugins/p{number}/plugin.yaml", f"name: p{number}")
        source = "def register(ctx): ctx.register_hook('pre_tool_call', lambda **_: None)"
        gateway.write(f"plugins/p{number}/__init__.py", source)
    jobs = [{"id": f"j{n}", "prompt": "Report", "schedule": f"{n % 60} {n % 24} 1 1 *"} for n in range(JOBS)]
    gateway.write("cron/jobs.json", json.dumps({"jobs": jobs}))
    record = "2026-01-05 09:00:00,000 [INFO] hermes.turn - A turn ended platform=telegram outcome=answered\n"
    for ending in ("", ".1", ".2", ".3"):
        gateway.write(f"logs/gateway.log{ending}", record * 50_000)


def milliseconds(gateway: GatewayProcess, command: str, status: int) -> float:
    """The best of five where a limit rests on it, and else of one run."""
    program, *arguments = shlex.split(command)
    times = []
    for _ in range(5 if command.removeprefix("hermes ") in (YARDSTICK, *LIGHT) else 1):
        start = time.perf_counter()
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *arguments],
            env=gateway.environment,
            cwd=gateway.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        times.append((time.perf_counter() - start) * 1000)
        if done.returncode != status or b"Traceback" in done.stderr:
            sys.exit(f"`{command}` exited with {done.returncode}:\n{done.stderr.decode()}")
    return min(times)


async def measure(is_large: bool) -> dict[tuple[str, str], float]:
    """By command, and by whether a gateway runs."""
    with tempfile.TemporaryDirectory() as folder:
        async with GatewayProcess(Path(folder)) as gateway:
            # Even the empty home needs one conversation to show, search and delete.
            add_conversations(Home(gateway.home), SESSIONS if is_large else 1)
            if is_large:
                add_the_rest(gateway)
            times = {(YARDSTICK, ""): milliseconds(gateway, YARDSTICK, 0)}
            for state, commands in (("stopped", STOPPED), ("running", RUNNING)):
                if state == "running":
                    await gateway.start()
                for command, status in commands.items():
                    times[f"hermes {command}", state] = milliseconds(gateway, f"hermes {command}", status)
            return times


def main() -> None:
    empty, large = asyncio.run(measure(False)), asyncio.run(measure(True))
    print("| Command | Gateway | Empty home, ms | Large home, ms |\n|---|---|--:|--:|")
    for command, state in empty:
        print(f"| `{command}` | {state} | {empty[command, state]:,.0f} | {large[command, state]:,.0f} |")
    worst = max(
        each / times[YARDSTICK, ""]
        for times in (empty, large)
        for (command, _), each in times.items()
        if command.removeprefix("hermes ") in LIGHT
    )
    print(f"\n`{'` and `'.join(LIGHT)}`: at most {worst:.1f} times the yardstick (limit: {LIGHT_LIMIT}).")
    sys.exit(worst >= LIGHT_LIMIT)


if __name__ == "__main__":
    main()
