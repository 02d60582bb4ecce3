"""Very many people on a mock Telegram, and a gateway whose use of the machine is read from /proc."""

import asyncio
import contextlib
import os
import re
import resource
import sqlite3
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.platforms import proc
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.platform import Shown
from hermes_gateway.testing.ports import reserve_port
from hermes_gateway.testing.telegram import MockTelegram

FIRST_USER = 100_000


class MeasuredGateway(GatewayProcess):
    #: It counts all writable memory, touched or not, so it is stricter than a limit on what is resident.
    cap_mb = 0

    async def spawn(self, *arguments: str) -> asyncio.subprocess.Process:
        if not self.cap_mb:
            return await super().spawn(*arguments)
        # Each thread's unused 8 MB of stack would count. The size is read at exec, so it is inherited.
        stack = resource.getrlimit(resource.RLIMIT_STACK)
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, stack[1]))
        try:
            process = await super().spawn(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_STACK, stack)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (self.cap_mb << 20,) * 2)
        # What systemd gives a service.
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        return process

    def reading(self, name: str) -> int:
        return int(re.findall(rf"{name}:\s*(\d+)", proc(self, "status"))[0])

    def count(self, table: str) -> int:
        with contextlib.closing(sqlite3.connect(self.home / "gateway.db")) as database:
            return int(database.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    @property
    def descriptors(self) -> int:
        assert self.process
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    @property
    def children(self) -> int:
        """Including any that have ended and were never waited for."""
        assert self.process
        count = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                count += int(path.read_text().rpartition(")")[2].split()[1]) == self.process.pid
        return count

    @property
    def database_mb(self) -> float:
        return sum(path.stat().st_size for path in self.home.glob("gateway.db*")) / 2**20


class Crowd(list[Shown]):
    """Stands in for the mock's `shown`, keeping nothing. "m7" must be answered by a text that begins "a7"."""

    def __init__(self, telegram: MockTelegram) -> None:
        self.telegram, telegram.shown = telegram, self
        self.said = self.answered = 0
        self.answered_by_chat: Counter[str] = Counter()
        self.last_answer = ""
        #: Answers that came twice, out of order or in another chat.
        self.wrong: list[str] = []
        #: The latest texts that answer no numbered message, by chat.
        self.others: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=5))
        self._due: defaultdict[str, deque[tuple[int, asyncio.Future[float]]]] = defaultdict(deque)

    async def say(self, user: int, text: str = "", **fields: Any) -> asyncio.Future[float]:
        """The future gets the time of the answer."""
        self.said += 1
        self._due[str(user)].append((self.said, answer := asyncio.get_running_loop().create_future()))
        await self.telegram.say(f"m{self.said} {text}", user=str(user), **fields)
        return answer

    async def turn(self, user: int, text: str = "", timeout: float = 120) -> float:
        """Seconds until the answer."""
        began = time.perf_counter()
        return await asyncio.wait_for(await self.say(user, text), timeout) - began

    def append(self, message: Shown) -> None:
        due = self._due[message.chat]
        if not (found := re.match(r"a(\d+)", message.text)):
            self.others[message.chat].append(message.text[:100])
        elif due and due[0][0] == int(found[1]):
            self.answered, self.last_answer = self.answered + 1, message.text
            self.answered_by_chat[message.chat] += 1
            if not (answer := due.popleft()[1]).done():
                answer.set_result(time.perf_counter())
        else:
            awaited, before = due[0][0] if due else None, list(self.others.get(message.chat, ()))
            self.wrong.append(f"{found[0]} in {message.chat}, which awaits {awaited} and got {before}")


def answer_to(text: str) -> str:
    """A request that holds no numbered message is the gateway's own, such as one for a summary."""
    return f"a{found[1]}" if (found := re.match(r"m(\d+)", text)) else "Noted."


@dataclass
class Scene:
    gateway: MeasuredGateway
    model: MockModel
    crowd: Crowd
    #: For the gateway to listen on.
    port: int


@contextlib.asynccontextmanager
async def scene(folder: Path, users: int) -> AsyncIterator[Scene]:
    """Not yet started. The allow-list holds that many users, from `FIRST_USER` up."""

    async def forget_forever() -> None:
        while True:
            await asyncio.sleep(0.5)
            for record in (model.requests, telegram.calls, telegram._messages):
                record.clear()

    async with MockModel() as model, MockTelegram() as telegram, MeasuredGateway(folder) as gateway:
        gateway.use(model, telegram)
        gateway.set_env(TELEGRAM_ALLOWED_USERS=",".join(map(str, range(FIRST_USER, FIRST_USER + users))))
        model.respond = lambda seen: answer_to(seen.user_text)
        forgetting = asyncio.create_task(forget_forever())
        try:
            with reserve_port() as port:
                yield Scene(gateway, model, Crowd(telegram), port)
        finally:
            forgetting.cancel()


def add_marking_server(gateway: GatewayProcess, version: int = 0) -> None:
    """Its tools are `mcp__marks__mark` and `mcp__marks__exit`. Another version restarts it."""
    script = Path(__file__).with_name("marking_server.py")
    arguments = ["-I", "-S", str(script), str(gateway.folder / "marks"), str(version)]
    gateway.configure(mcp_servers={"marks": {"command": sys.executable, "args": arguments, "trusted": True}})
