"""What checkpoints add to a turn that writes one file, in a real gateway with a mock model.

    python -m benchmarks.checkpoints

The files are synthetic, of 2 kB each and ten to a folder. The repository has them in one commit.
"""

import asyncio
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import uvloop

from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel

TURNS = 15
GITIGNORE = "".join(f"*.ext{n}\nfolder{n}/\n/top{n}/**/*.tmp\n" for n in range(50))


def repository(folder, files):
    for number in range(files):
        path = folder / f"package{number // 300}/module{number // 10}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number:9}\n" * 200)
    (folder / ".gitignore").write_text(GITIGNORE)
    script = "git init -q; git add .; git -c user.name=a -c user.email=a -c gc.auto=0 commit -qm a; git gc -q"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def too_many(folder):
    for number in range(110):
        (inner := folder / str(number)).mkdir()
        for name in range(1000):
            (inner / str(name)).touch()


def too_large(folder):
    for number in range(5000):
        with open(folder / str(number), "wb") as file:
            file.truncate(10_000_000)


async def milliseconds(work):
    started = time.perf_counter()
    await work
    return (time.perf_counter() - started) * 1000


async def time_turns(gateway, model):
    times = []
    for _ in range(TURNS):
        model.will_call("write_file", {"path": "note.txt", "content": str(time.time())})
        model.will_say("Done.")
        times.append(await milliseconds(gateway.say("Write it down")))
        # People pause between messages, and the scan at the end of a turn runs in that pause.
        await asyncio.sleep(0.2)
    return times


async def measure(label, fill):
    with tempfile.TemporaryDirectory() as folder:
        async with GatewayProcess(Path(folder)) as gateway, MockModel() as model:
            fill(gateway.workspace)
            gateway.use(model)
            gateway.configure(checkpoints={"enabled": False})
            await gateway.start()
            _, *without = await time_turns(gateway, model)
            gateway.configure(checkpoints={"enabled": True})
            await gateway.reload()
            first, *later = await time_turns(gateway, model)
            added = [pick(later) - pick(without) for pick in (statistics.median, min)]
            times = first, *added, await milliseconds(gateway.say("/rollback"))
            size = sum(each.stat().st_size for each in gateway.home.glob("rollback/*/*")) / 1e6
            print(f"| {label} | {' | '.join(f'{each:.1f}' for each in (*times, size))} |", flush=True)


async def main():
    print("| Workspace | First turn ms | Added, median ms | Added, fastest ms | List ms | Store MB |")
    print("|---|--:|--:|--:|--:|--:|")
    await measure("empty", lambda _: None)
    await measure("repository of 1,000 files", lambda folder: repository(folder, 1000))
    await measure("repository of 10,000 files", lambda folder: repository(folder, 10_000))
    await measure("110,000 files, given up", too_many)
    await measure("50 GB, given up", too_large)


if __name__ == "__main__":
    uvloop.run(main())
