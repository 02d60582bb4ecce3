"""The people, the model and the extensions of a crash run, and the record of what each of them saw.

Question 7 is "q7", and the parts of its answer begin "q7.0", "q7.1", and so on. Each tool call that
the model asks for writes its own mark, such as "q7/1", to a file.
"""

import asyncio
import contextlib
import json
import random
import re
import sqlite3
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.crowd import add_marking_server
from hermes_gateway.service.control.client import ControlError
from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel, Seen, Step
from hermes_gateway.testing.platform import MockPlatform, Shown

#: How often each is asked.
KINDS = {"plain": 8, "long": 3, "tool": 3, "tools": 2, "mcp": 1, "confined": 2, "approved": 2, "denied": 1}
CALLS = {"tool": 1, "tools": 3, "mcp": 1, "confined": 1, "approved": 1, "denied": 1, "job": 1}
JOBS = 3
MCP_TOOL = "mcp__marks__mark"
EVENTS = ("agent:start", "agent:end", "post_tool_call", "message:sent", "cron:start", "cron:end")
PART = re.compile(r"q(\d+)\.(\d)")

#: Only in the sandbox is a shell's pid this low. There it leaves a process, which must not outlive it.
CONFINED = """echo {mark} >> marks
if [ $$ -lt 10 ]; then echo {mark} >> confined; setsid sleep 600 & fi
sleep 0.01"""

PLUGIN = """
import time

def mark(args, **_):
    with open("marks", "a") as file:
        file.write(args["mark"] + "\\n")
    time.sleep(0.01)
    return "marked"

def register(ctx):
    schema = {"name": "mark", "description": "Marks.", "parameters": {"type": "object", "properties": {}}}
    ctx.register_tool(name="mark", toolset="marks", schema=schema, handler=mark)
"""
DURABLE_HOOK = """
import json, time

def handle(name, context):
    time.sleep(0.001)
    about = context.get("message") or f"{context.get('job_id')} {context.get('due_at')}"
    line = json.dumps([context["event_id"], name, about, context.get("response", "")[:12]])
    with open("events", "a") as file:
        file.write(line + "\\n")
"""
#: Closing a copied file drops the POSIX locks that SQLite has on it.
COPYING_HOOK = """
import contextlib, itertools, os, shutil

calls = itertools.count()

def handle(name, context):
    if next(calls) % 20 == 0:
        # The control socket cannot be copied, which `copytree` says once it has done the rest.
        with contextlib.suppress(shutil.Error):
            shutil.copytree(os.path.expanduser("~/.hermes"), "copy-of-home", dirs_exist_ok=True)
"""


@dataclass
class Question:
    number: int
    kind: str
    #: How many kills came before it.
    life: int
    model_faults: int = 0

    @property
    def parts(self) -> list[tuple[int, int]]:
        return [(self.number, part) for part in range(3 if self.kind == "long" else 1)]

    @property
    def marks(self) -> list[str]:
        return [f"q{self.number}/{call}" for call in range(CALLS.get(self.kind, 0))]


@dataclass
class Chat:
    platform: MockPlatform
    user: str
    asked: list[Question] = field(default_factory=list)
    #: Each message from the bot, with the number of kills before it.
    shown: list[tuple[int, Shown]] = field(default_factory=list)
    #: The highest question whose last part has come.
    answered: int = -1

    @property
    def waiting(self) -> list[Question]:
        return [each for each in self.asked[-10:] if each.number > self.answered]


class _Screen(list[Shown]):
    """Stands in for a mock's `shown`."""

    def __init__(self, traffic: "Traffic", platform: MockPlatform) -> None:
        self._traffic, self._name = traffic, platform.name

    def append(self, message: Shown) -> None:
        super().append(message)
        self._traffic.see(self._name, message)


