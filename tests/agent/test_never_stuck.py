"""Whatever a model's server has refused, a plain next message is answered.

Each seed is one person's chat, with three servers that have random rules in words that nobody knows.
The rules judge only the request as it arrives, and many of them match no step of the gateway's.
"""

import asyncio
import contextlib
import json
import random
import re
from dataclasses import dataclass, field

import pytest

from hermes_gateway.testing import strict_rules
from hermes_gateway.testing.model import MockModel, Step

POISON = "TOUCHY"
#: For one message, without the client's probes of its tools.
MOST_REQUESTS = 24


def invented(refuses):
    return strict_rules.Rule(refuses, 400, {"error": {"message": "Not like this."}})


def model_of(seen):
    return seen.body["model"].partition(".")[0]


def calls_in(seen):
    return [each.get("tool_calls", ()) for each in seen.messages]


def lacks_reasoning(seen):
    """As a server that needs its reasoning back does, this makes one of the omissions a cause of refusal."""
    return any(each.get("tool_calls") and "reasoning_content" not in each for each in seen.messages)


RULES = [
    invented(lambda seen: len(seen.messages) > 9),
    invented(lambda seen: any(len(str(each["content"])) > 4500 for each in seen.messages)),
    invented(lambda seen: any(len(calls) > 1 for calls in calls_in(seen))),
    invented(lambda seen: sum(map(len, calls_in(seen))) > 2),
    invented(lambda seen: any(each["content"] is None for each in seen.messages)),
    invented(lambda seen: "Interrupted" in str(seen.messages)),
    invented(lambda seen: len(seen.tools) > 3),
    invented(lambda seen: bool(seen.tools) and len(seen.messages) > 5),
    invented(lacks_reasoning),
    strict_rules.ROLES_ALTERNATE,
    strict_rules.NO_SYSTEM_ROLE,
    strict_rules.SHORT_CALL_IDS,
    strict_rules.NO_TOOLS,
    strict_rules.NO_CALLS_IN_HISTORY,
    strict_rules.NO_OLD_REASONING,
    strict_rules.content_filter(POISON),
    strict_rules.tokens_per_minute(4000),
]
FAILURES = [Step("No.", status=status) for status in (400, 401, 403, 404, 429, 500, 502, 503)] + [
    Step("Half of an answer", breaks="cut"),
    Step(calls=[("read_file", {"path": "plain.txt"})], breaks="error"),
    Step(None),
]
REQUESTS = [
    "read plain.txt",
    "read plain.txt big.txt",
    "read touchy.txt plain.txt",
    "look it up",
    "miscall",
    "think",
    "be rude",
    f"what is {POISON}?",
    "long " * 1000,
    "long " * 4000,
    "/undo",
    "/retry",
    "/compress",
]
APIS = {"chat": "chat_completions", "claude": "anthropic_messages", "responses": "codex_responses"}


@dataclass
class Chat:
    """One person, and the servers of the models that they switch among."""

    seed: int
    rules: dict[str, list[strict_rules.Rule]] = field(default_factory=dict)
    failure_rate: float = 0.0
    requests: int = 0
    said: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.random = chance = random.Random(self.seed)
        for name in "abc":
            rules = chance.sample(RULES, chance.choice([0, 1, 2, 3, 5, 8, len(RULES)]))
            self.rules[f"{name}{self.seed}"] = [self._worded(rule) for rule in rules]

    def _worded(self, rule):
        if self.random.random() < 0.25:
            return rule
        status = self.random.choice([400, 403, 404, 413, 422, 500, 502])
        return rule.reworded(status, f"E{self.random.getrandbits(32):x}")

    def respond(self, seen):
        self.requests += seen.user_text != "Say OK."
        if self.random.random() < self.failure_rate:
            return self.random.choice(FAILURES)
        for rule in self.rules[model_of(seen)]:
            if rule.refuses(seen):
                return rule.refusal()
        text = "" if seen.tool_results else seen.user_text
        if text.startswith("read ") and seen.tools:
            calls = [("read_file", {"path": path}) for path in text.split()[1:]]
            return Step(calls=calls, reasoning=self.random.choice([None, "Let me look."]))
        if text == "look it up" and seen.tools:
            return Step(calls=[("read_file", {"path": POISON})])
        if text == "miscall" and seen.tools:
            return Step(" ", calls=[("no such tool!", '{"broken')])
        if text == "think":
            return Step("Thought.", reasoning="Hmm.")
        return {"be rude": f"{POISON}!"}.get(text, f"answer to {text[:20]}")

    async def say(self, gateway, text):
        self.requests = 0
        self.said.append(text[:40])
        return await gateway.say(text, user=f"user{self.seed}")

    async def switch(self, gateway):
        # Each mock numbers its calls from 1, so under one name two of them would mistake each other's.
        api = self.random.choice(list(APIS))
        name = f"{api}:{self.random.choice(list(self.rules))}.{api}"
        assert "now uses" in await self.say(gateway, f"/model {name}")

    async def talk(self, gateway, rounds):
        for _ in range(rounds):
            self.failure_rate = self.random.choice([0, 0, 0.4, 1])
            for _ in range(self.random.randint(1, 3)):
                await self.say(gateway, self.random.choice(REQUESTS))
            self.failure_rate = 0
            if self.random.random() < 0.4:
                await self.switch(gateway)
            plain = f"plain {len(self.said)}"
            shown = await self.say(gateway, plain)
            assert shown.endswith(f"answer to {plain}"), (self.seed, self.said, shown)
            assert self.requests <= MOST_REQUESTS, (self.seed, self.said)


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 80), marks=pytest.mark.slow)], ids=["few", "many"]
)
async def test_a_plain_next_message_is_always_answered(gateway, seeds):
    chats = {seed: Chat(seed) for seed in seeds}
    for name, text in {"plain": "milk", "touchy": POISON, "big": "a long line\n" * 900}.items():
        gateway.write(f"workspace/{name}.txt", text)
    async with contextlib.AsyncExitStack() as stack:
        servers = {name: await stack.enter_async_context(MockModel(api)) for name, api in APIS.items()}
        for server in servers.values():
            server.respond = lambda seen: chats[int(model_of(seen)[1:])].respond(seen)
        gateway.use(servers["chat"])
        gateway.configure(
            agent={"api_max_retries": 0},
            providers={name: server.config()["model"] for name, server in servers.items()},
            platforms={"fake": {"enabled": True, "allow_from": [f"user{seed}" for seed in seeds]}},
        )
        at_once = asyncio.Semaphore(4)

        async def live(chat):
            async with at_once:
                if not chat.said:
                    await chat.switch(gateway)
                await chat.talk(gateway, rounds=3)

        for _ in range(2):
            await gateway.start()
            await asyncio.gather(*map(live, chats.values()))
            await gateway.stop()
        assert [server.refused for server in servers.values()] == [[]] * len(servers)

    exported = map(json.loads, (await gateway.cli("sessions", "export")).out.splitlines())
    for session in exported:
        chat = chats[int(re.search(r"user(\d+)", json.dumps(session))[1])]
        stored = iter(each["content"][:40] for each in session["messages"] if each["role"] == "user")
        assert all(text in stored for text in chat.said if not text.startswith("/")), chat.seed
        del chats[chat.seed]
    assert not chats