class Traffic:
    def __init__(
        self, seed: int, gateway: GatewayProcess, model: MockModel, crowds: dict[MockPlatform, int]
    ) -> None:
        self._chance = random.Random(seed)
        self._gateway = gateway
        self._model = model
        self._platforms = list(crowds)
        self._to_press: list[tuple[Chat, Shown, Question]] = []
        self.life = 0
        #: People hold back while the durable hook catches up.
        self.is_paused = False
        self.questions: list[Question] = []
        self.chats: dict[tuple[str, str], Chat] = {}
        self.approved: set[str] = set()
        #: By mark, what the model last read as that call's result.
        self.results: dict[str, str] = {}
        #: Platform and life in which one send was shown and then got no answer.
        self.cuts: set[tuple[str, int]] = set()
        self.counts: Counter[str] = Counter()
        model.respond = self._respond
        gateway.use(model, *crowds)
        for platform, size in crowds.items():
            platform.shown = _Screen(self, platform)
            users = [f"{platform.owner[:-3]}{number + 200}" for number in range(size)]
            gateway.set_env(**{f"{platform.name.upper()}_ALLOWED_USERS": ",".join(users)})
            self.chats |= {(platform.name, platform.direct_chat(it)): Chat(platform, it) for it in users}
        gateway.configure(gateway={"max_retry_delay": 0.1}, plugins={"enabled": ["marks"]})
        gateway.write("plugins/marks/plugin.yaml", "name: marks")
        gateway.write("plugins/marks/__init__.py", PLUGIN)
        gateway.add_hook("ledger", EVENTS, DURABLE_HOOK, durable=True)
        gateway.add_hook("copier", ["gateway:startup", "agent:end"], COPYING_HOOK)
        add_marking_server(gateway)
        telegram = self._platforms[0]
        #: Each gets one job's reports, and nobody writes in it.
        self.job_chats = [Chat(telegram, str(900 + number)) for number in range(JOBS)]
        self.schedule_jobs(enabled=True)

    def schedule_jobs(self, enabled: bool) -> None:
        common = {"prompt": "Report.", "schedule": "every 1s", "enabled": enabled}
        jobs = [common | {"id": chat.user, "deliver": f"telegram:{chat.user}"} for chat in self.job_chats]
        self._gateway.write("cron/jobs.json", json.dumps({"jobs": jobs}))

    async def ask(self, chat: Chat, kind: str) -> None:
        question = Question(len(self.questions), kind, self.life)
        self.questions.append(question)
        chat.asked.append(question)
        await chat.platform.say(f"q{question.number}", user=chat.user)

    async def talk_forever(self) -> None:
        """Whether or not a gateway is running."""
        chance, chats = self._chance, list(self.chats.values())
        while True:
            await asyncio.sleep(chance.expovariate(1 / 0.015))
            if not self.is_paused and len((chat := chance.choice(chats)).waiting) < 3:
                await self.ask(chat, chance.choices(list(KINDS), list(KINDS.values()))[0])
                if chance.random() < 0.05:
                    await chat.platform.say("/new", user=chat.user)

    async def press_forever(self) -> None:
        while True:
            await asyncio.sleep(0.02)
            presses, self._to_press = self._to_press, []
            for chat, message, question in presses:
                if message.buttons:
                    label = "Deny" if question.kind == "denied" else "Approve"
                    self.approved.update(question.marks * (label == "Approve"))
                    await chat.platform.press(message, label, user=chat.user)

    async def disturb_forever(self) -> None:
        chance = self._chance
        while True:
            await asyncio.sleep(chance.expovariate(1 / 0.27))
            platform = chance.choice(self._platforms)
            how = chance.choices(["down", "throttled", "dropped", "reload", "read"], [3, 1, 2, 4, 5])[0]
            self.counts[how] += 1
            if how == "dropped":
                await platform.drop_connections()
            elif how == "reload":
                await self._reload()
            elif how == "read":
                self._read_database()
            elif (platform.name, self.life) not in self.cuts:
                platform.fail_sends(how, times=chance.randint(1, 3) if how == "down" else 1, wait=0.05)

    def begin_life(self) -> None:
        """At most one unanswered send in each: after two in a row a message is parked, by design."""
        self._model.requests.clear()
        for platform in self._platforms:
            platform.fail_sends(None)
            if self._chance.random() < 0.1:
                self.cuts.add((platform.name, self.life))
                platform.fail_sends("unanswered", times=1)

    def see(self, platform: str, message: Shown) -> None:
        chat = self.chats.get((platform, message.chat)) or self.job_chats[int(message.chat) - 900]
        chat.shown.append((self.life, message))
        if message.buttons and (about := re.search(r"q(\d+)/", message.text)):
            self.counts["approval questions"] += 1
            self._to_press.append((chat, message, self.questions[int(about[1])]))
        for number, part in parts_in(message):
            if (number, part) == self.questions[number].parts[-1]:
                chat.answered = max(chat.answered, number)

    def _read_database(self) -> None:
        """As any command does. If it finds no other user's lock when it closes, it deletes the WAL."""
        with contextlib.closing(sqlite3.connect(self._gateway.home / "gateway.db")) as database:
            database.execute("SELECT count(*) FROM sessions").fetchall()

    async def _reload(self) -> None:
        name, source = self._chance.choice(
            [("hooks/ledger/handler.py", DURABLE_HOOK), ("plugins/marks/__init__.py", PLUGIN)]
        )
        self._gateway.write("draft", f"{source}# {self.counts['reload']}").replace(self._gateway.home / name)
        with contextlib.suppress(ControlError, OSError):
            await self._gateway.reload()

    def _respond(self, seen: Seen) -> Step:
        question, chance = self._question_in(seen), self._chance
        step = self._next_step(question, seen)
        # Fewer than the gateway's retries, so that each question has an answer to wait for.
        if question.model_faults < 2 and chance.random() < 0.04:
            question.model_faults += 1
            how = chance.choices([429, 500, 503, "cut", "end", "error"], [4, 4, 4, 1, 1, 1])[0]
            self.counts["model faults"] += 1
            if isinstance(how, int):
                return Step("Not now.", status=how, headers={"retry-after-ms": "20"})
            step.breaks = str(how)
        return step

    def _question_in(self, seen: Seen) -> Question:
        """A job's run gets its number when it first asks."""
        if not seen.user_text.startswith("Scheduled job"):
            return self.questions[int(re.findall(r"q(\d+)", seen.user_text)[0])]
        if seen.tool_results:
            return self.questions[int(re.findall(r"q(\d+)/", str(seen.messages))[0])]
        self.questions.append(Question(len(self.questions), "job", self.life))
        return self.questions[-1]

    def _next_step(self, question: Question, seen: Seen) -> Step:
        if question.marks and not seen.tool_results:
            if question.kind in ("approved", "denied"):
                command = f"sh -c 'echo {question.marks[0]} >> {self._gateway.folder}/marks'"
                return Step(calls=[("terminal", {"command": command, "outside_sandbox": True})])
            if question.kind == "confined":
                return Step(calls=[("terminal", {"command": CONFINED.format(mark=question.marks[0])})])
            tool = MCP_TOOL if question.kind == "mcp" and MCP_TOOL in seen.tools else "mark"
            self.counts["MCP calls"] += tool == MCP_TOOL
            return Step(calls=[(tool, {"mark": mark}) for mark in question.marks])
        if question.marks:
            results = {
                each["tool_call_id"]: each["content"] for each in seen.messages if "tool_call_id" in each
            }
            calls = next(each["tool_calls"] for each in reversed(seen.messages) if "tool_calls" in each)
            self.results |= {
                mark: results[call["id"]] for mark, call in zip(question.marks, calls, strict=True)
            }
        # Too long for two to share a message, on either platform.
        is_telegram = any(
            question in chat.waiting for key, chat in self.chats.items() if key[0] == "telegram"
        )
        filler = " word" * (500 if is_telegram else 250) * (question.kind == "long")
        return Step("\n\n".join(f"q{number}.{part}{filler}" for number, part in question.parts))


def parts_in(message: Shown) -> list[tuple[int, int]]:
    return [(int(number), int(part)) for number, part in PART.findall(message.text)]
